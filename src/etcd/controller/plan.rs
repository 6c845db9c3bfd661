//! The pure plan of one pass: the cluster's next step, then the pod for the record that results.

use super::{
    actions::{EtcdAction, RecordAction},
    conditions::EtcdCondition,
    warnings::warnings,
};
use crate::{
    etcd::{
        backup::{BackupJob, BackupReason},
        decide::{
            Commands, Decision, MemberStatus, MembershipChange, Step, Timers, decide, follow_pod,
            holds_last_copy, is_disputed, is_held, margin, next_departures, relies_on_stop,
        },
        disk::Layout,
        observe::Observation,
        pod::{PodStep, plan_pod, restart_again},
        state::{DiskState, Record, Restart, View},
    },
    host::Entry,
    reconcile::{Metric, Plan, Subject},
    x509::Validity,
};

/// What one pass of a controller does and reports.
pub type EtcdPlan = Plan<EtcdAction, EtcdCondition>;

/// `lacks_backup` says whether a backup has yet to be attempted before a change of that kind.
pub fn plan(
    seen: &Observation,
    timers: &Timers,
    lacks_backup: impl Fn(BackupReason) -> bool,
) -> EtcdPlan {
    let Observation {
        layout,
        view,
        files,
        ..
    } = seen;
    let subject = || Subject::Etcd(layout.key.clone());
    if files.link == Some(Entry::Other) {
        return Plan::noting(subject(), EtcdCondition::ForeignManifest(layout.link()));
    }
    let mut plan = Plan::default();
    measure(seen, &mut plan);
    let is_held = is_held(view, timers);
    if files.link.is_some()
        && let Some(stop) = stop_pod(seen, is_held)
    {
        // A pause that is repeated must not hide the status: something else may have the port.
        let is_repeated = files.is_paused(layout) && matches!(stop, PodStep::Pause { .. });
        plan.act(subject(), EtcdAction::Pod(layout.clone(), stop));
        if !is_repeated {
            return plan;
        }
    }

    if seen.state_is_wrong {
        let step = PodStep::CorrectManagerState;
        plan.act(subject(), EtcdAction::Pod(layout.clone(), step));
        return plan;
    }
    // The member list that every rule goes by depends on them.
    if let Some(new) = next_departures(view, &seen.addresses()) {
        let layout = layout.clone();
        let old = view.disk.departures.clone();
        plan.act(subject(), EtcdAction::Departures { layout, old, new });
        return plan;
    }
    // The next pass decides whether etcd may start with them.
    if let Some(action) = follow_pod(view).and_then(|step| step_action(seen, step)) {
        plan.act(subject(), action);
        return plan;
    }
    let decision = match follow_ca_rotation(view) {
        Some(step) => Decision::Do(step),
        None => decide(view, timers),
    };
    let mut action = None;
    match decision {
        Decision::Do(step) => action = backup_or_action(seen, step, lacks_backup),
        Decision::Status(status) => {
            if let (MemberStatus::RestartingAgain, Some(record)) = (&status, &view.disk.record) {
                let step = restart_again(record, layout, files);
                action = Some(EtcdAction::Pod(layout.clone(), step));
            }
            let commands = Commands {
                key: layout.key.clone(),
                cluster: view.desired.cluster.clone(),
            };
            plan.note(subject(), EtcdCondition::Cluster(status, commands));
        }
    }

    // The pod follows from the record, so that is stored first. A request to etcd comes last, so
    // that a refusal does not hold up a certificate's renewal.
    let mut new_record = None;
    let mut last = None;
    match action {
        Some(EtcdAction::Record(stored)) => {
            plan.act(subject(), EtcdAction::Record(stored.clone()));
            new_record = Some(stored);
        }
        other => last = other,
    }
    if !is_held {
        let (layout, steps) = pod_steps(seen, new_record.as_ref());
        for step in steps {
            plan.act(subject(), EtcdAction::Pod(layout.clone(), step));
        }
    }
    if let Some(action) = last {
        plan.act(subject(), action);
    }
    for warning in warnings(view) {
        plan.note(subject(), warning);
    }
    plan
}

/// The step that stops a linked pod, if it must not run.
fn stop_pod(seen: &Observation, is_held: bool) -> Option<PodStep> {
    let view = &seen.view;
    let disk = &view.disk;
    let is_down = seen.files.is_paused(&seen.layout) && view.is_stopped(view.me());
    if !disk.should_run() && !holds_last_copy(view) {
        if view.is_retired() {
            let reason = "the member is retired";
            return Some(PodStep::Unlink { reason });
        }
        let reason = if disk.fence.is_some() {
            "a restore is under way"
        } else if disk.lost_its_log() {
            "the member has lost its log"
        } else {
            "the volume holds no member to run"
        };
        if is_expected_back(view) && seen.files.pod_can_stay(&seen.layout) {
            return (!is_down).then_some(PodStep::Pause { reason });
        }
        return Some(PodStep::Unlink { reason });
    }
    let client_port = view.own.addressing.client_port;
    (is_held && !is_down).then_some(PodStep::Hold { client_port })
}

