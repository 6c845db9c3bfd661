//! Finding damage, and healing it by the majority: the damaged member gives up its identity, and joins afresh.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{Decision, Guard, MemberStatus, MembershipChange, Step, record::provenance_here};
use crate::{
    etcd::state::{
        Comparison, DataState, Exit, Id, Quorum, Record, Report, Restart, RestartState, View,
    },
    model::{MemberName, join},
};

/// Damage that comes back more often than this is the machine's, and each heal leaves a copy on the volume.
const MAX_HEALS: usize = 3;
const HEAL_WINDOW: SignedDuration = SignedDuration::from_hours(24);

/// What proves that our own data is bad, in words.
pub fn own(view: &View) -> Option<String> {
    if contradicted(view).contains(view.me()) {
        return Some("its hash differs from the majority's".to_owned());
    }
    let line = view.exit_reason.as_ref()?;
    let what = match view.exit() {
        Some(Exit::RolledBack) => "its log was lost or rolled back",
        Some(Exit::BadLog) => "its log is damaged",
        Some(Exit::BadDatabase) => "its database is damaged",
        Some(Exit::Inconsistent) => "its hash differs from a peer's",
        None if view.disk.has_unreadable_database => "its database is damaged",
        Some(Exit::Conflict | Exit::Machine) | None => return None,
    };
    Some(format!("{what}; etcd exited: {line}"))
}

pub fn contradicted(view: &View) -> BTreeSet<MemberName> {
    view.comparison
        .as_ref()
        .map(Comparison::contradicted)
        .unwrap_or_default()
}

pub fn unchecked(view: &View) -> BTreeSet<MemberName> {
    view.comparison
        .as_ref()
        .map(Comparison::unchecked)
        .unwrap_or_default()
}

/// The IDs for which CORRUPT is raised. etcd gives 0 if it cannot tell which member is wrong.
fn alarmed(view: &View) -> BTreeSet<Id> {
    let statuses = view.etcds.keys().filter_map(|member| view.status(member));
    statuses.flat_map(|status| status.corrupt.clone()).collect()
}

/// Whether there is a reason to compare the hashes now, and not only on schedule.
pub fn is_suspected(view: &View) -> bool {
    let is_reported = view
        .reports
        .values()
        .flatten()
        .any(|report| report.diagnosis.mismatch);
    let has_mismatch = view
        .comparison
        .as_ref()
        .is_some_and(Comparison::has_mismatch);
    is_reported
        || has_mismatch
        || !unchecked(view).is_empty()
        || own(view).is_some()
        || !alarmed(view).is_empty()
}

/// `None` unless our own data is bad.
pub fn heal(view: &View, record: &Record, quorum: Option<&Quorum>) -> Option<Decision> {
    // The new pod may be at fault, so the earlier one is tried first.
    if matches!(record.restart, Some(Restart::Applied { .. })) {
        return None;
    }
    let damage = own(view)?;
    let member = view.me().clone();
    let Some(quorum) =
        quorum.filter(|quorum| Guard::HealthyMajority.holds(quorum.can_stop(view, &member)))
    else {
        return Some(MemberStatus::DamagedAlone { member, damage }.into());
    };
    let mut provenance = provenance_here(view);
    provenance
        .heals
        .retain(|time| view.now.duration_since(*time) < HEAL_WINDOW);
    if provenance.heals.len() >= MAX_HEALS {
        return Some(
            MemberStatus::DamagedAgain {
                member,
                damage,
                times: MAX_HEALS,
            }
            .into(),
        );
    }
    if let Some(until) = reason_to_wait(view, quorum) {
        return Some(
            MemberStatus::ToHeal {
                member,
                damage,
                until,
            }
            .into(),
        );
    }
    if let Some(step) = hand_over(view, quorum) {
        return Some(step.into());
    }
    provenance.heals.push(view.now);
    let step = Step::store(
        record.retired(),
        "give up this member's identity, and keep its data",
        damage,
    );
    Some(step.with_provenance(provenance).into())
}

