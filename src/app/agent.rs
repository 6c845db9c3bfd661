//! The running agent: every loop, each with its executor.

use std::{fs::File, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    api_loops::{ADDONS, AfterLabels, ApiLoops},
    identity::{self, Identity},
    supervise::{loops_for_each, retry_until_ok},
    wiring::{self, Wiring},
};
use crate::{
    addons::AddonExecutor,
    cloud::{CallTally, StoreWriter},
    config::Settings,
    dns::{self, DnsExecutor, Provider, ZoneWriter},
    etcd::{
        self, DiscoveryPlanner, EtcdExecutor, MaintenanceExecutor, PeerRoutes, PeerServer,
        backup::archive::BackupStoreWriter,
    },
    host::HostWriter,
    kubelet,
    model::ClusterKey,
    node::{self, NodeExecutor},
    pki::{self, PkiExecutor},
    reconcile::{Driver, Executor, Planner, StatusRegistry},
    status::{Monitor, StatusServer, events, journal, systemd},
    volumes::{self, disk::DiskExecutor},
};

/// A root disk that hangs must not keep the agent from ending.
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Agent {
    pub(super) settings: Arc<Settings>,
    pub(super) driver: Driver,
    writer: HostWriter,
    monitor: Monitor,
    tasks: TaskTracker,
    /// Ends after the loops, so that their last changes are written down.
    journal: (TaskTracker, CancellationToken),
    _lock: Arc<File>,
}

impl Agent {
    /// Fails if another agent runs on this host.
    pub fn start(settings: Arc<Settings>) -> Result<Self> {
        let writer = HostWriter::new(settings.host.clone());
        let _lock = Arc::new(writer.lock_agent()?);
        let driver = Driver {
            registry: StatusRegistry::default(),
            sync_interval: settings.sync_interval,
            stop: CancellationToken::new(),
        };
        let monitor = Monitor::new(driver.registry.clone(), CallTally::default());
        let journal = (TaskTracker::new(), CancellationToken::new());
        journal.0.spawn(journal::keep(
            writer.clone(),
            driver.registry.records(),
            journal.1.clone().cancelled_owned(),
        ));
        let agent = Self {
            settings,
            driver,
            writer,
            monitor,
            tasks: TaskTracker::new(),
            journal,
            _lock,
        };
        agent.driver.registry.expect(identity::SUBJECT);
        agent.tasks.spawn(agent.clone().start_loops());
        agent.tasks.spawn(agent.clone().serve_status());
        tokio::spawn(systemd::notify(agent.monitor.clone()));
        Ok(agent)
    }

    /// Returns once every action that must not be cut short has ended. etcd goes on running.
    pub async fn stop(&self) {
        self.driver.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.journal.1.cancel();
        self.journal.0.close();
        timeout(JOURNAL_TIMEOUT, self.journal.0.wait()).await.ok();
    }

    async fn serve_status(self) -> Option<()> {
        let address = self.settings.status_address?;
        let server = retry_until_ok(&self.driver, "status-address", || {
            StatusServer::bind(address)
        })
        .await?;
        self.driver
            .stop
            .run_until_cancelled(server.serve(self.monitor.clone()))
            .await
    }

    fn spawn<P: Planner>(&self, name: &str, planner: P, executor: impl Executor<P::Action>) {
        self.tasks
            .spawn(self.driver.clone().run(name.to_owned(), planner, executor));
    }

