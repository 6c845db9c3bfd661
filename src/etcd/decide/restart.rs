//! Restarting etcd when its pod's settings change: one member at a time, the leader last.
//!
//! A member first stores a claim, which its peers see in its report, and only then looks whether
//! the way is clear. Of two members that claim at once, at least one therefore sees the other.
//! This needs no write to etcd, so it still works when the database is full. A claim holds up the
//! other clusters' members too, since an API server needs them all.

use super::{
    Decision, Guard, MemberStatus, MembershipChange, Step, Timers, join::cluster_image, managers,
    safety::restart_is_outage, upgrade,
};
use crate::{
    etcd::state::{Phase, Pod, Quorum, Record, Report, Restart, RestartState, View, version},
    model::{ClusterKey, MemberName},
    static_pod::SpecInUse,
};

/// The next stage of our restart. `None` if the pod is as it should be, or if the restart is
/// overdue for a cause that other rules describe better.
pub fn decide(view: &View, record: &Record, timers: &Timers) -> Option<Decision> {
    let wanted = view.desired.pod_replacing(&record.pod.image);
    if let Some(doubt) = doubt_about_spec(view) {
        return Some(await_kubelet(view, record, timers, doubt));
    }
    match &record.restart {
        None => claim_turn(view, record, &wanted),
        Some(Restart::Claimed) if can_apply(view, record, &wanted) => {
            Some(apply(view, record, wanted, record.pod.clone()).into())
        }
        Some(Restart::Claimed) => Some(keep_or_release_claim(view, record, &wanted)),
        Some(Restart::Applied { .. }) if view.api_server_away.is_some() && is_back(view) => {
            await_api_server(view, record, timers)
        }
        Some(Restart::Applied { .. } | Restart::GoingBack) if is_back(view) => Some(release_turn(
            record,
            "let the next member restart",
            "this one is healthy again",
        )),
        Some(Restart::Applied { previous }) => await_new_pod(view, record, previous, timers),
        Some(Restart::GoingBack) => {
            // The settings may have changed again during the rollback.
            let is_rejected = record.rejected_pod.as_ref() == Some(&wanted);
            if !is_rejected && can_apply(view, record, &wanted) {
                return Some(apply(view, record, wanted, record.pod.clone()).into());
            }
            await_earlier_pod(view, record, timers).map(Decision::from)
        }
    }
}

/// Whether our etcd works, and its manifest is the record's.
fn is_back(view: &View) -> bool {
    let status = view.status(view.me());
    view.pod_is_current && status.is_some_and(|status| status.serving || status.learner)
}

/// Why our etcd, though it is back, may not be of its manifest. kubelet could yet replace it.
pub fn doubt_about_spec(view: &View) -> Option<&str> {
    match &view.spec_in_use {
        _ if !is_back(view) => None,
        SpecInUse::Current => None,
        SpecInUse::Earlier => Some("the container is of the earlier one"),
        SpecInUse::Unknown(reason) => Some(reason),
    }
}

/// Keeps the turn while there is that doubt.
fn await_kubelet(view: &View, record: &Record, timers: &Timers, doubt: &str) -> Decision {
    if let Some(Restart::Applied { previous }) = &record.restart
        && let Some(Decision::Do(step)) = await_new_pod(view, record, previous, timers)
    {
        return step.into();
    }
    if timers.turn >= view.desired.restart_timeout {
        return MemberStatus::ManifestNotInUse(doubt.to_owned()).into();
    }
    // Waiting would not do: since 1.31, kubelet replaces a container only for another image.
    if view.spec_in_use == SpecInUse::Earlier && may_restart_again(view, record) {
        return MemberStatus::RestartingAgain.into();
    }
    MemberStatus::ForKubelet(doubt.to_owned()).into()
}

