//! Replacing and resizing: one change at a time, made by the leader's agent.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Decision, Guard, MemberStatus, MembershipChange, Step, Timers,
    agreement::{differing_specs, is_agreed, is_returning, lists, resize_is_agreed},
    managers,
};
use crate::{
    etcd::state::{DataState, Member, Quorum, Record, RestartState, View},
    model::MemberName,
};

/// How long work may wait on a leader whose agent is silent.
const LEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// The next change of members, or what it waits for. `None` if the membership is as it should be.
pub fn decide(view: &View, record: &Record, quorum: &Quorum, timers: &Timers) -> Option<Decision> {
    if let Some(unmanaged) = quorum.unmanaged_members.first() {
        return Some(MemberStatus::UnmanagedMember(unmanaged.id, unmanaged.url.clone()).into());
    }
    if let Some(change) = yield_to_agreed_list(view, quorum) {
        return Some(change.into());
    }
    let Some(next) = next_change(view, record, quorum, timers) else {
        return managers::other_size(view).map(Decision::from);
    };
    let mut members = quorum.members.keys();
    let has_unlisted = members.any(|member| !view.own.members.contains(member));
    if let Some(status) = objection_to_change(view, record, has_unlisted) {
        return Some(status.into());
    }
    match next {
        Decision::Do(step) if quorum.leader_name() != Some(view.me()) => {
            Some(await_leader(view, record, quorum, timers, &step))
        }
        decision => Some(decision),
    }
}

/// A list that is only remembered may be out of date, or may have come from one wrong listing.
fn objection_to_change(view: &View, record: &Record, has_unlisted: bool) -> Option<MemberStatus> {
    if has_unlisted && view.desired.list_is_remembered {
        let awaited = "the member list to be known, before any member is removed";
        return Some(MemberStatus::ForMembers(awaited.to_owned()));
    }
    managers::objection_to_change(view, record, has_unlisted)
}

/// Leaves `step` to the leader's agent. If that stays silent, the first voter that is healthy and
/// has an agent takes the leadership.
fn await_leader(
    view: &View,
    record: &Record,
    quorum: &Quorum,
    timers: &Timers,
    step: &Step,
) -> Decision {
    let leader = quorum.leader_name();
    let successor = quorum
        .voters()
        .into_iter()
        .find(|voter| view.is_healthy(voter) && view.report(voter).is_some());
    if let Some(leader) = leader
        && timers.leader_silent >= LEADER_TIMEOUT
        && successor.as_ref() == Some(view.me())
    {
        let change = MembershipChange::MoveLeader {
            from: leader.clone(),
            to: view.me().clone(),
            id: record.member_id,
            reason: "work is waiting, and the leader's agent is silent",
        };
        return change.into();
    }
    let leader = leader.map_or("yet to be elected".to_owned(), ToString::to_string);
    let change = step.summary();
    MemberStatus::ForLeader { leader, change }.into()
}

/// What the leader's agent is to do next, in order of precedence.
fn next_change(view: &View, record: &Record, quorum: &Quorum, timers: &Timers) -> Option<Decision> {
    let listed = &view.own.members;
    let voters = quorum.voters();
    let missing: Vec<_> = listed.difference(&voters).collect();
    let unlisted: Vec<_> = quorum
        .members
        .keys()
        .filter(|member| !listed.contains(member))
        .collect();

    if let Some(decision) = remove_wiped(view, quorum) {
        return Some(decision);
    }
    if resize_is_agreed(view, &voters) {
        for name in &unlisted {
            if !view.is_healthy(name) && quorum.can_remove(view, name) {
                let reason = "it is no longer listed, and does not serve";
                return Some(remove(quorum, name, reason));
            }
        }
    }
    if let Some((name, learner)) = quorum.learner() {
        return Some(advance_learner(view, quorum, timers, name, learner));
    }
    if missing.is_empty() && unlisted.is_empty() {
        return None;
    }

    // The cluster grows before it shrinks. Whoever was a learner least recently joins next.
    let ready = missing
        .iter()
        .copied()
        .filter(|member| is_wanted(view, record, &voters, member) && can_join(view, member));
    if let Some(member) = ready.min_by_key(|member| timers.last_learner.get(*member)) {
        let member = member.clone();
        return Some(MembershipChange::AddLearner { member }.into());
    }
    if let Some(specs) = differing_specs(view, quorum) {
        return Some(MemberStatus::ToAgree(specs).into());
    }
    if !missing.is_empty() {
        let missing = view.describe(missing);
        let awaited = format!("listed members to be ready to join: {missing}");
        return Some(MemberStatus::ForMembers(awaited).into());
    }
    remove_unlisted(view, quorum, &unlisted)
}

fn remove(quorum: &Quorum, member: &MemberName, reason: &str) -> Decision {
    let change = MembershipChange::Remove {
        member: member.clone(),
        id: quorum.members[member].id,
        reason: reason.to_owned(),
    };
    change.into()
}

