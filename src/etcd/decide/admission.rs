//! Asking before serving: whether a member's etcd may start. An etcd that runs is never stopped from here.

use std::{cmp::Reverse, collections::BTreeSet, net::IpAddr, time::Duration};

use super::{Guard, MemberStatus, Step, Timers, divergence, safety::is_smaller_quorum};
use crate::{
    etcd::state::{
        DataState, DiskState, Exit, Provenance, Record, Report, Site, View, is_majority,
    },
    model::{MemberName, MemberSpec},
};

/// How long a member waits for one with newer data to form the quorum. That one may be unable to start.
const NEWEST_FIRST_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether a link from before the boot must go before anyone is asked, lest kubelet start etcd meanwhile.
pub fn must_ask_first(disk: &DiskState, spec: &MemberSpec, address: IpAddr) -> bool {
    let has_moved = disk
        .provenance
        .as_ref()
        .is_some_and(|provenance| provenance.address != address);
    (has_moved && spec.members.len() > 1) || has_small_quorum(disk, &spec.member, &spec.members)
}

fn has_small_quorum(disk: &DiskState, me: &MemberName, listed: &BTreeSet<MemberName>) -> bool {
    disk.voter_count(me)
        .is_some_and(|voters| is_smaller_quorum(voters, listed.len()))
        && !disk.start_is_confirmed
}

/// Why our stopped etcd must not start.
pub fn objection(view: &View, timers: &Timers) -> Option<MemberStatus> {
    let record = view.disk.record.as_ref()?;
    if !view.disk.should_run() {
        return None;
    }
    if !view.is_stopped(view.me()) {
        // It was stopped when this pass began, so an unclear answer must not let it past the questions below.
        let is_in_doubt = view.is_waking && !view.pod_is_linked;
        return is_in_doubt
            .then(|| MemberStatus::Unresponsive("its port gave no clear answer".to_owned()));
    }
    if let Some(duplicate) = duplicate(view, record) {
        return Some(duplicate);
    }
    // This etcd keeps itself down. Its last words would go with its link, so they are noted first.
    if view.exit() == Some(Exit::Conflict) && !divergence::is_remembered(view) {
        return None;
    }
    if let Some(reason) = divergence::find(view) {
        return Some(MemberStatus::Split(reason));
    }
    match &view.quorum {
        Some(quorum)
            if quorum.cluster_id == record.cluster_id
                && divergence::is_left_behind(view, quorum) =>
        {
            Some(MemberStatus::ToJoin(quorum.cluster_id))
        }
        Some(_) => None,
        None if view.disk.start_is_confirmed => None,
        None => unheard_members(view, record).or_else(|| newer_data(view, record, timers)),
    }
}

/// Two etcds under one ID would vote twice, and take each other's messages.
fn duplicate(view: &View, record: &Record) -> Option<MemberStatus> {
    if !Guard::OneMachinePerMember.applies() {
        return None;
    }
    let member = view.me().clone();
    let mut twins = view
        .own_rivals()
        .filter(|rival| rival.member_id() == Some(record.member_id));
    if let Some(twin) = twins.find(|twin| !gives_way(view, twin)) {
        return Some(MemberStatus::Displaced {
            member,
            address: twin.address,
        });
    }
    let is_connected = view
        .connected
        .as_ref()
        .is_some_and(|connected| connected.contains(&record.member_id));
    (view.is_waking && is_connected).then_some(MemberStatus::StillConnected(member))
}

/// Of two copies that both hold back, the one with the newer data starts, and then the one with the lower address.
fn gives_way(view: &View, twin: &Site) -> bool {
    let Ok(report) = &twin.report else {
        return false;
    };
    let ours = (
        view.revisions.get(view.me()).copied(),
        Reverse(view.own.address),
    );
    report.diagnosis.held
        && twin.status().is_none()
        && ours > (twin.revision, Reverse(report.address))
}

/// The cluster may have grown since this data was last used, and only the other listed members can say.
fn unheard_members(view: &View, record: &Record) -> Option<MemberStatus> {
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
fn newer_data(view: &View, record: &Record, timers: &Timers) -> Option<MemberStatus> {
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

/// The other machine that has our place: it runs our member, or the leader's agent would give it that member.
pub fn usurper(view: &View) -> Option<&Site> {
    let is_expected =
        |rival: &Site| view.expected_address == Some(rival.address) && rival.report.is_ok();
    let is_vacant = !view.disk.should_run();
    view.own_rivals().find(|rival| {
        rival.runs_listed_member(view.quorum.as_ref()) || (is_vacant && is_expected(rival))
    })
}

/// Our provenance as it should be on this machine.
pub fn provenance(view: &View) -> Provenance {
    let new = || Provenance::new(view.desired.cluster.clone(), view.own.address);
    let mut provenance = view.disk.provenance.clone().unwrap_or_else(new);
    provenance.move_to(view.own.address);
    provenance
}

/// Notes where the member runs and, before the only voter starts, that its data may from now on go its own way.
pub fn note_start(view: &View, record: &Record) -> Option<Step> {
    let mut provenance = provenance(view);
    // In a split it may have been started behind the agent's back.
    let may_branch = view.is_waking || view.sides.is_split() || provenance.generations.is_empty();
    if view.disk.voter_count(view.me()) == Some(1) && may_branch {
        provenance.add_generation(&view.spare_token);
    }
    if view.disk.provenance.as_ref() == Some(&provenance) {
        return None;
    }
    let step = Step::store(
        record.clone(),
        "note where the member runs",
        "a copy of this disk is known by that",
    );
    Some(step.with_provenance(provenance))
}
