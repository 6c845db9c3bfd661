//! The loop of one etcd cluster on this node.

pub mod actions;
mod exchange;
pub mod execute;
mod hash_check;
mod observe;
pub mod plan;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    backup::{BackupReason, COVERS, archive::BackupStore},
    controller::{
        actions::{EtcdAction, EtcdCondition},
        plan::{EtcdPlan, plan},
    },
    decide::{Timers, diagnose},
    observe::{History, Observation, ObservationReceiver},
    peer::{AddressBook, Heard, PeerRoutes, PeerTls},
    pod::{Credentials, PodStep},
    state::{Diagnosis, Report},
};
use crate::{
    config::EtcdSettings,
    host::{Host, SerialBlocking},
    model::{ClusterKey, DnsName, LocalMember, MemberName, MemberNames, PeerAddresses},
    reconcile::{Condition, Outcome, Plan, Planner, Subject, changed, reached},
    x509::Trust,
};

/// How long changes go ahead after their backup has failed. It is short, so that a later change gets a try of its own.
const AFTER_FAILED_BACKUP: Duration = Duration::from_secs(10);

/// What every controller on this node reads.
#[derive(Clone)]
pub struct EtcdInputs {
    pub host: Host,
    pub settings: EtcdSettings,
    pub cluster: DnsName,
    pub suffix: DnsName,
    pub address: IpAddr,
    pub certificate_lifetime: Duration,
    pub local_members: watch::Receiver<BTreeMap<ClusterKey, LocalMember>>,
    pub trusts: watch::Receiver<BTreeMap<ClusterKey, Trust>>,
    pub directory: watch::Receiver<Option<PeerAddresses>>,
    /// The names that others can look up by now.
    pub published: watch::Receiver<BTreeSet<DnsName>>,
    pub backup_store: Option<BackupStore>,
}

#[derive(Clone, Default)]
pub struct EtcdOutputs {
    pub names: watch::Sender<BTreeMap<ClusterKey, MemberNames>>,
    /// The clusters that have data on this node.
    pub founded: watch::Sender<BTreeSet<ClusterKey>>,
    /// Rung when a peer's address is missing or in doubt.
    pub refresh: Arc<Notify>,
    /// Only a running agent answers its peers, and wakes them.
    pub peer_routes: Option<PeerRoutes>,
}

pub struct EtcdPlanner {
    key: ClusterKey,
    inputs: EtcdInputs,
    outputs: EtcdOutputs,
    heard: Heard,
    peer_reports: watch::Receiver<BTreeMap<(MemberName, IpAddr), Report>>,
    /// What this agent last concluded, and where it looks for each member. Its answers to peers carry both.
    diagnosis: watch::Sender<Diagnosis>,
    addresses: watch::Sender<BTreeMap<MemberName, IpAddr>>,
    /// For this loop's reads of the volume, and for those on behalf of peers.
    lane: SerialBlocking,
    peer_lane: SerialBlocking,
    hash_check: hash_check::HashCheck,
    book: AddressBook,
    credentials: Option<Credentials>,
    /// Made from `credentials`.
    peer_tls: Option<PeerTls>,
    timers: Timers,
    history: History,
    /// Until when each kind of change needs no further backup.
    backed_up: BTreeMap<BackupReason, Instant>,
    observations: watch::Sender<Option<Arc<Observation>>>,
    started: Instant,
    /// The same from pass to pass, so that a failed write is retried and not planned anew.
    spare_token: Option<String>,
    idle: bool,
}

impl EtcdPlanner {
    pub fn new(key: ClusterKey, inputs: EtcdInputs, outputs: EtcdOutputs) -> Self {
        let (heard, peer_reports) = watch::channel(BTreeMap::new());
        Self {
            key,
            inputs,
            outputs,
            heard,
            peer_reports,
            diagnosis: Default::default(),
            addresses: Default::default(),
            lane: SerialBlocking::default(),
            peer_lane: SerialBlocking::default(),
            hash_check: Default::default(),
            book: AddressBook::default(),
            credentials: None,
            peer_tls: None,
            timers: Timers::default(),
            history: Default::default(),
            backed_up: BTreeMap::new(),
            observations: watch::Sender::default(),
            started: Instant::now(),
            spare_token: None,
            idle: false,
        }
    }

