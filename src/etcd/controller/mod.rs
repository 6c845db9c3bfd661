//! The loop of one etcd cluster on this node.
//!
//! Each pass has the observer look, hands what it saw to the other loops and to the peer server,
//! and gives it to the pure function in `plan`.

mod actions;
mod conditions;
mod exchange;
mod execute;
mod hash_check;
mod names;
mod plan;
mod turn;
mod warnings;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub use actions::EtcdAction;
use anyhow::Result;
use conditions::EtcdCondition;
use exchange::Exchange;
pub use execute::EtcdExecutor;
use hash_check::HashCheck;
use jiff::Timestamp;
pub use plan::step_action;
use plan::{EtcdPlan, plan};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use turn::Turn;

use super::{
    backup::{BackupReason, REUSE_WINDOW},
    decide::{Objection, Timers, check_cluster_name, diagnose, is_displaced, may_be_retired},
    observe::{Caller, Expected, Local, Observation, ObservationReceiver, Observer},
    peer::{PeerRoutes, RotationHandler},
    pod::PodStep,
    state::Pod,
};
use crate::{
    kubernetes::LocalApiServer,
    model::{ClusterKey, MemberNames, Standing, Standings},
    reconcile::{Condition, Outcome, Plan, Planner, Subject, changed, reached},
};

/// How long changes go ahead after their backup has failed. A later change gets a try of its own.
const AFTER_FAILED_BACKUP: Duration = Duration::from_secs(10);
/// A new agent has found its CA well within this.
const START_UP: Duration = Duration::from_secs(10);

/// What the controllers on this node hand to the other loops.
#[derive(Clone, Default)]
pub struct EtcdOutputs {
    /// For the DNS loop.
    pub names: watch::Sender<BTreeMap<ClusterKey, MemberNames>>,
    /// Which masters are retired.
    pub standings: watch::Sender<Standings>,
    /// The clusters that have data on this node.
    pub founded: watch::Sender<BTreeSet<ClusterKey>>,
    /// The clusters whose member here has the turn to restart.
    pub restarts: watch::Sender<BTreeSet<ClusterKey>>,
    /// From each cluster's trial loop: the pod that last passed.
    pub tried_pods: watch::Sender<BTreeMap<ClusterKey, Pod>>,
    /// What each controller last saw, for the control plane.
    pub observations: watch::Sender<BTreeMap<ClusterKey, Arc<Observation>>>,
    /// From the control plane: its answer to other masters, as JSON.
    pub offer: watch::Sender<Option<String>>,
    /// From the CA loop: what answers `kubeboot pki rotate`.
    pub rotation: watch::Sender<Option<RotationHandler>>,
    /// Wakes the cloud loop when a peer's address is missing or in doubt.
    pub refresh: Arc<Notify>,
    /// Only a running agent answers its peers, and wakes them.
    pub peer_routes: Option<PeerRoutes>,
}

/// The reading side of one cluster's loop.
pub struct Controller {
    observer: Observer,
    outputs: EtcdOutputs,
    exchange: Exchange,
    hash_check: HashCheck,
    turn: Turn,
    timers: Timers,
    /// Until when each kind of change needs no further backup.
    backed_up: BTreeMap<BackupReason, Instant>,
    observations: watch::Sender<Option<Arc<Observation>>>,
    started: Instant,
    /// When to wake for a certificate's renewal.
    renew_at: Option<Timestamp>,
}

impl Controller {
    pub fn new(observer: Observer, outputs: EtcdOutputs, api_server: LocalApiServer) -> Self {
        Self {
            turn: Turn::new(observer.key.clone(), outputs.restarts.clone(), api_server),
            exchange: Exchange::new(observer.key.clone(), &outputs),
            observer,
            outputs,
            hash_check: HashCheck::default(),
            timers: Timers::default(),
            backed_up: BTreeMap::new(),
            observations: watch::Sender::default(),
            started: Instant::now(),
            renew_at: None,
        }
    }

    /// What this loop last saw, for the loops that follow it.
    pub fn observations(&self) -> ObservationReceiver {
        self.observations.subscribe()
    }

