//! Members that do not belong together. A cluster ID does not make a cluster: its members also have
//! one leader, one member list and one history.

use std::collections::BTreeMap;

use super::{divergence, supersede};
use crate::{
    etcd::state::{DataState, Id, View},
    model::{MemberName, join},
};

/// Describes the split that this agent sees for itself.
pub fn seen(view: &View) -> Option<String> {
    if view.sides.is_split() && view.sides.is_confirmed {
        return Some(view.sides.describe());
    }
    different_clusters(view).or_else(|| divergence::find(view))
}

/// Describes a split that a peer reports. We believe it, since that peer may be the only one that
/// can see both sides.
pub fn reported(view: &View) -> Option<String> {
    for report in view.peer_reports() {
        if let Some(split) = &report.diagnosis.split {
            return Some(format!("{} reports that {split}", report.member));
        }
    }
    None
}

/// Describes who holds which cluster, if there are several that no restore has superseded.
fn different_clusters(view: &View) -> Option<String> {
    let mut holders: BTreeMap<Id, Vec<&MemberName>> = BTreeMap::new();
    for member in view.etcds.keys() {
        let id = match (view.status(member), view.data_state(member)) {
            (Some(status), _) => status.cluster_id,
            (None, Some(DataState::Member { cluster_id, .. })) => *cluster_id,
            _ => continue,
        };
        if supersede::successor_of(view, id).is_none() {
            holders.entry(id).or_default().push(member);
        }
    }
    if holders.len() < 2 {
        return None;
    }
    let sides = holders
        .iter()
        .map(|(id, members)| format!("{id} on {}", join(members, ", ")));
    Some(format!(
        "members hold different clusters: {}",
        join(sides, "; ")
    ))
}
