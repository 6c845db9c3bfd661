//! The etcd cluster IDs by which a cluster knows its own backups.

use std::collections::BTreeSet;

use super::archive::Lineage;
use crate::etcd::state::{DataState, Id, View};

/// The IDs of this cluster and of those that it replaced. `None` while no member holds or has held
/// data.
pub fn lineage(view: &View) -> Option<Lineage> {
    let current = view.quorum.as_ref().map(|quorum| quorum.cluster_id);
    let mut ids: BTreeSet<Id> = current.into_iter().collect();
    // If there is a quorum, ignore the members of any other cluster.
    let counts = |id: Id| current.is_none_or(|current| current == id);
    if let Some(record) = &view.disk.record
        && record.has_started()
        && counts(record.cluster_id)
    {
        ids.insert(record.cluster_id);
        ids.extend(&record.supersedes);
    }
    for report in view.all_reports() {
        match &report.data {
            DataState::Member {
                cluster_id,
                supersedes,
                ..
            } if counts(*cluster_id) => {
                ids.insert(*cluster_id);
                ids.extend(supersedes);
            }
            DataState::Former { cluster_id, .. } if counts(*cluster_id) => {
                ids.insert(*cluster_id);
            }
            _ => {}
        }
    }
    if ids.is_empty() {
        return None;
    }
    let ids = ids.iter().map(Id::to_string).collect();
    Some(Lineage {
        current: current.map(|id| id.to_string()),
        ids,
        serving_at: None,
    })
}