/// A member that was down has not waited its turn, so two can have one. They go by name.
fn may_restart_again(view: &View, record: &Record) -> bool {
    let goes_first =
        |report: &Report| report.restart == RestartState::Claimed && report.member < *view.me();
    if view.peer_reports().any(goes_first) {
        return false;
    }
    view.can_do_without(view.me()) || restart_is_outage(record)
}

fn can_apply(view: &View, record: &Record, wanted: &Pod) -> bool {
    *wanted != record.pod && obstacle(view, record, wanted).is_none()
}

/// The other clusters that have a turn on some master, each with that master.
fn other_restarts(view: &View) -> Vec<(&ClusterKey, &MemberName)> {
    let mut found = Vec::new();
    for report in view.all_reports() {
        let keys = report.other_restarts.iter();
        found.extend(keys.map(|key| (key, &report.member)));
    }
    found
}

fn wait_for_other_cluster(view: &View) -> Option<MemberStatus> {
    let (key, member) = other_restarts(view).pop()?;
    let what = format!("etcd/{key} has restarted on {member}");
    Some(MemberStatus::ToRestart(what))
}

/// Of two clusters that claim at once, the first by rank keeps its claim. If both gave way, they
/// could go on colliding.
fn keep_or_release_claim(view: &View, record: &Record, wanted: &Pod) -> Decision {
    let own_rank = record.addressing.key.rank();
    let others = other_restarts(view);
    let goes_first = others.iter().all(|(key, _)| own_rank < key.rank());
    match wait_for_other_cluster(view) {
        Some(wait) if goes_first && *wanted != record.pod => wait.into(),
        _ => release_turn(record, "put the restart off", "the way is no longer clear"),
    }
}

/// A pod that the API server cannot use has failed, however healthy it is by itself.
fn await_api_server(view: &View, record: &Record, timers: &Timers) -> Option<Decision> {
    let Some(Restart::Applied { previous }) = &record.restart else {
        return None;
    };
    if let Some(Decision::Do(step)) = await_new_pod(view, record, previous, timers) {
        return Some(step.into());
    }
    Some(MemberStatus::ForApiServer(view.api_server_away.clone()?).into())
}

/// For a member with no restart under way.
fn claim_turn(view: &View, record: &Record, wanted: &Pod) -> Option<Decision> {
    let mut next = record.clone();
    if let Some(rejected) = &record.rejected_pod {
        if rejected == wanted {
            return Some(MemberStatus::RolledBack(wanted.image.clone()).into());
        }
        next.rejected_pod = None;
        let reason = "the settings have changed";
        return Some(Step::store(next, "forget the pod that failed", reason).into());
    }
    if *wanted == record.pod {
        return None;
    }
    if let Some(obstacle) = obstacle(view, record, wanted) {
        return Some(obstacle);
    }
    let summary = if restart_is_outage(record) {
        "claim the turn to restart etcd (an outage, with fewer than three members)"
    } else {
        "claim the turn to restart etcd"
    };
    next.restart = Some(Restart::Claimed);
    Some(Step::store(next, summary, difference(&record.pod, wanted)).into())
}

fn release_turn(record: &Record, summary: &str, reason: &str) -> Decision {
    let released = Record {
        restart: None,
        ..record.clone()
    };
    Step::store(released, summary, reason).into()
}

/// Puts `pod` into the record, which restarts etcd. `previous` is the pod to roll back to.
fn apply(view: &View, record: &Record, pod: Pod, previous: Pod) -> Step {
    let is_outage = restart_is_outage(record) && !view.is_stopped(view.me());
    let summary = if is_outage {
        "restart etcd; with fewer than three members, that is an outage"
    } else {
        "restart etcd"
    };
    let reason = difference(&record.pod, &pod);
    Step::store(
        Record {
            pod,
            restart: Some(Restart::Applied { previous }),
            rejected_pod: None,
            ..record.clone()
        },
        summary,
        reason,
    )
}

