//! The loop that finds which etcd members this node runs, and checks that nothing stands in their
//! way.
//!
//! It reads the specs on the mounted volumes, and writes them from the tags.

mod conditions;
pub(super) mod etcd_manager;
mod execute;
mod guard;
mod neighbours;
mod node;
mod observe;
mod offer;
mod plan;
pub(super) mod protokube;
#[cfg(test)]
mod sample;
mod spec;
mod unattended;

use std::{collections::BTreeMap, fmt::Display, sync::Arc, time::Duration};

use anyhow::Result;
pub use conditions::TAKE_OVER_FROM_KOPS;
use conditions::{Absence, DiscoveryCondition};
use execute::{DiscoveryExecutor, VolumeWrite};
use futures::future::join_all;
use guard::{Guarded, Watched};
use node::{Node, usual_paths};
use observe::VolumeContents;
use plan::DiscoveryView;
#[cfg(feature = "fuzzing")]
pub use spec::parse_spec;
pub use spec::spec_text;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use unattended::Unattended;

use crate::{
    host::{Host, HostWriter, SerialBlocking},
    model::{ClusterKey, HostPath, Inventory, LocalMember, Mount, Ports, VolumeId, VolumeState},
    reconcile::{Plan, Planner, Subject, changed, publish},
    static_pod::MANIFESTS,
};

/// How long a hung volume may hold up the others.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The state of each volume that belongs on this node.
type Volumes = BTreeMap<VolumeId, VolumeState>;

/// The reading side of the discovery loop.
pub struct DiscoveryPlanner {
    node: Node,
    /// The cluster keys that have ports in the settings.
    known: BTreeMap<ClusterKey, Ports>,
    local_members: watch::Sender<BTreeMap<ClusterKey, LocalMember>>,
    /// The volume on which each member was last seen.
    last_volumes: BTreeMap<ClusterKey, VolumeId>,
    volume_calls: BTreeMap<VolumeId, SerialBlocking>,
    link_calls: SerialBlocking,
}

impl DiscoveryPlanner {
    /// `ports` and `recheck` are shared with the guards.
    pub fn new(
        host: Host,
        known: BTreeMap<ClusterKey, Ports>,
        inventory: watch::Receiver<Option<Inventory>>,
        volumes: watch::Receiver<Volumes>,
        local_members: watch::Sender<BTreeMap<ClusterKey, LocalMember>>,
        ports: watch::Sender<BTreeMap<ClusterKey, Ports>>,
        recheck: Arc<Notify>,
    ) -> Self {
        let node = Node {
            host,
            inventory,
            volumes,
            ports,
            recheck,
            in_kops_pod: false,
            calls: SerialBlocking::default(),
        };
        Self {
            node,
            known,
            local_members,
            last_volumes: BTreeMap::new(),
            volume_calls: BTreeMap::new(),
            link_calls: SerialBlocking::default(),
        }
    }

    /// For an agent that stands in for etcd-manager, whose files and ports are then its own.
    pub fn in_kops_pod(mut self, is_so: bool) -> Self {
        self.node.in_kops_pod = is_so;
        self
    }

    pub fn executor(writer: HostWriter) -> DiscoveryExecutor {
        DiscoveryExecutor {
            writer,
            volume_calls: Default::default(),
        }
    }

    /// Keeps a volume's loop from formatting it for a member that could not run.
    pub fn guard_format<P: Planner>(self, id: VolumeId, planner: P) -> Guarded<P> {
        Guarded {
            planner,
            watched: Watched::Format(id),
            node: self.node,
        }
    }

    /// Keeps a controller from putting its pod in the place of someone else's.
    pub fn guard_link<P: Planner>(self, key: ClusterKey, planner: P) -> Guarded<P> {
        Guarded {
            planner,
            watched: Watched::Link(key),
            node: self.node,
        }
    }

    /// Keeps names from being published for a master that cannot be set up.
    pub fn guard_names<P: Planner>(self, planner: P) -> Guarded<P> {
        Guarded {
            planner,
            watched: Watched::Names,
            node: self.node,
        }
    }

    async fn read_volumes(
        &mut self,
        states: &Volumes,
    ) -> Vec<(Mount, Result<VolumeContents, String>)> {
        let mut reads = Vec::new();
        for mount in states.values().filter_map(VolumeState::mount) {
            let calls = self
                .volume_calls
                .entry(mount.volume.id.clone())
                .or_default();
            let host = self.node.host.clone();
            reads.push(read_volume(
                host,
                calls.clone(),
                mount.clone(),
                self.known.clone(),
                self.node.in_kops_pod,
            ));
        }
        join_all(reads).await
    }

