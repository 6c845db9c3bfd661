//! Finding damage, and healing it by the majority: the damaged member gives up its identity, and
//! joins afresh.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{
    Decision, Guard, MemberStatus, MembershipChange, Step, record::provenance_here,
    restart::differs_only_in_trust,
};
use crate::{
    etcd::state::{Comparison, Exit, Id, Quorum, Record, Report, Restart, RestartState, View},
    model::{MemberName, join},
};

/// How often a member heals itself within `HEAL_WINDOW`. Damage that comes back more often points
/// to the machine, and each heal leaves a copy of the data on the volume.
const MAX_HEALS: usize = 3;
const HEAL_WINDOW: SignedDuration = SignedDuration::from_hours(24);

/// Describes the proof that our own data is bad.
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

/// The members whose hash differs from the majority's.
pub fn contradicted(view: &View) -> BTreeSet<MemberName> {
    view.comparison
        .as_ref()
        .map(Comparison::contradicted)
        .unwrap_or_default()
}

/// The voters whose hash could not be compared.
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
    view.peer_reports().any(|report| report.diagnosis.mismatch)
        || has_mismatch(view)
        || !unchecked(view).is_empty()
        || own(view).is_some()
        || !alarmed(view).is_empty()
}

/// Whether the latest comparison found hashes that differ.
pub fn has_mismatch(view: &View) -> bool {
    view.comparison
        .as_ref()
        .is_some_and(Comparison::has_mismatch)
}

/// Whether hashes differ, and no majority says that ours is the wrong one.
pub fn is_disputed(view: &View) -> bool {
    has_mismatch(view) && !contradicted(view).contains(view.me())
}

/// Whether the damage is only an exit that a wrong peer explains. A member differs from one of two
/// that disagree, however sound it is.
fn is_explained(view: &View, damage: &str) -> bool {
    has_mismatch(view) && Exit::of(damage) == Some(Exit::Inconsistent)
}

/// What a peer reports, unless that proves nothing against it.
fn damage_of<'a>(view: &View, report: &'a Report) -> Option<&'a str> {
    let damage = report.diagnosis.damage.as_deref()?;
    (!is_explained(view, damage)).then_some(damage)
}

/// Gives up our member if its data is bad, or says why not yet. `None` if the data is not bad.
pub fn heal(view: &View, record: &Record, quorum: Option<&Quorum>) -> Option<Decision> {
    // The new pod may be at fault, so the earlier one is tried first. Other CAs damage no data,
    // and a restart for them never goes back.
    if let Some(Restart::Applied { previous }) = &record.restart
        && !differs_only_in_trust(&record.pod, previous)
    {
        return None;
    }
    let damage = own(view)?;
    if is_explained(view, &damage) {
        return elsewhere(view).map(Decision::from);
    }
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
        let status = MemberStatus::DamagedAgain {
            member,
            damage,
            times: MAX_HEALS,
        };
        return Some(status.into());
    }
    if let Some(until) = reason_to_wait(view, quorum) {
        let status = MemberStatus::ToHeal {
            member,
            damage,
            until,
        };
        return Some(status.into());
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

/// What must become true before we give up our data.
fn reason_to_wait(view: &View, quorum: &Quorum) -> Option<String> {
    if let Some(member) = view.managers.first() {
        return Some(format!("etcd-manager has left {member}"));
    }
    if !Guard::HealthyMajority.holds(others_agree_without_us(view)) {
        return Some("the other members agree by hash".to_owned());
    }
    // Like a claim to restart, damage is reported before it is acted on. So if a heal and a restart
    // begin together, at least one sees the other.
    if view.own.diagnosis.damage.is_none() {
        return Some("its peers can know of it".to_owned());
    }
    for report in view.peer_reports() {
        if report.restart == RestartState::Claimed && view.is_healthy(&report.member) {
            return Some(format!("{} has restarted", report.member));
        }
    }
    // A learner that is damaged holds up every other change, so it waits for nobody.
    if !quorum.voters().contains(view.me()) {
        return None;
    }
    for (name, member) in &quorum.members {
        let Some(report) = view.report(name) else {
            continue;
        };
        let is_being_replaced = report.data.is_vacant() || member.learner;
        let heals_first = damage_of(view, report).is_some() && name < view.me();
        if name != view.me() && (is_being_replaced || heals_first) {
            return Some(format!("{name} has been replaced"));
        }
    }
    None
}

/// Whether a majority has one hash that is not ours. A comparison that has us in the majority is
/// from before the damage, which may be a peer's.
fn others_agree_without_us(view: &View) -> bool {
    let Some(comparison) = &view.comparison else {
        return false;
    };
    let Some(majority) = comparison.majority_hash() else {
        return false;
    };
    comparison.hashes.get(view.me()) != Some(&majority)
}

/// Moves the leadership away from us, if we have it.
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

/// Disarms CORRUPT once the member that it names has left. The alarm outlives that member, and
/// until it is disarmed etcd takes no writes.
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
    for report in view.peer_reports() {
        if let Some(damage) = damage_of(view, report).map(str::to_owned) {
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
    if let Some(comparison) = &view.comparison
        && comparison.has_mismatch()
    {
        return Some(MemberStatus::Mismatch(join(comparison.hashes.keys(), ", ")));
    }
    let member = name_of(view, alarmed(view).pop_last()?);
    // Once that member has given up its data, only an unmanaged member holds up its removal.
    if let Some(member) = &member
        && view.is_vacant(member)
        && let Some(quorum) = &view.quorum
        && let Some(unmanaged) = quorum.unmanaged_members.first()
    {
        return Some(MemberStatus::CorruptBesideUnmanaged {
            member: member.clone(),
            unmanaged: unmanaged.id,
        });
    }
    Some(MemberStatus::Corrupt(member))
}

/// The member that the quorum lists under this ID, or else whose etcd answers with it.
fn name_of(view: &View, id: Id) -> Option<MemberName> {
    if let Some(quorum) = &view.quorum
        && let Some(name) = quorum.name_of(id)
    {
        return Some(name.clone());
    }
    view.etcds
        .keys()
        .find(|member| {
            view.status(member)
                .is_some_and(|status| status.member_id == id)
        })
        .cloned()
}
