//! Replacing and resizing: one change at a time, made by the agent beside the Raft leader.

use std::{collections::BTreeSet, time::Duration};

use super::{Decision, Guard, MemberStatus, MembershipChange, Step, Timers};
use crate::{
    etcd::state::{DataState, Quorum, Record, Report, RestartState, View, is_majority},
    model::{MemberName, join},
};

/// How long work may wait on a leader whose agent is silent.
const LEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// `None` if the membership is as it should be.
pub fn decide(view: &View, record: &Record, quorum: &Quorum, timers: &Timers) -> Option<Decision> {
    if let Some(unmanaged) = quorum.unmanaged_members.first() {
        return Some(MemberStatus::UnmanagedMember(unmanaged.id, unmanaged.url.clone()).into());
    }
    if let Some(step) = yield_to_agreed_list(view, quorum) {
        return Some(step.into());
    }
    let step = match next_change(view, record, quorum, timers)? {
        Decision::Do(step) => step,
        status => return Some(status),
    };
    let leader = quorum.leader_name();
    if leader == Some(view.me()) {
        return Some(step.into());
    }
    let successor = quorum
        .voters()
        .into_iter()
        .find(|voter| view.is_healthy(voter) && view.report(voter).is_some());
    if let Some(leader) = leader
        .filter(|_| timers.leader_silent >= LEADER_TIMEOUT && successor.as_ref() == Some(view.me()))
    {
        let reason = "work is waiting, and the leader's agent is silent";
        return Some(
            Step::Membership(MembershipChange::MoveLeader {
                from: leader.clone(),
                to: view.me().clone(),
                id: record.member_id,
                reason,
            })
            .into(),
        );
    }
    Some(
        MemberStatus::ForLeader {
            leader: leader.map_or("yet to be elected".to_owned(), ToString::to_string),
            change: step.summary(),
        }
        .into(),
    )
}

fn next_change(view: &View, record: &Record, quorum: &Quorum, timers: &Timers) -> Option<Decision> {
    let (listed, voters) = (&view.own.members, quorum.voters());
    let remove = |member: &MemberName, reason: &str| {
        Step::Membership(MembershipChange::Remove {
            member: member.clone(),
            id: quorum.members[member].id,
            reason: reason.to_owned(),
        })
        .into()
    };
    let can_spare = |member: &MemberName| quorum.can_remove(view, member);

    // It has spoken for itself, so no grace period is needed. A learner that never ran is meant to be blank.
    let mut wiped = quorum.members.iter().filter(|(name, member)| {
        (member.started || !member.learner)
            && view.data_state(name).is_some_and(DataState::is_vacant)
            && view.is_stopped(name)
    });
    if let Some((name, _)) = wiped.find(|(name, _)| can_spare(name)) {
        // The agent that answered may not be on the machine that runs this member. Only etcd knows.
        let is_connected = if Guard::NeverRemoveTheConnected.applies() {
            view.is_connected(name)
        } else {
            Some(false)
        };
        return Some(match is_connected {
            Some(false) => remove(name, "its agent reports that its data is gone"),
            Some(true) => MemberStatus::StillConnected(name.clone()).into(),
            None => {
                MemberStatus::ForMembers(format!("etcd to say whether {name} is still connected"))
                    .into()
            }
        });
    }

    let resize = resize_is_agreed(view, &voters);
    let unlisted: Vec<_> = quorum
        .members
        .keys()
        .filter(|member| !listed.contains(member))
        .collect();
    if let Some(name) = unlisted
        .iter()
        .find(|name| resize && !view.is_healthy(name) && can_spare(name))
    {
        return Some(remove(name, "it is no longer listed, and does not serve"));
    }

    if let Some((name, learner)) = quorum.members.iter().find(|(_, member)| member.learner) {
        // The larger quorum may need it, and then it must not be about to restart.
        let is_steady = view
            .report(name)
            .is_some_and(|report| report.restart != RestartState::Claimed)
            || quorum.can_grow_unaided(view);
        return Some(if has_caught_up(view, quorum, name) && is_steady {
            Step::Membership(MembershipChange::Promote {
                member: name.clone(),
                id: learner.id,
            })
            .into()
        } else if timers.learner_stalled >= view.desired.learner_timeout {
            remove(
                name,
                if learner.started {
                    "the learner has stopped making progress"
                } else {
                    "the learner never started"
                },
            )
        } else {
            MemberStatus::ForLearner {
                member: name.clone(),
                started: learner.started,
            }
            .into()
        });
    }

    let missing: Vec<_> = listed.difference(&voters).collect();
    if missing.is_empty() && unlisted.is_empty() {
        return None;
    }
    let is_wanted = |member| {
        (resize && lists(view, member, listed)) || is_returning(view, record, &voters, member)
    };
    let ready = missing
        .iter()
        .filter(|member| is_wanted(member) && can_join(view, member));
    if let Some(member) = ready.min_by_key(|member| timers.last_learner.get(member)) {
        return Some(
            Step::Membership(MembershipChange::AddLearner {
                member: (*member).clone(),
            })
            .into(),
        );
    }
    if let Some(specs) = differing_specs(view, quorum) {
        return Some(MemberStatus::ToAgree(specs).into());
    }
    if !missing.is_empty() {
        return Some(
            MemberStatus::ForMembers(format!(
                "listed members to be ready to join: {}",
                view.describe(missing)
            ))
            .into(),
        );
    }
    let leaving = unlisted
        .iter()
        .find(|member| quorum.leader_name() != Some(member))
        .or(unlisted.first())?;
    let at_rest = view
        .all_reports()
        .all(|report| report.restart != RestartState::Claimed);
    Some(if resize && at_rest && can_spare(leaving) {
        remove(leaving, "it is no longer listed")
    } else {
        MemberStatus::ForMembers(format!(
            "the members that stay to be healthy before {leaving} is removed: {}",
            view.describe(listed)
        ))
        .into()
    })
}

