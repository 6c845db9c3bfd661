//! `kubeboot etcd safe-to-stop`: whether a cluster keeps its quorum without this node.

use super::Inspection;
use crate::{
    etcd::state::{Quorum, RestartState, View},
    model::{MemberName, join},
};

/// The answer for one cluster.
pub struct StopSafety {
    pub is_safe: bool,
    /// Why, for the operator.
    pub detail: String,
}

impl Inspection {
    /// Whether the cluster keeps its quorum without this node, and why.
    pub fn stop_safety(&self) -> StopSafety {
        let view = &self.seen.view;
        if view.sides.is_split() {
            return StopSafety {
                is_safe: false,
                detail: "more than one side serves: see kubeboot status".to_owned(),
            };
        }
        match &view.quorum {
            Some(quorum) => with_quorum(view, quorum),
            None if view.disk.record.is_none() && !view.disk.has_files => StopSafety {
                is_safe: true,
                detail: "this node holds no member".to_owned(),
            },
            None => StopSafety {
                is_safe: false,
                detail: format!("there is no quorum: {}", view.describe(view.etcds.keys())),
            },
        }
    }
}

fn with_quorum(view: &View, quorum: &Quorum) -> StopSafety {
    let voters = quorum.voters();
    let others = voters.iter().filter(|voter| *voter != view.me());
    let (serving, unreliable): (Vec<_>, Vec<_>) =
        others.partition(|voter| view.is_healthy(voter) && !is_about_to_stop(view, voter));

    let mut detail = format!(
        "{} of {} voters would go on serving",
        serving.len(),
        quorum.size()
    );
    if !serving.is_empty() {
        detail += &format!(" ({})", join(&serving, ", "));
    }
    detail += &format!(", and a quorum is {}", quorum.needed());
    if !unreliable.is_empty() {
        detail += &format!("; {}", view.describe(unreliable));
    }
    if voters.iter().any(|voter| is_about_to_stop(view, voter)) {
        detail += "; a restart or a restore is under way";
    }
    StopSafety {
        is_safe: serving.len() >= quorum.needed(),
        detail,
    }
}

/// Whether its agent has announced a restart, or holds a restore's fence.
fn is_about_to_stop(view: &View, voter: &MemberName) -> bool {
    view.report(voter)
        .is_some_and(|report| report.restart == RestartState::Claimed || report.fence.is_some())
}
