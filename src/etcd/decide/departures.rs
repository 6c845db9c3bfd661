//! What an agent concludes about members that leave: how far each retirement has come, and whose
//! DNS records may go.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::{SignedDuration, Timestamp};

use super::{Decision, MemberStatus, Step, freeze};
use crate::{
    etcd::state::{
        DataState, Departures, Phase, Quorum, Removal, Report, Retirement, RetirementStage, View,
    },
    model::{MemberName, Standing},
};

/// For how long a former member's name is cleared from the zone. After that it may be anyone's.
const CLEAN_UP_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);

impl View {
    /// What our volume has stored, with what the other agents know.
    pub fn departures(&self) -> Departures {
        let mut departures = self.disk.departures.clone();
        for report in self.peer_reports() {
            if let Some(theirs) = &report.retirements {
                departures.merge(&theirs.known);
            }
        }
        departures
    }

    /// Whether our own member is retired, even if we have only just heard so.
    pub fn is_retired(&self) -> bool {
        self.disk.is_retired(self.me()) || self.disk.is_retired_by(&self.departures(), self.me())
    }

    /// What the other loops must know of retirements.
    pub fn standing(&self) -> Standing {
        let departures = self.departures();
        let unlisted = departures.names_at(RetirementStage::Unlisted);
        let mut retired = &departures.barred() | &(&unlisted - &self.own.members);
        retired.remove(self.me());
        let is_retired = self.is_retired();
        if is_retired {
            retired.insert(self.me().clone());
        }
        Standing {
            retired,
            is_retired,
        }
    }
}

/// All that a retired member does.
pub fn as_retired(view: &View) -> Decision {
    match &view.disk.record {
        // Release 0.1.0 knows no retirement, but does not start a removed member.
        Some(record) if record.phase != Phase::Removed => {
            let summary = "stop this member, and keep its data";
            Step::store(record.retired(), summary, "it is retired").into()
        }
        _ => MemberStatus::Retired(view.me().clone()).into(),
    }
}

/// What our volume is to store, if that is not what it has. `addresses` are the members' last.
pub fn next_departures(
    view: &View,
    addresses: &BTreeMap<MemberName, IpAddr>,
) -> Option<Departures> {
    // A volume that held the member stays retired, even once its name is free.
    if view.disk.record.is_some() && view.disk.is_retired(view.me()) {
        return None;
    }
    let mut next = view.departures();
    if let Some(quorum) = undisputed_quorum(view) {
        for retirement in &mut next.retirements {
            retirement.stage = stage_reached(view, quorum, retirement);
        }
        note_removals(view, quorum, addresses, &mut next);
    }
    (next != view.disk.departures).then_some(next)
}

/// The quorum of our own cluster, unless a split or a restore puts its member list in doubt.
fn undisputed_quorum(view: &View) -> Option<&Quorum> {
    let quorum = view.quorum_of(view.disk.record.as_ref()?.cluster_id)?;
    freeze(view).is_none().then_some(quorum)
}

fn stage_reached(view: &View, quorum: &Quorum, retirement: &Retirement) -> RetirementStage {
    let member = &retirement.member;
    match retirement.stage {
        RetirementStage::Begun if !quorum.members.contains_key(member) => RetirementStage::Removed,
        // Two masters were told to retire each other, or this one has restored the cluster.
        RetirementStage::Begun if quorum.size() == 1 && quorum.voters().contains(member) => {
            RetirementStage::CalledOff
        }
        RetirementStage::Removed if is_unlisted_everywhere(view, member) => {
            RetirementStage::Unlisted
        }
        stage => stage,
    }
}

fn is_unlisted_everywhere(view: &View, member: &MemberName) -> bool {
    let lacks_it = |report: &Report| {
        let retirements = report.retirements.as_ref();
        !report.members.contains(member)
            && retirements.is_some_and(|it| !it.still_listed.contains(member))
    };
    let mut listed = view.own.members.iter();
    !view.desired.list_is_remembered && listed.all(|it| view.report(it).is_some_and(lacks_it))
}