    async fn start_loops(self) -> Option<()> {
        let events = events::Recorder::new(&self.driver.registry);
        let find = || Identity::find_counting(&self.settings, self.monitor.cloud_calls.clone());
        let identity = retry_until_ok(&self.driver, identity::SUBJECT, find).await?;
        let api_loops = ApiLoops::new(&self.settings, &identity.machine);
        if api_loops.node.is_some() || api_loops.addons.is_some() {
            tokio::spawn(events.send(api_loops.api.clone(), identity.machine.node_names.clone()));
        }
        self.start_api_loops(api_loops);
        if let Some(planner) = wiring::worker_kubelet(&self.settings) {
            self.spawn(kubelet::SUBJECT, planner, self.writer.clone());
        }
        if !wiring::is_needed(&self.settings) {
            return None;
        }
        let peer_routes = PeerRoutes::default();
        let wire = || {
            Wiring::new(
                self.settings.clone(),
                identity.clone(),
                Some(peer_routes.clone()),
            )
        };
        let wiring = retry_until_ok(&self.driver, identity::SUBJECT, wire).await?;

        #[cfg(feature = "aws")]
        if let Some(planner) = wiring.ebs() {
            let (ec2, instance) = (
                crate::cloud::aws::Ec2Writer::new(&planner.ec2),
                planner.instance.id.clone(),
            );
            self.spawn(
                volumes::attach::SUBJECT,
                planner,
                volumes::attach::EbsExecutor {
                    ec2,
                    writer: self.writer.clone(),
                    instance,
                },
            );
        }
        let planner = wiring.dns();
        let zone = if let Provider::Zone(zone) = &planner.provider {
            Some(ZoneWriter::new(zone))
        } else {
            None
        };
        let planner = wiring.roster().guard_names(planner);
        self.spawn(
            dns::SUBJECT,
            planner,
            DnsExecutor {
                writer: self.writer.clone(),
                zone,
            },
        );
        if self.settings.master {
            self.start_master_loops(&wiring);
            let bind = || {
                PeerServer::bind(
                    identity.machine.address,
                    self.settings.etcd.peer_port,
                    peer_routes.clone(),
                )
            };
            let server = retry_until_ok(&self.driver, "peer-port", bind).await?;
            self.driver.stop.run_until_cancelled(server.serve()).await;
        }
        Some(())
    }

    fn start_api_loops(
        &self,
        ApiLoops {
            api,
            node,
            addons,
            node_attended,
        }: ApiLoops,
    ) {
        if let Some(planner) = node {
            self.spawn(node::SUBJECT, planner, NodeExecutor(api.clone()));
        }
        if let Some(mut planner) = addons {
            self.tasks.spawn(
                planner
                    .join()
                    .run(self.driver.stop.clone().cancelled_owned()),
            );
            let executor = AddonExecutor {
                api,
                driver: self.driver.clone(),
                tasks: self.tasks.clone(),
            };
            self.spawn(ADDONS, AfterLabels(planner, node_attended), executor);
        }
    }

    fn start_master_loops(&self, wiring: &Wiring) {
        let (tracked, wired, writer) = (wiring.clone(), wiring.clone(), self.writer.clone());
        let disk = move |id, driver: Driver| {
            driver.run(
                volumes::subject(&id),
                wired.disk(id),
                DiskExecutor(writer.clone()),
            )
        };
        self.tasks.spawn(loops_for_each(
            self.driver.clone(),
            wiring.inventory.subscribe(),
            move || tracked.track_inventory(),
            disk,
        ));

        if let Some(planner) = wiring.kubelet() {
            self.spawn(kubelet::SUBJECT, planner, self.writer.clone());
        }
        self.spawn(
            DiscoveryPlanner::SUBJECT,
            wiring.roster(),
            DiscoveryPlanner::executor(self.writer.clone()),
        );
        if let Some(planner) = wiring.pki() {
            let store = planner.store.as_ref().map(StoreWriter::new);
            self.spawn(
                pki::SUBJECT,
                planner,
                PkiExecutor {
                    writer: self.writer.clone(),
                    store,
                },
            );
        }

        let (tracked, wired, writer) = (wiring.clone(), wiring.clone(), self.writer.clone());
        let controller = move |key, driver| run_cluster(key, driver, wired.clone(), writer.clone());
        self.tasks.spawn(loops_for_each(
            self.driver.clone(),
            wiring.local_members.subscribe(),
            move || tracked.keys(),
            controller,
        ));
    }
}

async fn run_cluster(key: ClusterKey, driver: Driver, wiring: Wiring, writer: HostWriter) {
    let controller = wiring.etcd(key.clone());
    let (maintenance, backups) = wiring.followers(&key, &controller);
    let controller = wiring.roster().guard_link(key.clone(), controller);
    let backup_store = wiring.backup_store(&key).map(|backup_store| {
        BackupStoreWriter::new(backup_store, wiring.settings.backups.encryption)
    });
    let backups = async {
        if let Some(planner) = backups {
            let executor = planner.executor(writer.clone());
            driver
                .clone()
                .run(etcd::backup_subject(&key), planner, executor)
                .await;
        }
    };
    tokio::join!(
        driver.clone().run(
            etcd::subject(&key),
            controller,
            EtcdExecutor {
                writer: writer.clone(),
                backups: backup_store.map(|backup_store| (backup_store, driver.clone()))
            }
        ),
        driver.clone().run(
            etcd::maintenance_subject(&key),
            maintenance,
            MaintenanceExecutor(writer.clone())
        ),
        backups,
    );
}