/// Why the pod changes, for the log.
fn difference(old: &Pod, new: &Pod) -> String {
    if old.inherited {
        "its pod is still protokube's".to_owned()
    } else if old.image != new.image {
        format!("its image changes from {} to {}", old.image, new.image)
    } else if old.trust != new.trust {
        "the CAs that it trusts have changed".to_owned()
    } else if old.extra_config != new.extra_config || old.auto_compaction != new.auto_compaction {
        "its extraConfig or autoCompaction has changed".to_owned()
    } else {
        "its timeouts or quota have changed".to_owned()
    }
}

/// Checks that etcd may move from the image of `current` to that of `wanted`.
fn check_image(
    view: &View,
    record: &Record,
    current: &Pod,
    wanted: &Pod,
) -> Result<(), MemberStatus> {
    // A member that has never run has no version of its own to keep to.
    let baseline = if record.has_log {
        Some(&current.image)
    } else if record.phase == Phase::Joiner {
        cluster_image(view)
    } else {
        None
    };
    let Some(baseline) = baseline else {
        return Ok(());
    };
    upgrade::check(view, baseline, &wanted.image).map_err(|problem| MemberStatus::ImageRefused {
        current: record.pod.image.clone(),
        problem,
    })
}

/// What stands between this member and its restart, or must be done first.
fn obstacle(view: &View, record: &Record, wanted: &Pod) -> Option<Decision> {
    if let Err(refusal) = check_image(view, record, &record.pod, wanted) {
        return Some(refusal.into());
    }
    if wanted.image != record.pod.image
        && let Some(status) = managers::objection_to_upgrade(view)
    {
        return Some(status.into());
    }
    let until = |what: String| Some(MemberStatus::ToRestart(what).into());
    for report in view.peer_reports() {
        if report.restart == RestartState::Halted {
            let halted = &report.member;
            return until(format!("the failed restart of {halted} is resolved"));
        }
    }
    // Restarting a member that is down takes nothing from anyone.
    if view.is_stopped(view.me()) {
        return None;
    }
    if view.awaits_trial {
        return until(format!("a trial run of {} has passed", wanted.image));
    }
    if let Some(wait) = wait_for_other_cluster(view) {
        return Some(wait.into());
    }
    let has_company = view.quorum.as_ref().is_some_and(|quorum| quorum.size() > 1);
    let is_alone = view.etcds.len() == 1 && record.agreed_members.len() == 1 && !has_company;
    if is_alone {
        return None;
    }
    let Some(quorum) = &view.quorum else {
        return until("the cluster has a quorum".to_owned());
    };
    if quorum.members.len() != view.own.members.len() || quorum.voters() != view.own.members {
        return until("the membership is as listed".to_owned());
    }
    for member in view.listed_peers() {
        if let Some(what) = reason_to_wait(view, quorum, member) {
            return until(what);
        }
    }
    if quorum.size() > view.own.members.len() && !quorum.can_stop(view, view.me()) {
        return until(
            "the voters that kubeboot did not add are gone, since the quorum may need this one"
                .to_owned(),
        );
    }
    if quorum.leader_name() != Some(view.me()) {
        return None;
    }
    let successor = view.listed_peers().next()?;
    let change = MembershipChange::MoveLeader {
        from: view.me().clone(),
        to: successor.clone(),
        id: quorum.members[successor].id,
        reason: "this member is about to restart",
    };
    Some(change.into())
}

/// A member's place in the queue for restarts: the lesser goes first. Fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueuePosition<'a> {
    is_leader: bool,
    name: &'a MemberName,
}

/// What must become true of `member` before we restart.
fn reason_to_wait(view: &View, quorum: &Quorum, member: &MemberName) -> Option<String> {
    let Some(report) = view.report(member) else {
        return Some(format!("the agent of {member} answers"));
    };
    let position = |name| QueuePosition {
        is_leader: quorum.leader_name() == Some(name),
        name,
    };
    let goes_first = match report.restart {
        RestartState::Idle => false,
        RestartState::Wanted => position(member) < position(view.me()),
        RestartState::Claimed | RestartState::Halted => true,
    };
    if goes_first && Guard::OneRestartAtATime.applies() {
        return Some(format!("{member} has restarted"));
    }
    // A member that is about to give up its data still serves, so its report is checked too.
    if !view.is_healthy(member) || report.data.is_vacant() || report.diagnosis.damage.is_some() {
        return Some(format!("{member} is healthy"));
    }
    if report.members != view.own.members {
        return Some(format!("{member} lists the same members"));
    }
    None
}

