//! Keeping old data, such as a disk snapshot, from forming a quorum that lacks newer writes.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use super::{Guard, MemberStatus, Timers, safety::is_smaller_quorum};
use crate::{
    etcd::state::{DataState, DiskState, Record, Report, View, is_majority},
    model::MemberName,
};

/// How long a member waits for one with newer data to form the quorum. That one may be unable to start.
const NEWEST_FIRST_TIMEOUT: Duration = Duration::from_secs(60);

pub fn has_small_quorum(disk: &DiskState, me: &MemberName, listed: &BTreeSet<MemberName>) -> bool {
    disk.voter_count(me)
        .is_some_and(|voters| is_smaller_quorum(voters, listed.len()))
        && !disk.start_is_confirmed
}

/// The cluster may have grown since this data was last used, and only the other listed members can say.
pub fn unheard_members(view: &View, record: &Record) -> Option<MemberStatus> {
    if !has_small_quorum(&view.disk, view.me(), &view.own.members)
        || !Guard::AskBeforeServing.applies()
    {
        return None;
    }
    let voters = view
        .own
        .voters
        .as_ref()
        .filter(|voters| !voters.is_empty())
        .unwrap_or(&record.agreed_members);
    let is_behind_us =
        |member: &MemberName| match (view.revisions.get(member), view.revisions.get(view.me())) {
            (Some(theirs), Some(ours)) => theirs < ours,
            _ => false,
        };
    let knows_no_more = |member: &MemberName| match view.report(member) {
        None => false,
        Some(Report {
            data: DataState::Blank | DataState::Proposal { .. },
            ..
        }) => true,
        Some(Report {
            data: DataState::Former { cluster_id, .. },
            ..
        }) if *cluster_id != record.cluster_id => true,
        // A former member still lists the voters of its time, as after a shrink. It has no write that we lack.
        Some(Report {
            data: DataState::Former { .. },
            ..
        }) if is_behind_us(member) => true,
        Some(Report {
            voters: Some(theirs),
            ..
        }) => theirs.is_subset(voters),
        Some(report) => report.data.is_vacant(),
    };
    let newcomers = view
        .own
        .members
        .iter()
        .filter(|member| *member != view.me() && !voters.contains(member));
    let unheard: Vec<_> = newcomers.filter(|member| !knows_no_more(member)).collect();
    if unheard.is_empty() || !could_form_old_quorum(view, voters) {
        return None;
    }
    Some(MemberStatus::ToAsk {
        voters: voters.clone(),
        others: view.describe(unheard),
    })
}

/// Whether our start could give these voters a quorum by themselves. If not it is harmless, and the grown cluster may
/// need our vote.
fn could_form_old_quorum(view: &View, voters: &BTreeSet<MemberName>) -> bool {
    let rank = |member| (view.revisions.get(member), Reverse(member));
    let may_vote_with_us = |member| {
        let Some(report) = view.report(member) else {
            return true;
        };
        let knows_more = report
            .voters
            .as_ref()
            .is_some_and(|theirs| !theirs.is_subset(voters));
        let waits_for_us =
            report.diagnosis.held && view.is_stopped(member) && rank(member) < rank(view.me());
        let has_rival = view.rivals.iter().any(|rival| rival.member == *member);
        let has_no_vote = report.data.is_vacant() && view.is_stopped(member) && !has_rival;
        !knows_more && !waits_for_us && !has_no_vote
    };
    let others = voters
        .iter()
        .filter(|member| *member != view.me() && may_vote_with_us(*member))
        .count();
    let size = view.disk.voter_count(view.me()).unwrap_or(voters.len());
    let unmanaged_members = size.saturating_sub(voters.len());
    is_majority(1 + others + unmanaged_members, size)
}

/// Members on old snapshots could outvote the one that holds the newest writes. So until there is a quorum, too few of
/// those that are behind start to form one by themselves.
pub fn newer_data(view: &View, record: &Record, timers: &Timers) -> Option<MemberStatus> {
    if !view.is_waking || timers.waking >= NEWEST_FIRST_TIMEOUT || !Guard::NewestDataFirst.applies()
    {
        return None;
    }
    let size = view.disk.voter_count(view.me())?;
    let voters = view.own.voters.as_ref()?;
    // A voter that joined after our data was written can still count our vote.
    let counts_on_us = |report: &Report| {
        report
            .voters
            .as_ref()
            .is_some_and(|theirs| theirs.contains(&report.member) && theirs.contains(view.me()))
    };
    let mut candidates = Vec::new();
    for report in view
        .all_reports()
        .filter(|report| voters.contains(&report.member) || counts_on_us(report))
    {
        let is_sound = report.data.cluster_id() == Some(record.cluster_id)
            && report.diagnosis.damage.is_none();
        if let Some(revision) = view.revisions.get(&report.member).filter(|_| is_sound) {
            candidates.push((*revision, report));
        }
    }
    let ours = *view.revisions.get(view.me())?;
    let (newest, holder) = *candidates.iter().max_by_key(|(revision, _)| *revision)?;
    let goes_before_us = |(revision, report): &&(i64, &Report)| {
        let has_started = !report.diagnosis.standby;
        let ranks_higher = (*revision, Reverse(&report.member)) > (ours, Reverse(view.me()));
        *revision < newest && report.member != *view.me() && (has_started || ranks_higher)
    };
    let behind = candidates.iter().filter(goes_before_us).count() + 1;
    (ours < newest && is_majority(behind, size))
        .then(|| MemberStatus::NewerDataFirst(holder.member.clone()))
}
