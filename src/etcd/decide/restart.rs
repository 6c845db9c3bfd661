//! Restarting etcd when its pod's settings change: one member at a time, the leader last.
//!
//! A member first stores a claim, which its peers see in its report, and only then looks whether
//! the way is clear. Of two members that claim at once, at least one therefore sees the other.
//! This needs no write to etcd, so it still works when the database is full.

use super::{
    Decision, Guard, MemberStatus, MembershipChange, Step, Timers, join::cluster_image, upgrade,
};
use crate::{
    etcd::state::{Phase, Pod, Quorum, Record, Restart, RestartState, View, version},
    model::MemberName,
};

/// `None` if the pod is as it should be, or if a restart is overdue for a cause that the rest of the view must name.
pub fn decide(view: &View, record: &Record, timers: &Timers) -> Option<Decision> {
    let wanted = view.desired.pod_replacing(&record.pod.image);
    let with_restart = |restart| Record {
        restart,
        ..record.clone()
    };
    let is_back = view.pod_is_current
        && view
            .status(view.me())
            .is_some_and(|status| status.serving || status.learner);
    Some(match &record.restart {
        Some(Restart::Applied { .. } | Restart::GoingBack) if is_back => Step::store(
            with_restart(None),
            "let the next member restart",
            "this one is healthy again",
        )
        .into(),
        Some(Restart::Applied { previous }) => await_new_pod(view, record, previous, timers)?,
        Some(Restart::GoingBack)
            if wanted == record.pod || record.rejected_pod.as_ref() == Some(&wanted) =>
        {
            await_earlier_pod(view, record, timers)?.into()
        }
        Some(Restart::Claimed | Restart::GoingBack) => {
            match (wanted != record.pod).then(|| obstacle(view, record, &wanted)) {
                Some(None) => apply(view, record, wanted, record.pod.clone()).into(),
                _ if record.restart == Some(Restart::GoingBack) => {
                    await_earlier_pod(view, record, timers)?.into()
                }
                _ => Step::store(
                    with_restart(None),
                    "put the restart off",
                    "the way is no longer clear",
                )
                .into(),
            }
        }
        None if record.rejected_pod.as_ref() == Some(&wanted) => {
            MemberStatus::RolledBack(wanted.image).into()
        }
        None if record.rejected_pod.is_some() => Step::store(
            Record {
                rejected_pod: None,
                ..record.clone()
            },
            "forget the pod that failed",
            "the settings have changed",
        )
        .into(),
        None if wanted == record.pod => return None,
        None => obstacle(view, record, &wanted).unwrap_or_else(|| {
            let outage = if record.agreed_members.len() < 3 {
                " (an outage, with fewer than three members)"
            } else {
                ""
            };
            let summary = format!("claim the turn to restart etcd{outage}");
            Step::store(
                with_restart(Some(Restart::Claimed)),
                summary,
                difference(&record.pod, &wanted),
            )
            .into()
        }),
    })
}

