//! The loops that find this node's etcd members and run each of them.

use tokio::sync::watch;

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    etcd::{
        BackupExecutor, BackupPlanner, Controller, DiscoveryPlanner, EtcdExecutor,
        MaintenanceExecutor, MaintenancePlanner, ObservationReceiver, Observer, ObserverInputs,
        TrialExecutor, TrialPlanner,
        backup::{
            ChangesPlanner, Demand, Recorder,
            archive::{BackupStoreWriter, stream::is_streamed},
        },
    },
    kubernetes::{ApiAccess, LocalApiServer},
    model::ClusterKey,
    reconcile::Subject,
};

/// Reads the specs on the mounted volumes. A worker has none.
pub fn discovery(wiring: &Wiring) -> Option<Loop> {
    if !wiring.settings.master {
        return None;
    }
    let planner = wiring.discovery();
    Some(Loop::new(Subject::Specs, planner, |_, runtime| {
        DiscoveryPlanner::executor(runtime.writer.clone())
    }))
}

/// One cluster's controller, and the loops that follow what it sees.
pub fn cluster(wiring: &Wiring, key: ClusterKey) -> Vec<Loop> {
    let api_server = LocalApiServer {
        api: ApiAccess::new(wiring.host.clone(), wiring.settings.kubeconfigs.clone()),
        address: wiring.identity.machine.address,
    };
    let observer = observer(wiring, key.clone());
    let controller = Controller::new(observer, wiring.etcd.clone(), api_server);
    let observations = controller.observations();
    let mut loops = vec![
        control(wiring, &key, controller),
        trial(wiring, &key, observations.clone()),
        maintenance(wiring, &key, observations.clone()),
    ];
    let demand = watch::Sender::default();
    loops.extend(backups(
        wiring,
        &key,
        observations.clone(),
        demand.subscribe(),
    ));
    loops.extend(changes(wiring, &key, observations, demand));
    loops
}

/// What looks at one cluster, for its controller or for a command.
pub fn observer(wiring: &Wiring, key: ClusterKey) -> Observer {
    let inputs = ObserverInputs {
        host: wiring.host.clone(),
        settings: wiring.settings.etcd.clone(),
        cluster: wiring.cluster.clone(),
        suffix: wiring.suffix.clone(),
        address: wiring.identity.machine.address,
        certificate_lifetime: wiring.settings.certificates.lifetime,
        local_members: wiring.local_members.subscribe(),
        trusts: wiring.trusts.subscribe(),
        peer_addresses: wiring.peer_addresses.subscribe(),
        published: wiring.published.subscribe(),
        restarts: wiring.etcd.restarts.subscribe(),
        tried_pods: wiring.etcd.tried_pods.subscribe(),
        backup_store: wiring.backup_store(&key),
        kops_spec: wiring.kops_spec.subscribe(),
    };
    Observer::new(key, inputs)
}

fn control(wiring: &Wiring, key: &ClusterKey, controller: Controller) -> Loop {
    let planner = wiring.discovery().guard_link(key.clone(), controller);
    let store = wiring.backup_store(key);
    let encryption = wiring.settings.backups.encryption;
    Loop::new(Subject::Etcd(key.clone()), planner, move |_, runtime| {
        let store = store.map(|store| BackupStoreWriter::new(store, &runtime.writer, encryption));
        EtcdExecutor {
            writer: runtime.writer.clone(),
            backups: store.map(|store| (store, runtime.driver.clone())),
        }
    })
}

fn trial(wiring: &Wiring, key: &ClusterKey, observations: ObservationReceiver) -> Loop {
    let tried_pods = wiring.etcd.tried_pods.clone();
    let planner = TrialPlanner::new(key.clone(), wiring.host.clone(), observations, tried_pods);
    Loop::new(Subject::Trial(key.clone()), planner, |_, runtime| {
        TrialExecutor(runtime.writer.clone())
    })
}

fn maintenance(wiring: &Wiring, key: &ClusterKey, observations: ObservationReceiver) -> Loop {
    let planner = MaintenancePlanner::new(wiring.host.clone(), observations);
    Loop::new(Subject::Maintenance(key.clone()), planner, |_, runtime| {
        MaintenanceExecutor(runtime.writer.clone())
    })
}

/// `None` if no backup store is named.
fn backups(
    wiring: &Wiring,
    key: &ClusterKey,
    observations: ObservationReceiver,
    demand: watch::Receiver<Option<Demand>>,
) -> Option<Loop> {
    let store = wiring.backup_store(key)?;
    let settings = wiring.settings.backups.clone();
    let encryption = settings.encryption;
    let planner = BackupPlanner::new(
        store.clone(),
        settings,
        wiring.host.clone(),
        observations,
        demand,
    );
    let subject = Subject::Backup(key.clone());
    Some(Loop::new(subject, planner, move |_, runtime| {
        BackupExecutor {
            host: runtime.writer.clone(),
            writer: BackupStoreWriter::new(store, &runtime.writer, encryption),
        }
    }))
}

/// `None` where the changes between backups are not stored.
fn changes(
    wiring: &Wiring,
    key: &ClusterKey,
    observations: ObservationReceiver,
    demand: watch::Sender<Option<Demand>>,
) -> Option<Loop> {
    if !is_streamed(key) {
        return None;
    }
    let store = wiring.backup_store(key)?;
    let interval = wiring.settings.backups.change_interval?;
    let encryption = wiring.settings.backups.encryption;
    let planner = ChangesPlanner {
        key: key.clone(),
        recorder: None,
    };
    Some(Loop::new(
        Subject::Changes(key.clone()),
        planner,
        move |planner, runtime| {
            let writer = BackupStoreWriter::new(store, &runtime.writer, encryption);
            let recorder = Recorder::new(writer, interval, observations, demand);
            planner.recorder = Some(recorder.state());
            let stop = runtime.driver.stop.clone();
            runtime
                .tasks
                .spawn(stop.run_until_cancelled_owned(recorder.run()));
        },
    ))
}