fn reason_to_wait(view: &View, quorum: &Quorum) -> Option<String> {
    // A comparison in which we were of the majority is from before the damage, which may be a peer's.
    let others_agree = view.comparison.as_ref().is_some_and(|comparison| {
        comparison
            .majority_hash()
            .is_some_and(|majority| comparison.hashes.get(view.me()) != Some(&majority))
    });
    if !Guard::HealthyMajority.holds(others_agree) {
        return Some("the other members agree by hash".to_owned());
    }
    // Like a claim to restart, the damage is told first. Of a heal and a restart, one then sees the other.
    if view.own.diagnosis.damage.is_none() {
        return Some("its peers can know of it".to_owned());
    }
    let is_about_to_restart = |report: &&Report| {
        report.restart == RestartState::Claimed && view.is_healthy(&report.member)
    };
    if let Some(report) = view.reports.values().flatten().find(is_about_to_restart) {
        return Some(format!("{} has restarted", report.member));
    }
    let goes_first = |member: &&MemberName| {
        let Some(report) = view.report(member) else {
            return false;
        };
        let is_being_replaced = report.data.is_vacant() || quorum.members[*member].learner;
        is_being_replaced || (report.diagnosis.damage.is_some() && *member < view.me())
    };
    let other = quorum
        .members
        .keys()
        .filter(|member| *member != view.me())
        .find(goes_first)?;
    // A learner that is damaged holds up every other change, so it waits for nobody.
    quorum
        .voters()
        .contains(view.me())
        .then(|| format!("{other} has been replaced"))
}

fn hand_over(view: &View, quorum: &Quorum) -> Option<Step> {
    if quorum.leader_name() != Some(view.me()) {
        return None;
    }
    let to = quorum
        .voters()
        .into_iter()
        .find(|voter| voter != view.me() && view.is_healthy(voter))?;
    let id = quorum.id_of(&to)?;
    Some(Step::Membership(MembershipChange::MoveLeader {
        from: view.me().clone(),
        to,
        id,
        reason: "this member's data is damaged",
    }))
}

/// CORRUPT outlives the member that it names, and until it is disarmed etcd takes no writes.
pub fn disarm(view: &View, quorum: &Quorum) -> Option<Step> {
    let comparison = view.comparison.as_ref()?;
    let all_agree = comparison.hashes.len() == comparison.voters && !comparison.has_mismatch();
    if !all_agree || comparison.majority_hash().is_none() || quorum.leader_name() != Some(view.me())
    {
        return None;
    }
    let id = alarmed(view)
        .into_iter()
        .find(|id| *id != Id(0) && !quorum.contains(*id))?;
    Some(Step::Membership(MembershipChange::Disarm { id }))
}

/// What is wrong with the cluster's data, short of our own being provably bad.
pub fn elsewhere(view: &View) -> Option<MemberStatus> {
    for report in view.reports.values().flatten() {
        if let Some(damage) = report.diagnosis.damage.clone() {
            let member = report.member.clone();
            let is_spared = view.can_do_without(&member);
            return Some(if is_spared {
                MemberStatus::OtherDamaged { member, damage }
            } else {
                MemberStatus::DamagedAlone { member, damage }
            });
        }
    }
    if let Some(member) = contradicted(view).pop_first() {
        return Some(MemberStatus::OtherDamaged {
            member,
            damage: "its hash differs from the majority's".to_owned(),
        });
    }
    if let Some(comparison) = view
        .comparison
        .as_ref()
        .filter(|comparison| comparison.has_mismatch())
    {
        return Some(MemberStatus::Mismatch(join(comparison.hashes.keys(), ", ")));
    }
    let member = name_of(view, alarmed(view).pop_last()?);
    // Once that member has given up its data, only a stranger holds up its removal.
    if let Some(member) = &member
        && view.data_state(member).is_some_and(DataState::is_vacant)
        && let Some(unmanaged) = view
            .quorum
            .as_ref()
            .and_then(|quorum| quorum.unmanaged_members.first())
    {
        return Some(MemberStatus::CorruptBesideUnmanaged {
            member: member.clone(),
            unmanaged: unmanaged.id,
        });
    }
    Some(MemberStatus::Corrupt(member))
}

fn name_of(view: &View, id: Id) -> Option<MemberName> {
    let listed = view.quorum.as_ref().and_then(|quorum| quorum.name_of(id));
    let mut members = view.etcds.keys();
    listed
        .or_else(|| {
            members.find(|member| {
                view.status(member)
                    .is_some_and(|status| status.member_id == id)
            })
        })
        .cloned()
}