    /// A member keeps the ports with which its cluster was bootstrapped, whatever the settings say
    /// now.
    fn learn_ports(&self, mounted: &[(Mount, Result<VolumeContents, String>)]) {
        let mut ports = self.node.ports.borrow().clone();
        for contents in mounted
            .iter()
            .filter_map(|(_, contents)| contents.as_ref().ok())
        {
            for (key, stored) in &contents.clusters {
                if let Ok(stored) = stored
                    && let Some(configured) = self.known.get(key)
                {
                    ports.insert(key.clone(), stored.ports().unwrap_or(*configured));
                }
            }
        }
        publish(&self.node.ports, ports);
    }

    /// The clusters whose volume is not mounted.
    ///
    /// They are known from its tag, from an earlier pass, or from a link that leads to it.
    fn away(
        &self,
        states: &Volumes,
        links: &BTreeMap<ClusterKey, HostPath>,
    ) -> BTreeMap<ClusterKey, (VolumeId, Absence)> {
        let mut volumes = self.last_volumes.clone();
        for (id, volume) in self.node.held() {
            for (key, path) in links {
                if usual_paths(&volume).contains(path) {
                    volumes.insert(key.clone(), id.clone());
                }
            }
            for key in volume.claimed_keys() {
                volumes.insert(key.clone(), id.clone());
            }
        }
        let mut away = BTreeMap::new();
        for (key, id) in volumes {
            let absence = match states.get(&id) {
                None | Some(VolumeState::Mounted(_)) => continue,
                Some(VolumeState::Coming) => Absence::Coming,
                Some(VolumeState::Stuck | VolumeState::Foreign) => Absence::Stuck,
            };
            away.insert(key, (id, absence));
        }
        away
    }

    async fn note_unattended(
        &self,
        attended: Vec<HostPath>,
        plan: &mut Plan<VolumeWrite, DiscoveryCondition>,
    ) {
        let host = self.node.host.clone();
        let what = format!("the links in {MANIFESTS}");
        match read_within(&self.link_calls, what, move || {
            unattended::find(&host, &attended)
        })
        .await
        {
            Ok(found) => {
                for Unattended { key, link, volume } in found {
                    // A member's controller sees to its own link.
                    if !self.local_members.borrow().contains_key(&key) {
                        plan.note(
                            Subject::Etcd(key.clone()),
                            DiscoveryCondition::Unattended { link, volume },
                        );
                    }
                }
            }
            Err(problem) => plan.note(Subject::Specs, DiscoveryCondition::Unreadable(problem)),
        }
    }
}

async fn read_volume(
    host: Host,
    calls: SerialBlocking,
    mount: Mount,
    known: BTreeMap<ClusterKey, Ports>,
    in_kops_pod: bool,
) -> (Mount, Result<VolumeContents, String>) {
    let examined = mount.clone();
    let observe = if in_kops_pod {
        observe::observe_for_kops
    } else {
        observe::observe
    };
    let read = move || observe(&host, &examined, &known);
    let contents = read_within(&calls, &mount.path, read).await;
    (mount, contents)
}

/// Gives up on a read that hangs. `what` names it in the error.
async fn read_within<T: Send + 'static>(
    calls: &SerialBlocking,
    what: impl Display,
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T, String> {
    match timeout(READ_TIMEOUT, calls.blocking(read)).await {
        Ok(result) => result.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("reading {what} hangs")),
    }
}

impl Planner for DiscoveryPlanner {
    type Action = VolumeWrite;
    type Condition = DiscoveryCondition;

    /// A volume that is mounted wakes this loop, so it need not look often.
    const RETRY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<Plan<VolumeWrite, DiscoveryCondition>> {
        let states = self.node.volumes.borrow_and_update().clone();
        let inventory = self.node.inventory.borrow_and_update().clone();
        let mounted = self.read_volumes(&states).await;
        self.learn_ports(&mounted);
        let neighbours = self.node.neighbours().await;
        let links = neighbours
            .as_ref()
            .map(|found| found.links.clone())
            .unwrap_or_default();
        let view = DiscoveryView {
            mounted,
            away: self.away(&states, &links),
            tagged: self.node.tagged(),
            ports: self.node.ports.borrow().clone(),
            neighbours,
            previous: self.local_members.borrow().clone(),
        };

        let mut outcome = plan::plan(&view);
        for (key, member) in &outcome.local_members {
            self.last_volumes
                .insert(key.clone(), member.mount.volume.id.clone());
        }
        publish(&self.local_members, outcome.local_members);
        if !self.node.in_kops_pod
            && let Some(attended) =
                inventory.and_then(|inventory| unattended::all_mount_points(&inventory, &states))
        {
            self.note_unattended(attended, &mut outcome.plan).await;
        }
        Ok(outcome.plan)
    }

    async fn triggered(&mut self) {
        tokio::select! {
            () = changed(&mut self.node.volumes) => {}
            () = changed(&mut self.node.inventory) => {}
            () = self.node.recheck.notified() => {}
        }
    }
}
