//! Keeping old data, such as a disk snapshot, from forming a quorum that lacks newer writes.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use super::{Guard, MemberStatus, Timers, safety};
use crate::{
    etcd::state::{DataState, DiskState, Record, Report, View},
    model::MemberName,
};

/// How long a member waits for one with newer data to form the quorum. That one may be unable to
/// start.
const NEWEST_FIRST_TIMEOUT: Duration = Duration::from_secs(60);

/// Which member starts first: the greater. Fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StartRank<'a> {
    revision: Option<i64>,
    first_name: Reverse<&'a MemberName>,
}

fn start_rank<'a>(view: &View, member: &'a MemberName) -> StartRank<'a> {
    StartRank {
        revision: view.revisions.get(member).copied(),
        first_name: Reverse(member),
    }
}

/// Whether our data needs fewer votes than the listed members would, and no operator has allowed it
/// to start.
pub fn has_small_quorum(disk: &DiskState, me: &MemberName, listed: &BTreeSet<MemberName>) -> bool {
    let Some(voters) = disk.voter_count(me) else {
        return false;
    };
    safety::is_smaller_quorum(voters, listed.len()) && !disk.start_is_confirmed
}

/// Holds our etcd back while the cluster may have grown since our data was last used. Only the
/// listed members that the data does not know can rule that out.
pub fn unheard_members(view: &View, record: &Record) -> Option<MemberStatus> {
    if !has_small_quorum(&view.disk, view.me(), &view.own.members)
        || !Guard::AskBeforeServing.applies()
    {
        return None;
    }
    let voters = match &view.own.voters {
        Some(voters) if !voters.is_empty() => voters,
        _ => &record.agreed_members,
    };
    let unheard: Vec<_> = view
        .listed_peers()
        .filter(|member| {
            !voters.contains(member) && !rules_out_growth(view, record, voters, member)
        })
        .collect();
    if unheard.is_empty() || !could_form_old_quorum(view, voters) {
        return None;
    }
    Some(MemberStatus::ToAsk {
        voters: voters.clone(),
        others: view.describe(unheard),
    })
}

/// Whether `member` has answered, and knows of no voters beyond `voters`.
fn rules_out_growth(
    view: &View,
    record: &Record,
    voters: &BTreeSet<MemberName>,
    member: &MemberName,
) -> bool {
    let Some(report) = view.report(member) else {
        return false;
    };
    match report.data {
        DataState::Blank | DataState::Proposal { .. } => true,
        DataState::Former { cluster_id, .. } if cluster_id != record.cluster_id => true,
        // A former member still lists the voters of its time, as after a shrink. It has no write
        // that we lack.
        DataState::Former { .. } if is_behind_us(view, member) => true,
        _ => match &report.voters {
            Some(theirs) => theirs.is_subset(voters),
            None => report.data.is_vacant(),
        },
    }
}

fn is_behind_us(view: &View, member: &MemberName) -> bool {
    match (view.revisions.get(member), view.revisions.get(view.me())) {
        (Some(theirs), Some(ours)) => theirs < ours,
        _ => false,
    }
}

/// Whether our start could give these voters a quorum by themselves. If not it is harmless, and the
/// grown cluster may need our vote.
fn could_form_old_quorum(view: &View, voters: &BTreeSet<MemberName>) -> bool {
    safety::could_be_quorum(view, voters, |member| {
        may_vote_with_us(view, voters, member)
    })
}

fn may_vote_with_us(view: &View, voters: &BTreeSet<MemberName>, member: &MemberName) -> bool {
    let Some(report) = view.report(member) else {
        return true;
    };
    let knows_more = report
        .voters
        .as_ref()
        .is_some_and(|theirs| !theirs.is_subset(voters));
    let is_stopped = view.is_stopped(member);
    let ranks_lower = start_rank(view, member) < start_rank(view, view.me());
    let waits_for_us = report.diagnosis.held && is_stopped && ranks_lower;
    let has_rival = view.rivals.iter().any(|rival| rival.member == *member);
    let has_no_vote = report.data.is_vacant() && is_stopped && !has_rival;
    !knows_more && !waits_for_us && !has_no_vote
}

/// Holds our etcd back if its start would let the members with old data form a quorum by
/// themselves, and so outvote the one that holds the newest writes.
pub fn newer_data(view: &View, record: &Record, timers: &Timers) -> Option<MemberStatus> {
    if !view.is_waking || timers.waking >= NEWEST_FIRST_TIMEOUT || !Guard::NewestDataFirst.applies()
    {
        return None;
    }
    let voters = view.own.voters.as_ref()?;
    let candidates = sound_voters(view, record, voters);
    let ours = *view.revisions.get(view.me())?;
    let (newest, holder) = *candidates.iter().max_by_key(|(revision, _)| *revision)?;
    if ours >= newest {
        return None;
    }

    // Count ourselves, and the others with old data that have started or will start before us.
    let mut starting_behind = 1;
    for (revision, report) in candidates {
        let has_started = !report.diagnosis.standby;
        let ranks_higher = start_rank(view, &report.member) > start_rank(view, view.me());
        if revision < newest && report.member != *view.me() && (has_started || ranks_higher) {
            starting_behind += 1;
        }
    }
    if !safety::is_stored_quorum(view, starting_behind) {
        return None;
    }
    Some(MemberStatus::NewerDataFirst(holder.member.clone()))
}

/// The revision and the report of each member with sound data that could be in an election with us.
fn sound_voters<'a>(
    view: &'a View,
    record: &Record,
    voters: &BTreeSet<MemberName>,
) -> Vec<(i64, &'a Report)> {
    let mut found = Vec::new();
    for report in view.all_reports() {
        // A voter that joined after our data was written can still count our vote.
        let counts_on_us = report
            .voters
            .as_ref()
            .is_some_and(|theirs| theirs.contains(&report.member) && theirs.contains(view.me()));
        let is_voter = voters.contains(&report.member) || counts_on_us;
        let is_sound = report.data.cluster_id() == Some(record.cluster_id)
            && report.diagnosis.damage.is_none();
        if is_voter
            && is_sound
            && let Some(revision) = view.revisions.get(&report.member)
        {
            found.push((*revision, report));
        }
    }
    found
}
