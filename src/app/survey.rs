//! What a command knows of this node before it asks etcd.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use kubeboot_store::Backend;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    identity::Identity, loops, preview::plan_local_state, runnable::Runtime, wiring::Wiring,
};
use crate::{
    config::Settings,
    etcd::{
        Observer,
        adoption::{Foreign, Surroundings},
        backup::archive::{BackupStore, Keyring},
    },
    host::{Host, HostWriter, blocking},
    model::{ClusterKey, DnsName, Inventory, LocalVolume, Mount, VolumeState},
    reconcile::{Driver, Finding, Report, State, StatusRegistry, Subject},
    volumes::disk::DiskExecutor,
    x509::Trust,
};

const MOUNT_TIMEOUT: Duration = Duration::from_secs(30);

/// This node's volumes, members and CAs, as one dry run of their loops found them.
pub struct Survey {
    wiring: Wiring,
    pub report: Report,
}

impl Survey {
    pub async fn take(settings: &Arc<Settings>, host: &Host) -> Result<Self> {
        let identity = Identity::find(settings, host).await?;
        let wiring = Wiring::new(settings.clone(), host.clone(), identity, None).await?;
        let mut report = plan_local_state(&wiring).await;
        // A cluster that waits for its volume has no member here, and the volume's row says why.
        report
            .conditions
            .retain(|finding| !(is_about_etcd(finding) && finding.state == State::Waiting));
        Ok(Self { wiring, report })
    }

    /// The name of the Kubernetes cluster.
    pub fn cluster(&self) -> &DnsName {
        &self.wiring.cluster
    }

    /// The etcd clusters that have a member on this node.
    pub fn keys(&self) -> BTreeSet<ClusterKey> {
        self.wiring.keys()
    }

    /// `None` if the cloud did not answer.
    pub fn inventory(&self) -> Option<Inventory> {
        self.wiring.inventory.borrow().clone()
    }

    pub fn trusts(&self) -> BTreeMap<ClusterKey, Trust> {
        self.wiring.trusts.borrow().clone()
    }

    pub fn backup_store(&self, key: &ClusterKey) -> Option<BackupStore> {
        self.wiring.backup_store(key)
    }

    pub fn state_store(&self) -> Option<Arc<dyn Backend>> {
        self.wiring.state_store.clone()
    }

    pub fn keyring(&self) -> Keyring {
        self.wiring.keyring()
    }

    pub fn observer(&self, key: ClusterKey) -> Observer {
        loops::observer(&self.wiring, key)
    }

    pub fn surroundings(&self) -> Surroundings {
        self.wiring.surroundings()
    }

    /// This machine's.
    pub fn address(&self) -> IpAddr {
        self.wiring.identity.machine.address
    }

    /// An observer of the member that another program runs here, if one does.
    pub async fn foreign_observer(&self, key: &ClusterKey) -> Result<Option<Observer>> {
        let (host, around, key) = (self.wiring.host.clone(), self.surroundings(), key.clone());
        match blocking(move || Foreign::find(&host, &around, &key)).await? {
            Some(foreign) => Ok(Some(self.observer_of(&foreign).await)),
            None => Ok(None),
        }
    }

    /// Discovery has passed such a member over, so its CAs are looked for now.
    pub async fn observer_of(&self, foreign: &Foreign) -> Observer {
        let member = foreign.member.clone();
        let mut observer = self.observer(member.key.clone());
        self.wiring.local_members.send_modify(|members| {
            members.insert(member.key.clone(), member);
        });
        if let Some(authorities) = loops::authorities(&self.wiring) {
            authorities.preview().await;
        }
        foreign.show_to(&mut observer);
        observer
    }

    pub fn disk_executor(&self, writer: HostWriter) -> DiskExecutor {
        loops::disk_executor(&self.wiring, writer)
    }

    /// Mounts a volume as the agent would, and formats it if it is blank.
    pub async fn mount(&self, volume: &LocalVolume, writer: HostWriter) -> Result<Mount> {
        let id = &volume.id;
        let mut states = self.wiring.volumes.subscribe();
        let driver = Driver {
            registry: StatusRegistry::default(),
            sync_interval: self.wiring.settings.sync_interval,
            stop: CancellationToken::new(),
        };
        let runtime = Runtime {
            writer,
            driver,
            tasks: TaskTracker::new(),
        };
        let running = tokio::spawn(loops::unguarded_disk(&self.wiring, id.clone()).run(&runtime));
        let mounted =
            states.wait_for(|states| states.get(id).is_some_and(|it| it.mount().is_some()));
        timeout(MOUNT_TIMEOUT, mounted).await.ok();
        let findings = runtime.driver.registry.findings();
        runtime.driver.stop.cancel();
        running.await?;
        let mount = states
            .borrow()
            .get(id)
            .and_then(VolumeState::mount)
            .cloned();
        mount.with_context(|| {
            format!(
                "volume {id} cannot be used: {}",
                Report::from_findings(findings).open_points()
            )
        })
    }

    /// Why this node may be meant to have a member that it has not found.
    pub fn missing_member(&self) -> Option<String> {
        let volumes = self.wiring.volumes.borrow().clone();
        let awaited = self.inventory().unwrap_or_default().awaited;
        let is_away =
            |state: &VolumeState| state.mount().is_none() && !matches!(state, VolumeState::Foreign);
        let is_incomplete =
            self.keys().is_empty() || !awaited.is_empty() || volumes.values().any(is_away);
        self.doubt()
            .or_else(|| is_incomplete.then(|| self.report.open_points()))
    }

    /// A volume that could not be looked at, or a member that is left alone.
    pub fn doubt(&self) -> Option<String> {
        let finding = self.report.conditions.iter().find(|finding| {
            matches!(finding.state, State::Unknown | State::Failed)
                || (is_about_etcd(finding) && !finding.is_settled())
        })?;
        Some(format!("{}: {}", finding.subject, finding.detail))
    }
}

fn is_about_etcd(finding: &Finding) -> bool {
    matches!(finding.subject, Subject::Etcd(_))
}