/// Removes a member whose own agent reports that its data is gone, which needs no grace period.
fn remove_wiped(view: &View, quorum: &Quorum) -> Option<Decision> {
    let (name, _) = quorum.members.iter().find(|(name, member)| {
        // A learner that never ran is meant to be blank.
        let should_have_data = member.started || !member.learner;
        let is_wiped = should_have_data && view.is_vacant(name) && view.is_stopped(name);
        is_wiped && quorum.can_remove(view, name)
    })?;
    // The agent that answered may not be on the machine that runs this member. Only etcd knows.
    let is_connected = if Guard::NeverRemoveTheConnected.applies() {
        view.is_connected(name)
    } else {
        Some(false)
    };
    let decision = match is_connected {
        Some(false) => remove(quorum, name, "its agent reports that its data is gone"),
        Some(true) => MemberStatus::StillConnected(name.clone()).into(),
        None => {
            let awaited = format!("etcd to say whether {name} is still connected");
            MemberStatus::ForMembers(awaited).into()
        }
    };
    Some(decision)
}

/// Promotes the learner, removes it if it has stalled, or waits for it.
fn advance_learner(
    view: &View,
    quorum: &Quorum,
    timers: &Timers,
    name: &MemberName,
    learner: &Member,
) -> Decision {
    let member = name.clone();
    let Member { id, started, .. } = *learner;
    // The larger quorum may need it, and then it must not be about to restart.
    let stays_up = view
        .report(name)
        .is_some_and(|report| report.restart != RestartState::Claimed);
    if has_caught_up(view, quorum, name) && (stays_up || quorum.can_grow_unaided(view)) {
        return MembershipChange::Promote { member, id }.into();
    }
    if timers.learner_stalled < view.desired.learner_timeout {
        return MemberStatus::ForLearner { member, started }.into();
    }
    if started {
        remove(quorum, name, "the learner has stopped making progress")
    } else {
        remove(quorum, name, "the learner never started")
    }
}

/// Removes one of the members that are no longer listed, the leader last.
fn remove_unlisted(view: &View, quorum: &Quorum, unlisted: &[&MemberName]) -> Option<Decision> {
    let follower = unlisted
        .iter()
        .find(|member| quorum.leader_name() != Some(member));
    let leaving = follower.or(unlisted.first())?;
    let is_restarting = view
        .all_reports()
        .any(|report| report.restart == RestartState::Claimed);
    if resize_is_agreed(view, &quorum.voters())
        && !is_restarting
        && quorum.can_remove(view, leaving)
    {
        return Some(remove(quorum, leaving, "it is no longer listed"));
    }
    let awaited = format!(
        "the members that stay to be healthy before {leaving} is removed: {}",
        view.describe(&view.own.members)
    );
    Some(MemberStatus::ForMembers(awaited).into())
}

/// Whether `member` is to be added, by an agreed resize or in place of its former self.
fn is_wanted(
    view: &View,
    record: &Record,
    voters: &BTreeSet<MemberName>,
    member: &MemberName,
) -> bool {
    let is_agreed = resize_is_agreed(view, voters) && lists(view, member, &view.own.members);
    is_agreed || is_returning(view, record, voters, member)
}

/// Hands over the leadership if the others have agreed on a list without us. Our own spec still
/// lists us, so we would never make that change.
fn yield_to_agreed_list(view: &View, quorum: &Quorum) -> Option<MembershipChange> {
    if quorum.leader_name() != Some(view.me()) {
        return None;
    }
    let voters = quorum.voters();
    let successor = view.peer_reports().find(|report| {
        !report.members.contains(view.me())
            && view.is_healthy(&report.member)
            && is_agreed(view, &report.members, &voters)
    })?;
    Some(MembershipChange::MoveLeader {
        from: view.me().clone(),
        to: successor.member.clone(),
        id: quorum.members[&successor.member].id,
        reason: "the leader is no longer listed",
    })
}

fn can_join(view: &View, member: &MemberName) -> bool {
    let Some(report) = view.report(member) else {
        return false;
    };
    let is_free = report.data.is_vacant() || matches!(report.data, DataState::Proposal { .. });
    let addressing = &view.own.addressing;
    let is_addressable = report.named
        && report.addressing.agrees_with(addressing)
        && addressing.leads_to(member, report.address);
    is_free && !report.is_retired() && is_addressable && view.is_stopped(member)
}

/// etcd's own rule is nine tenths of the leader's index, and it does not look at the data.
fn has_caught_up(view: &View, quorum: &Quorum, learner: &MemberName) -> bool {
    let Some(leader) = quorum.leader_name().and_then(|leader| view.status(leader)) else {
        return false;
    };
    let Some(status) = view.status(learner) else {
        return false;
    };
    let needed_index = leader.applied_index - leader.applied_index / 10;
    status.member_id == quorum.members[learner].id
        && status.applied_index >= needed_index
        && !status.lacks_writes_of(leader)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::sample;

    #[test]
    fn a_remembered_list_lets_a_member_be_replaced_but_none_be_dropped() {
        let mut view = sample::view(1);
        let record = sample::record(1);
        assert!(objection_to_change(&view, &record, true).is_none());
        view.desired.list_is_remembered = true;
        assert!(objection_to_change(&view, &record, false).is_none());
        assert!(objection_to_change(&view, &record, true).is_some());
    }
}