/// The record is about to forget the members that a resize has removed.
fn note_removals(
    view: &View,
    quorum: &Quorum,
    addresses: &BTreeMap<MemberName, IpAddr>,
    next: &mut Departures,
) {
    let Some(record) = view.disk.active_record() else {
        return;
    };
    let is_out = |member: &MemberName| {
        !quorum.members.contains_key(member) && !view.own.members.contains(member)
    };
    next.removals.retain(|member, _| is_out(member));
    let retired = view.standing().retired;
    for member in record.agreed_members.difference(&retired) {
        if is_out(member) {
            next.removals.entry(member.clone()).or_insert(Removal {
                noticed_at: view.now,
                address: addresses.get(member).copied(),
            });
        }
    }
}

/// Every name that the other members' agents list. `None` if none of them answers.
fn listed_by_others(view: &View) -> Option<BTreeSet<&MemberName>> {
    let mut holders = view
        .peer_reports()
        .filter(|it| it.data.cluster_id().is_some());
    let mut listed = BTreeSet::from_iter(&holders.next()?.members);
    listed.extend(holders.flat_map(|report| &report.members));
    Some(listed)
}

fn is_listed_for_bootstrap(view: &View) -> bool {
    view.peer_reports().any(|report| match &report.data {
        DataState::Proposal { founders, .. } => founders.contains(view.me()),
        _ => false,
    })
}

/// Whether a quorum serves without the member that our volume holds.
fn is_left_out(view: &View) -> bool {
    match (&view.quorum, &view.disk.record) {
        (Some(quorum), Some(record)) => !quorum.contains(record.member_id),
        _ => false,
    }
}

/// Whether the cluster has gone on without us, and no agent is there to say why.
pub fn may_be_retired(view: &View) -> bool {
    is_left_out(view) && listed_by_others(view).is_none() && !view.is_retired()
}

/// Whether our member has left, and no other member is seen to want it back.
pub fn withholds_own_name(view: &View) -> bool {
    let record = view.disk.record.as_ref();
    let is_removed =
        is_left_out(view) || record.is_some_and(|record| record.phase == Phase::Removed);
    // Where no other member holds data, a new cluster is bootstrapped, and that needs our name.
    let is_wanted = match listed_by_others(view) {
        Some(listed) => listed.contains(view.me()),
        None => is_listed_for_bootstrap(view),
    };
    let has_peers = view.listed_peers().next().is_some();
    view.is_retired() || (is_removed && has_peers && !is_wanted)
}

/// The former members whose DNS records this agent is to delete, each with its last address.
///
/// The leader's agent deletes those of others, and a removed member's agent its own.
pub fn records_to_delete(view: &View) -> BTreeMap<MemberName, Option<IpAddr>> {
    let mut former = BTreeMap::new();
    let listed = listed_by_others(view);
    let quorum = undisputed_quorum(view);
    if withholds_own_name(view) {
        let is_out = quorum.is_some_and(|quorum| !quorum.members.contains_key(view.me()));
        if view.is_retired() || (is_out && listed.is_some()) {
            former.insert(view.me().clone(), Some(view.own.address));
        }
        return former;
    }
    let Some(quorum) = quorum.filter(|quorum| quorum.leader_name() == Some(view.me())) else {
        return former;
    };

    let is_recent = |time: Timestamp| view.now.duration_since(time) < CLEAN_UP_WINDOW;
    let departures = &view.disk.departures;
    for retirement in &departures.retirements {
        if retirement.has_left() && is_recent(retirement.begun_at) {
            former.insert(retirement.member.clone(), retirement.address);
        }
    }
    for (member, removal) in &departures.removals {
        if is_recent(removal.noticed_at) {
            former.insert(member.clone(), removal.address);
        }
    }
    let listed = listed.unwrap_or_default();
    former.retain(|member, _| {
        !quorum.members.contains_key(member)
            && !view.own.members.contains(member)
            && !listed.contains(member)
    });
    former
}