    fn publish(&self, seen: Option<Arc<Observation>>) {
        let key = &self.observer.key;
        self.outputs.observations.send_modify(|all| {
            all.remove(key);
            all.extend(seen.clone().map(|seen| (key.clone(), seen)));
        });
        self.observations.send_replace(seen);
    }

    fn subject(&self) -> Subject {
        Subject::Etcd(self.observer.key.clone())
    }

    fn stand_back(&self, objection: Objection) -> EtcdPlan {
        self.exchange.stop_answering();
        self.publish(None);
        Plan::noting(self.subject(), EtcdCondition::Objection(objection))
    }

    fn unlink_to_ask(&self, local: Local) -> EtcdPlan {
        let reason = "the other members must be asked before etcd starts";
        let unlink = EtcdAction::Pod(local.stored.layout, PodStep::Unlink { reason });
        let mut plan = Plan::default();
        plan.act(self.subject(), unlink);
        plan
    }

    /// Hands over what needs no peer's word, and checks that the peers may be asked.
    fn prepare(&mut self, local: &Local, expected: &Expected) -> Result<(), Objection> {
        let disk = &local.stored.disk;
        check_cluster_name(disk, &expected.desired)?;
        if local.is_retired() && !self.has_standing() {
            self.set_standing(Standing {
                retired: [local.member.spec.member.clone()].into(),
                is_retired: true,
            });
        }
        // Any other node asks first, since another machine may be the one that the name belongs to.
        if local.member.spec.members.len() == 1 && !local.is_retired() {
            self.request_names_unasked(local, expected);
        }
        if disk.record.as_ref().is_some_and(|record| record.has_log) {
            let key = self.observer.key.clone();
            self.outputs.founded.send_if_modified(|all| all.insert(key));
        }
        if let Err(objection) = local.check_trust(self.observer.inputs.settings.plain_http) {
            // An etcd that runs needs its peers' names. Nobody can be asked, so the listed
            // addresses must do.
            if disk.should_run() && !local.is_waking && self.started.elapsed() > START_UP {
                self.observer.book.use_listed_addresses();
                self.request_names_unasked(local, expected);
            }
            return Err(objection);
        }
        local.check_peer_addresses()
    }

    fn request_names_unasked(&self, local: &Local, expected: &Expected) {
        let request = names::Request {
            key: &self.observer.key,
            me: &local.member.spec.member,
            address: self.observer.inputs.address,
            addressing: &expected.addressing,
            members: &expected.members,
            book: &self.observer.book,
            view: None,
        };
        request.send(&self.outputs.names);
    }

    fn has_standing(&self) -> bool {
        let standings = self.outputs.standings.borrow();
        standings.0.contains_key(&self.observer.key)
    }

    fn set_standing(&self, standing: Standing) {
        let key = self.observer.key.clone();
        self.outputs
            .standings
            .send_if_modified(|all| all.0.insert(key, standing.clone()) != Some(standing));
    }

    /// Tells the other loops what the members have said.
    fn hand_over(&self, seen: &Observation) {
        let view = &seen.view;
        let standing = view.standing();
        let mut members = BTreeSet::from_iter(view.etcds.keys().cloned());
        members.retain(|member| !standing.retired.contains(member));
        if !may_be_retired(view) {
            self.set_standing(standing);
        }
        let book = &self.observer.book;
        let is_missing = |member| view.report(member).is_none() && view.status(member).is_none();
        if view.etcds.keys().any(is_missing) || book.moved().next().is_some() {
            self.outputs.refresh.notify_one();
        }
        if is_displaced(view) {
            let key = &self.observer.key;
            self.outputs
                .names
                .send_if_modified(|all| all.remove(key).is_some());
            return;
        }
        let request = names::Request {
            key: &self.observer.key,
            me: view.me(),
            address: self.observer.inputs.address,
            addressing: &view.own.addressing,
            members: &members,
            book,
            view: Some(view),
        };
        request.send(&self.outputs.names);
    }