fn apply(view: &View, record: &Record, pod: Pod, previous: Pod) -> Step {
    let is_outage = record.agreed_members.len() < 3 && !view.is_stopped(view.me());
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

fn difference(old: &Pod, new: &Pod) -> String {
    if old.inherited {
        "its pod is still protokube's".to_owned()
    } else if old.image != new.image {
        format!("its image changes from {} to {}", old.image, new.image)
    } else if old.trust != new.trust {
        "the CAs that it trusts have changed".to_owned()
    } else {
        "its timeouts or quota have changed".to_owned()
    }
}

fn check_image(
    view: &View,
    record: &Record,
    current: &Pod,
    wanted: &Pod,
) -> Result<(), MemberStatus> {
    // A member that has never run has no version of its own to keep to.
    let baseline = if record.has_log {
        Some(&current.image)
    } else {
        cluster_image(view).filter(|_| record.phase == Phase::Joiner)
    };
    let checked = baseline.map_or(Ok(()), |baseline| {
        upgrade::check(view, baseline, &wanted.image)
    });
    checked.map_err(|problem| MemberStatus::ImageRefused {
        current: record.pod.image.clone(),
        problem,
    })
}

/// What stands between this member and its restart, or must be done first.
fn obstacle(view: &View, record: &Record, wanted: &Pod) -> Option<Decision> {
    if let Err(refusal) = check_image(view, record, &record.pod, wanted) {
        return Some(refusal.into());
    }
    let until = |what: String| Some(MemberStatus::ToRestart(what).into());
    if let Some(halted) = view
        .reports
        .values()
        .flatten()
        .find(|report| report.restart == RestartState::Halted)
    {
        return until(format!(
            "the failed restart of {} is resolved",
            halted.member
        ));
    }
    // Restarting a member that is down, or alone, takes nothing from the others.
    let has_company = view.quorum.as_ref().is_some_and(|quorum| quorum.size() > 1);
    let is_alone = view.etcds.len() == 1 && record.agreed_members.len() == 1 && !has_company;
    if view.is_stopped(view.me()) || is_alone {
        return None;
    }
    let Some(quorum) = &view.quorum else {
        return until("the cluster has a quorum".to_owned());
    };
    if quorum.members.len() != view.own.members.len() || quorum.voters() != view.own.members {
        return until("the membership is as listed".to_owned());
    }
    let others: Vec<_> = view
        .own
        .members
        .iter()
        .filter(|member| *member != view.me())
        .collect();
    if let Some(what) = others
        .iter()
        .find_map(|member| reason_to_wait(view, quorum, member))
    {
        return until(what);
    }
    if quorum.size() > view.own.members.len() && !quorum.can_stop(view, view.me()) {
        return until(
            "the voters that kubeboot did not add are gone, since the quorum may need this one"
                .to_owned(),
        );
    }
    let successor = others
        .first()
        .filter(|_| quorum.leader_name() == Some(view.me()))?;
    let (from, id) = (view.me().clone(), quorum.members[*successor].id);
    Some(
        Step::Membership(MembershipChange::MoveLeader {
            from,
            to: (*successor).clone(),
            id,
            reason: "this member is about to restart",
        })
        .into(),
    )
}

fn reason_to_wait(view: &View, quorum: &Quorum, member: &MemberName) -> Option<String> {
    let Some(report) = view.report(member) else {
        return Some(format!("the agent of {member} answers"));
    };
    let place = |member| (quorum.leader_name() == Some(member), member);
    let goes_first = match report.restart {
        RestartState::Wanted => place(member) < place(view.me()),
        other => other != RestartState::Idle,
    };
    if !Guard::OneRestartAtATime.holds(!goes_first) {
        Some(format!("{member} has restarted"))
    } else if !view.is_healthy(member)
        || report.data.is_vacant()
        || report.diagnosis.damage.is_some()
    {
        // A member that is about to give up its data still serves.
        Some(format!("{member} is healthy"))
    } else {
        (report.members != view.own.members).then(|| format!("{member} lists the same members"))
    }
}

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
        && (is_idle || record.agreed_members.len() < 3)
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

fn await_earlier_pod(view: &View, record: &Record, timers: &Timers) -> Option<MemberStatus> {
    if timers.restarting < view.desired.restart_timeout {
        return Some(MemberStatus::Restarting);
    }
    // If etcd has run, its state or its last words name the cause better.
    let is_silent = view.is_stopped(view.me()) && view.exit_reason.is_none();
    let rejected = record.rejected_pod.as_ref().filter(|_| is_silent)?;
    Some(MemberStatus::NeitherPodStarts(rejected.image.clone()))
}

/// The cluster's version rises once every member has run the new minor, and then there is no going back.
fn may_go_back(view: &View, record: &Record, previous: &Pod) -> bool {
    let minor = |pod: &Pod| version::of_image(&pod.image).as_ref().map(version::minor);
    let runs_old = |member| {
        view.is_healthy(member)
            && upgrade::version_of(view, member)
                .as_ref()
                .map(version::minor)
                == minor(previous)
    };
    let stored = view
        .disk
        .database
        .as_ref()
        .and_then(|database| database.version.as_ref())
        .map(version::minor);
    minor(previous) == minor(&record.pod)
        || !view.disk.has_log
        || (stored.is_some() && stored <= minor(previous))
        || view
            .etcds
            .keys()
            .any(|member| member != view.me() && runs_old(member))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::{Database, sample};

    #[test]
    fn a_way_back_that_is_overdue_says_so_unless_etcd_has_named_a_cause() {
        let mut view = sample::view(1);
        let rejected_pod = Some(view.desired.pod.clone());
        let record = Record {
            restart: Some(Restart::GoingBack),
            rejected_pod,
            ..sample::record(1)
        };
        let decision = decide(&view, &record, &Timers::default());
        assert!(matches!(
            decision,
            Some(Decision::Stand(MemberStatus::NeitherPodStarts(_)))
        ));

        view.exit_reason = Some("entry 9 conflict with committed entry".to_owned());
        assert!(decide(&view, &record, &Timers::default()).is_none());
    }

    #[test]
    fn the_way_back_from_a_minor_upgrade_is_open_only_while_the_database_shows_the_old_version() {
        let previous = sample::record(1).pod;
        let record = Record {
            pod: Pod {
                image: "etcd:3.6.5".parse().unwrap(),
                ..previous.clone()
            },
            ..sample::record(1)
        };
        let with_version = |stored: Option<&str>| {
            let mut view = sample::view(1);
            view.disk.database = Some(Database {
                version: stored.and_then(version::parse),
                ..Database::default()
            });
            may_go_back(&view, &record, &previous)
        };
        assert_eq!(
            [Some("3.5.0"), Some("3.6.0"), None].map(with_version),
            [true, false, false]
        );
    }
}