/// A leader that the agreed list leaves out hands over first: its own spec still lists it.
fn yield_to_agreed_list(view: &View, quorum: &Quorum) -> Option<Step> {
    let voters = quorum.voters();
    let agreed = view.reports.values().flatten().find(|report| {
        !report.members.contains(view.me())
            && view.is_healthy(&report.member)
            && is_agreed(view, &report.members, &voters)
    })?;
    let (to, reason) = (agreed.member.clone(), "the leader is no longer listed");
    (quorum.leader_name() == Some(view.me())).then(|| {
        Step::Membership(MembershipChange::MoveLeader {
            from: view.me().clone(),
            id: quorum.members[&to].id,
            to,
            reason,
        })
    })
}

fn lists(view: &View, member: &MemberName, list: &BTreeSet<MemberName>) -> bool {
    view.report(member)
        .is_some_and(|report| report.members == *list && report.addressing == view.own.addressing)
}

/// A majority of the voters, and every voter that stays, must list the same members.
fn is_agreed(view: &View, list: &BTreeSet<MemberName>, voters: &BTreeSet<MemberName>) -> bool {
    let agreeing = voters
        .iter()
        .filter(|voter| lists(view, voter, list))
        .count();
    is_majority(agreeing, voters.len())
        && voters
            .intersection(list)
            .all(|voter| lists(view, voter, list))
}

fn resize_is_agreed(view: &View, voters: &BTreeSet<MemberName>) -> bool {
    is_agreed(view, &view.own.members, voters)
}

/// Bringing back a replaced member is no resize. It must wait neither on an agent that is merely silent,
/// nor on a resize that needs its vote.
fn is_returning(
    view: &View,
    record: &Record,
    voters: &BTreeSet<MemberName>,
    member: &MemberName,
) -> bool {
    let answering: Vec<_> = voters
        .iter()
        .chain([member])
        .filter_map(|voter| view.report(voter))
        .collect();
    record.agreed_members.contains(member)
        && is_majority(answering.len(), voters.len() + 1)
        && answering
            .iter()
            .all(|report| report.members.contains(member))
}

fn can_join(view: &View, member: &MemberName) -> bool {
    let is_free = |report: &Report| {
        report.data.is_vacant() || matches!(report.data, DataState::Proposal { .. })
    };
    let fits = |report: &Report| report.named && report.addressing == view.own.addressing;
    view.report(member)
        .is_some_and(|report| is_free(report) && fits(report))
        && view.is_stopped(member)
}

/// etcd's own rule is nine tenths of the leader's index.
fn has_caught_up(view: &View, quorum: &Quorum, learner: &MemberName) -> bool {
    let leader = quorum.leader_name().and_then(|leader| view.status(leader));
    let status = view
        .status(learner)
        .filter(|status| status.member_id == quorum.members[learner].id);
    status.zip(leader).is_some_and(|(status, leader)| {
        status.applied_index >= leader.applied_index - leader.applied_index / 10
    })
}

/// Each member's list, in words, if a member that matters lists something other than we do.
pub fn differing_specs(view: &View, quorum: &Quorum) -> Option<String> {
    let voters = quorum.voters();
    let differs = |member: &MemberName| {
        view.report(member).is_some() && !lists(view, member, &view.own.members)
    };
    if resize_is_agreed(view, &voters) && !view.own.members.iter().any(differs) {
        return None;
    }
    let describe = |member: &MemberName| match view.report(member) {
        Some(report) if report.addressing != view.own.addressing => {
            format!("{member} uses {}", report.addressing)
        }
        Some(report) => format!("{member} lists {}", join(&report.members, ",")),
        None => format!("{member} does not answer"),
    };
    Some(join(voters.union(&view.own.members).map(describe), "; "))
}
