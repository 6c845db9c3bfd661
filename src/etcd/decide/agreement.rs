//! Whether the masters' specs agree on the member list, as a change of members requires.

use std::collections::BTreeSet;

use super::safety;
use crate::{
    etcd::state::{Quorum, Record, View},
    model::{MemberName, join},
};

/// Whether `member` reports exactly this list, and the same addressing as ours.
pub fn lists(view: &View, member: &MemberName, list: &BTreeSet<MemberName>) -> bool {
    view.report(member).is_some_and(|report| {
        report.members == *list && report.addressing.agrees_with(&view.own.addressing)
    })
}

/// A majority of the voters, and every voter that stays, must list the same members.
pub fn is_agreed(view: &View, list: &BTreeSet<MemberName>, voters: &BTreeSet<MemberName>) -> bool {
    let agrees = |voter: &MemberName| lists(view, voter, list);
    safety::is_true_of_majority(voters, agrees) && voters.intersection(list).all(agrees)
}

/// Whether the voters agree on the list in our own spec.
pub fn resize_is_agreed(view: &View, voters: &BTreeSet<MemberName>) -> bool {
    is_agreed(view, &view.own.members, voters)
}

/// Whether `member` was agreed on before, and is only being replaced. That is no resize, so it must
/// wait neither on an agent that is merely silent, nor on a resize that needs its vote.
pub fn is_returning(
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
        && safety::is_majority_after_join(answering.len(), voters)
        && answering
            .iter()
            .all(|report| report.members.contains(member))
}

/// Describes each member's list, unless the voters and the listed members agree with ours.
pub fn differing_specs(view: &View, quorum: &Quorum) -> Option<String> {
    let voters = quorum.voters();
    let differs = |member: &MemberName| {
        view.report(member).is_some() && !lists(view, member, &view.own.members)
    };
    if resize_is_agreed(view, &voters) && !view.own.members.iter().any(differs) {
        return None;
    }
    let describe = |member: &MemberName| match view.report(member) {
        Some(report) if !report.addressing.agrees_with(&view.own.addressing) => {
            format!("{member} uses {}", report.addressing)
        }
        Some(report) => format!("{member} lists {}", join(&report.members, ",")),
        None => format!("{member} does not answer"),
    };
    Some(join(voters.union(&view.own.members).map(describe), "; "))
}