    pub fn observations(&self) -> ObservationReceiver {
        self.observations.subscribe()
    }

    pub fn host(&self) -> &Host {
        &self.inputs.host
    }

    fn stop_answering(&self) {
        if let Some(peer_routes) = &self.outputs.peer_routes {
            peer_routes.send_modify(|routes| drop(routes.remove(&self.key)));
        }
    }
}

impl Drop for EtcdPlanner {
    fn drop(&mut self) {
        self.stop_answering();
    }
}

impl Planner for EtcdPlanner {
    type Action = EtcdAction;
    type Condition = EtcdCondition;

    /// Each pass shakes hands with every peer, and must leave the CPU to an etcd that is starting.
    const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));

    async fn plan(&mut self) -> Result<EtcdPlan> {
        let local = self.read_local().await?;
        if local.must_unlink_first(self.inputs.address) {
            let unlink = PodStep::Unlink {
                reason: "the other members must be asked before etcd starts",
            };
            let mut plan = Plan::default();
            plan.act(
                Subject::Etcd(self.key.clone()),
                EtcdAction::Pod(local.layout, unlink),
            );
            return Ok(plan);
        }
        let mut seen = match self.observe_from(local).await? {
            Ok(seen) => seen,
            Err(objection) => {
                self.stop_answering();
                self.observations.send_replace(None);
                return Ok(Plan::noting(Subject::Etcd(self.key.clone()), objection));
            }
        };
        if self.outputs.peer_routes.is_some() {
            seen.view.comparison = self
                .hash_check
                .update(&seen, self.inputs.settings.hash_interval);
        }
        self.timers.update(&seen.view, self.started.elapsed());
        self.diagnosis
            .send_replace(diagnose(&seen.view, &self.timers));
        let lacks_backup = |occasion| {
            self.inputs.backup_store.is_some()
                && self
                    .backed_up
                    .get(&occasion)
                    .is_none_or(|until| Instant::now() > *until)
        };
        let mut plan = plan(&seen, &self.timers, lacks_backup);
        for (member, announced, listed) in self
            .book
            .moved()
            .filter(|(member, ..)| seen.view.etcds.contains_key(member))
        {
            plan.note(
                Subject::Etcd(self.key.clone()),
                EtcdCondition::Moved {
                    member: member.clone(),
                    announced,
                    listed,
                },
            );
        }
        self.idle = plan.actions.is_empty()
            && plan
                .conditions
                .iter()
                .all(|(_, condition)| condition.state().is_settled());
        if let Some(peer_routes) = &self.outputs.peer_routes {
            peer_routes.send_modify(|routes| {
                routes
                    .get_mut(&self.key)
                    .into_iter()
                    .for_each(|route| route.idle = self.idle)
            });
        }
        self.observations.send_replace(Some(seen.into()));
        Ok(plan)
    }

    fn executed(&mut self, action: &EtcdAction, result: &Result<Outcome>) {
        if let EtcdAction::Backup { take, .. } = action {
            let covers = if matches!(result, Ok(Outcome::Done | Outcome::Running)) {
                COVERS
            } else {
                AFTER_FAILED_BACKUP
            };
            self.backed_up
                .insert(take.occasion, Instant::now() + covers);
        }
    }

    async fn triggered(&mut self) {
        let EtcdInputs {
            local_members,
            trusts,
            directory,
            published,
            ..
        } = &mut self.inputs;
        tokio::select! {
            () = changed(local_members) => {}
            () = changed(trusts) => {}
            () = changed(directory) => {}
            () = changed(published) => {}
            () = changed(&mut self.peer_reports) => {}
            () = self.hash_check.has_news() => {}
            () = reached(self.credentials.as_mut().and_then(|credentials| credentials.renew_at.take())) => {}
        }
    }
}