    fn plan_from(&self, seen: &Observation) -> EtcdPlan {
        let has_store = self.observer.inputs.backup_store.is_some();
        let now = Instant::now();
        let lacks_backup =
            |reason| has_store && self.backed_up.get(&reason).is_none_or(|until| now > *until);
        let mut plan = plan(seen, &self.timers, lacks_backup);
        for (member, announced, listed) in self.observer.book.moved() {
            if seen.view.etcds.contains_key(member) {
                let member = member.clone();
                plan.note(
                    self.subject(),
                    EtcdCondition::Moved {
                        member,
                        announced,
                        listed,
                    },
                );
            }
        }
        plan
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        // A dry run plans the loops that follow only after this one is gone.
        if self.exchange.is_agent() {
            self.publish(None);
        }
    }
}

impl Planner for Controller {
    type Action = EtcdAction;
    type Condition = EtcdCondition;

    /// Each pass shakes hands with every peer, and must leave the CPU to an etcd that is starting.
    const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));

    async fn plan(&mut self) -> Result<EtcdPlan> {
        self.observer.book.set_claims(self.exchange.take_claims());
        let local = self.observer.read_local().await?;
        if let Some(command) = local.stored.handover {
            return Ok(self.stand_back(Objection::Handover(command)));
        }
        self.turn.announce(&local.stored.disk);
        self.exchange.set_standby(local.is_waking);
        if local.must_unlink_first(self.observer.inputs.address) {
            return Ok(self.unlink_to_ask(local));
        }

        let expected = self.observer.expected(&local)?;
        if let Err(objection) = self.prepare(&local, &expected) {
            return Ok(self.stand_back(objection));
        }
        // A dry run goes on, to show what the peers' answers lead to.
        if local.could_start_unasked() && self.exchange.is_agent() {
            return Ok(self.unlink_to_ask(local));
        }
        let client = self.observer.peer_client(&local, &expected.addressing)?;
        self.renew_at = self.observer.renew_at();
        // Peers ask us while we ask them, so our answer must be ready first.
        self.exchange
            .start_answering(&self.observer.inputs, &local, &expected, &client);
        // A retired master never comes to rest, and would keep the others from it.
        let caller = if local.is_retired() {
            Caller::Onlooker
        } else {
            self.exchange.caller()
        };
        let mut seen = self.observer.ask(local, expected, client, caller).await?;
        self.exchange
            .note_survey(&seen.silent, self.observer.book.all());
        self.hand_over(&seen);

        // Hashes are compared in the background, for which a dry run does not stay.
        if self.exchange.is_agent() {
            let interval = self.observer.inputs.settings.hash_interval;
            seen.view.comparison = self.hash_check.update(&seen, interval);
        }
        let is_serving = seen.view.is_healthy(seen.view.me());
        seen.view.api_server_away = self.turn.api_server_away(&seen.view.disk, is_serving).await;
        self.timers.update(&seen.view, self.started.elapsed());
        self.exchange
            .set_diagnosis(diagnose(&seen.view, &self.timers));
        let plan = self.plan_from(&seen);
        let is_settled = plan
            .conditions
            .iter()
            .all(|(_, condition)| condition.state().is_settled());
        self.exchange
            .set_idle(plan.actions.is_empty() && is_settled);
        self.publish(Some(seen.into()));
        Ok(plan)
    }

    fn executed(&mut self, action: &EtcdAction, result: &Result<Outcome>) {
        let EtcdAction::Backup { job, .. } = action else {
            return;
        };
        let window = match result {
            Ok(Outcome::Done | Outcome::Running) => REUSE_WINDOW,
            Ok(Outcome::Warning(_)) | Err(_) => AFTER_FAILED_BACKUP,
        };
        self.backed_up.insert(job.reason, Instant::now() + window);
    }

    async fn triggered(&mut self) {
        let inputs = &mut self.observer.inputs;
        tokio::select! {
            () = changed(&mut inputs.local_members) => {}
            () = changed(&mut inputs.trusts) => {}
            () = changed(&mut inputs.peer_addresses) => {}
            () = changed(&mut inputs.published) => {}
            () = changed(&mut inputs.tried_pods) => {}
            () = changed(&mut inputs.kops_spec) => {}
            () = self.exchange.peer_called() => {}
            () = self.hash_check.has_news() => {}
            () = reached(self.renew_at.take()) => {}
        }
    }
}
