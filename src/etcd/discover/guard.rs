//! Holds back another loop's writes while someone else's pod or process stands in a member's way.
//!
//! Discovery starts no controller for such a member. But a format and the API's name need no
//! controller, and a rival may appear between two passes of discovery. So a guard looks for itself,
//! just before the write.

use std::time::Duration;

use anyhow::Result;

use super::{conditions::Conflict, neighbours::Neighbours, node::Node};
use crate::{
    model::{ClusterKey, VolumeId},
    reconcile::{Action, Assessment, Condition, Outcome, Plan, Planner},
};

/// The writes that a guard watches.
pub enum Watched {
    Format(VolumeId),
    /// Whatever gives kubelet this cluster's pod. Taking it away is never held up, since a fence
    /// depends on that.
    Link(ClusterKey),
    Names,
}

impl Watched {
    fn covers(&self, action: &str) -> bool {
        match self {
            Self::Format(_) => action == "format",
            Self::Link(_) => ["link", "restart"].contains(&action),
            Self::Names => true,
        }
    }
}

/// A planner whose watched actions are dropped while there is a conflict.
pub struct Guarded<P> {
    pub(super) planner: P,
    pub(super) watched: Watched,
    pub(super) node: Node,
}

/// The guarded planner's own condition, or the guard's reason for holding it back.
#[derive(Debug, thiserror::Error)]
pub enum GuardCondition<C> {
    #[error("{0}")]
    Own(C),
    /// Discovery reports the conflict as blocked, with its remedy.
    #[error("to {summary}, since {conflict}")]
    Held { summary: String, conflict: Conflict },
    #[error("cannot tell if it is safe to {summary}: {problem}")]
    Unchecked { summary: String, problem: String },
}

impl<C: Condition> Condition for GuardCondition<C> {
    fn assess(&self) -> Assessment {
        match self {
            Self::Own(condition) => condition.assess(),
            Self::Held { .. } => Assessment::Waiting(None),
            Self::Unchecked { .. } => Assessment::Unknown,
        }
    }

    fn is_consequence(&self) -> bool {
        matches!(self, Self::Own(condition) if condition.is_consequence())
    }
}

fn first_conflict(node: &Node, watched: &Watched, neighbours: &Neighbours) -> Option<Conflict> {
    let ports = node.ports.borrow().clone();
    let keys = match watched {
        // A link takes nothing from a process that listens: our etcd fails, and says so.
        Watched::Link(key) => {
            return neighbours
                .rival_pods(key, *ports.get(key)?)
                .into_iter()
                .next();
        }
        _ if neighbours.is_new_to_us() => node.tagged(),
        Watched::Format(id) => node.held().get(id)?.claimed_keys().cloned().collect(),
        Watched::Names => return None,
    };
    let mut keys = Vec::from_iter(keys);
    keys.sort_by_key(ClusterKey::rank);
    keys.iter().find_map(|key| {
        neighbours
            .conflicts(key, *ports.get(key)?)
            .into_iter()
            .next()
    })
}

async fn objection<C>(
    node: &Node,
    watched: &Watched,
    summary: String,
) -> Option<GuardCondition<C>> {
    match node.neighbours().await {
        Ok(neighbours) => {
            let conflict = first_conflict(node, watched, &neighbours)?;
            node.recheck.notify_one();
            Some(GuardCondition::Held { summary, conflict })
        }
        // Members that run must go on finding each other.
        Err(_) if matches!(watched, Watched::Names) => None,
        Err(problem) => Some(GuardCondition::Unchecked { summary, problem }),
    }
}

impl<P: Planner> Planner for Guarded<P> {
    type Action = P::Action;
    type Condition = GuardCondition<P::Condition>;

    const DEADLINE: Duration = P::DEADLINE;
    const RETRY: (Duration, Duration) = P::RETRY;

    async fn plan(&mut self) -> Result<Plan<P::Action, Self::Condition>> {
        let Plan {
            actions,
            conditions,
            gauges,
        } = self.planner.plan().await?;
        let conditions = conditions
            .into_iter()
            .map(|(subject, own)| (subject, GuardCondition::Own(own)))
            .collect();
        let mut plan = Plan {
            actions,
            conditions,
            gauges,
        };

        let watched = plan.actions.iter().find_map(|(subject, action)| {
            let change = action.describe();
            self.watched
                .covers(change.action)
                .then(|| (subject.clone(), change.summary))
        });
        if let Some((subject, summary)) = watched
            && let Some(objection) = objection(&self.node, &self.watched, summary).await
        {
            // The other actions lead up to that one, or follow from it.
            plan.actions.clear();
            plan.note(subject, objection);
        }
        Ok(plan)
    }

    fn executed(&mut self, action: &P::Action, result: &Result<Outcome>) {
        self.planner.executed(action, result);
    }

    async fn triggered(&mut self) {
        self.planner.triggered().await;
    }
}