/// Waits for the new pod, replaces it if the settings change again, or rolls it back.
fn await_new_pod(
    view: &View,
    record: &Record,
    previous: &Pod,
    timers: &Timers,
) -> Option<Decision> {
    let may_go_back = may_go_back(view, record, previous);
    let baseline = if may_go_back { previous } else { &record.pod };
    let wanted = view.desired.pod_replacing(&record.pod.image);
    // An etcd that runs may be carrying the quorum, even if it did not answer just now.
    let is_idle = view.is_stopped(view.me()) || view.can_do_without(view.me());
    if wanted != record.pod
        && (is_idle || restart_is_outage(record))
        && (!view.awaits_trial || wanted == *previous)
        && check_image(view, record, baseline, &wanted).is_ok()
    {
        return Some(apply(view, record, wanted, baseline.clone()).into());
    }
    if timers.restarting < view.desired.restart_timeout {
        return Some(MemberStatus::Restarting.into());
    }
    // A pod that runs, and only lacks its peers, is not at fault.
    if !is_idle && view.etcds.len() > 1 {
        return None;
    }
    // The earlier pod would read the same CA files, and a rotation cannot be taken back.
    if differs_only_in_trust(&record.pod, previous) {
        return None;
    }
    if !may_go_back {
        return Some(MemberStatus::NoWayBack(record.pod.image.clone()).into());
    }
    let back = Record {
        pod: previous.clone(),
        restart: Some(Restart::GoingBack),
        rejected_pod: Some(record.pod.clone()),
        ..record.clone()
    };
    let summary = format!("go back to the earlier pod ({})", previous.image);
    Some(Step::store(back, summary, "the new one did not become healthy in time").into())
}

pub fn differs_only_in_trust(pod: &Pod, previous: &Pod) -> bool {
    let with_earlier_trust = Pod {
        trust: previous.trust.clone(),
        ..pod.clone()
    };
    with_earlier_trust == *previous && pod.trust != previous.trust
}

/// Waits for the pod that we rolled back to.
fn await_earlier_pod(view: &View, record: &Record, timers: &Timers) -> Option<MemberStatus> {
    if timers.restarting < view.desired.restart_timeout {
        return Some(MemberStatus::Restarting);
    }
    // If etcd has run, its state or its exit reason names the cause better.
    let is_silent = view.is_stopped(view.me()) && view.exit_reason.is_none();
    if !is_silent {
        return None;
    }
    let rejected = record.rejected_pod.as_ref()?;
    Some(MemberStatus::NeitherPodStarts(rejected.image.clone()))
}

/// Whether we can still roll back to `previous`. The cluster's version rises once every member has
/// run the new minor version, and it never falls.
fn may_go_back(view: &View, record: &Record, previous: &Pod) -> bool {
    let minor_of = |pod: &Pod| version::of_image(&pod.image).as_ref().map(version::minor);
    let old_minor = minor_of(previous);
    if old_minor == minor_of(&record.pod) || !view.disk.has_log {
        return true;
    }
    if let Some(database) = &view.disk.database
        && let Some(stored) = &database.version
        && Some(version::minor(stored)) <= old_minor
    {
        return true;
    }
    view.etcds.keys().any(|member| {
        let running = upgrade::version_of(view, member);
        let runs_old = running.as_ref().map(version::minor) == old_minor;
        member != view.me() && view.is_healthy(member) && runs_old
    })
}

#[cfg(test)]
#[path = "restart_tests.rs"]
mod tests;