/// Whether our member is being restored, or the others all list it and so will take it in again.
fn is_expected_back(view: &View) -> bool {
    let lists = Vec::from_iter(view.peer_reports().map(|report| &report.members));
    let is_listed = !lists.is_empty() && lists.iter().all(|list| list.contains(view.me()));
    view.disk.fence.is_some() || is_listed
}

/// The member's paths, and what its pod needs, once `stored`, if given, has been carried out.
fn pod_steps(seen: &Observation, stored: Option<&RecordAction>) -> (Layout, Vec<PodStep>) {
    let view = &seen.view;
    let mut disk = view.disk.clone();
    let mut has_data_directory = seen.files.has_data_directory;
    if let Some(stored) = stored {
        if stored.update.fresh_start {
            disk = DiskState::default();
        }
        if stored.move_data_aside {
            has_data_directory = false;
        }
        disk.record = Some(*stored.update.record.clone());
    }

    let layout = seen.layout.holding(disk.record.as_ref());
    let mut steps = Vec::new();
    if disk.should_run()
        && let Some(record) = &disk.record
    {
        if !has_data_directory || layout.data() != seen.layout.data() {
            steps.push(PodStep::CreateDataDirectory);
        }
        steps.extend(plan_pod(
            record,
            &layout,
            &seen.files,
            seen.credentials.as_ref(),
            view.is_stopped(view.me()),
            view.quorum.is_some() && !is_disputed(view),
        ));
    }
    (layout, steps)
}

/// The backup that must come before `step`, or else the step itself.
fn backup_or_action(
    seen: &Observation,
    step: Step,
    lacks_backup: impl Fn(BackupReason) -> bool,
) -> Option<EtcdAction> {
    if let Some(reason) = backup_reason(&seen.view, &step)
        && lacks_backup(reason)
        && let Some(job) = BackupJob::new(seen, reason)
    {
        return Some(EtcdAction::Backup { job, before: step });
    }
    step_action(seen, step)
}

/// A change of members, an upgrade, and a restart that is an outage each follow a backup.
fn backup_reason(view: &View, step: &Step) -> Option<BackupReason> {
    match step {
        Step::Membership(MembershipChange::AddLearner { .. } | MembershipChange::Remove { .. }) => {
            Some(BackupReason::Membership)
        }
        Step::Record(update) if update.record.restart == Some(Restart::Claimed) => {
            let pod = &update.record.pod;
            let is_upgrade = view.desired.pod_replacing(&pod.image).image != pod.image;
            let is_outage = update.record.agreed_members.len() < 3;
            (is_upgrade || pod.inherited || is_outage).then_some(BackupReason::Restart)
        }
        _ => None,
    }
}

/// `check_trust` has already found that the recorded CA is still trusted.
fn follow_ca_rotation(view: &View) -> Option<Step> {
    let record = view.disk.record.as_ref()?;
    if !record.addressing.tls || record.ca == view.desired.ca {
        return None;
    }
    Some(Step::store(
        Record {
            ca: view.desired.ca.clone(),
            ..record.clone()
        },
        "record the CA that now signs",
        "it takes over from the recorded one",
    ))
}

/// `step` with its preconditions. `None` if there is no etcd to send it to.
pub fn step_action(seen: &Observation, step: Step) -> Option<EtcdAction> {
    let view = &seen.view;
    let old = view.disk.record.clone().map(Box::new);
    match step {
        Step::Record(update) => Some(EtcdAction::Record(RecordAction {
            layout: seen.layout.clone(),
            old,
            move_data_aside: update.fresh_start && view.disk.has_files,
            provided_stopped: relies_on_stop(view, &update.record),
            update,
        })),
        Step::Membership(change) => {
            let asked = match &change {
                MembershipChange::MoveLeader { from, .. } => from,
                _ => view.me(),
            };
            let endpoint = seen.endpoints.get(asked)?.clone();
            Some(EtcdAction::Membership {
                change,
                endpoint,
                record: old?,
            })
        }
    }
}

fn measure(seen: &Observation, plan: &mut EtcdPlan) {
    let view = &seen.view;
    let key = &seen.layout.key;
    if view.disk.record.as_ref().is_some_and(Record::has_started) {
        plan.measure(Metric::QuorumMargin, key, margin(view) as f64);
    }
    if let Some(status) = view.status(view.me()) {
        plan.measure(
            Metric::QuotaUse,
            key,
            status.db_size as f64 / view.quota() as f64,
        );
    }
    let Some(credentials) = &seen.credentials else {
        return;
    };
    for (name, leaf) in [
        ("server", &credentials.clients),
        ("peer", &credentials.peers),
    ] {
        if let Ok(validity) = Validity::of(&leaf.credential.identity) {
            let expiry = validity.expires.as_second() as f64;
            plan.measure(
                Metric::CertificateExpiry,
                format!("etcd/{key}/{name}"),
                expiry,
            );
        }
    }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
