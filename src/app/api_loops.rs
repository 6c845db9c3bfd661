//! The planners of the loops that need only the API server, and so never wait for a volume.

use std::time::Duration;

use anyhow::Result;
use tokio::{sync::watch, time::timeout};

use crate::{
    addons::AddonPlanner,
    cloud::Machine,
    config::Settings,
    kubernetes::ApiAccess,
    node::{Marks, NodePlanner},
    reconcile::{Outcome, Plan, Planner},
};

pub const ADDONS: &str = "addons";
/// The most that addons are held back for the Node's labels, which some of their pods select.
const LABELS_FIRST: Duration = Duration::from_secs(2);

pub struct ApiLoops {
    pub api: ApiAccess,
    pub node: Option<NodePlanner>,
    pub addons: Option<AddonPlanner>,
    /// Whether the node loop has done all that it can.
    pub node_attended: watch::Receiver<bool>,
}

impl ApiLoops {
    pub fn new(settings: &Settings, machine: &Machine) -> Self {
        let api = ApiAccess::new(settings.host.clone(), settings.kubeconfigs.clone());
        let is_on = !settings.kubeconfigs.is_empty();
        let marks = Marks {
            taints: settings.taints.clone(),
            labels: settings.labels.clone(),
        };
        let has_marks =
            is_on && settings.master && !(marks.taints.is_empty() && marks.labels.is_empty());
        let (attended, node_attended) = watch::channel(!has_marks);
        let node = has_marks
            .then(|| NodePlanner::new(api.clone(), machine.node_names.clone(), marks, attended));
        let addons = (is_on && !settings.channels.is_empty()).then(|| {
            let node_name = machine.node_names.first().cloned().unwrap_or_default();
            AddonPlanner::new(
                settings.host.clone(),
                api.clone(),
                settings.channels.clone(),
                node_name,
            )
        });
        Self {
            api,
            node,
            addons,
            node_attended,
        }
    }
}

/// A planner that lets the node loop go first.
pub struct AfterLabels<P>(pub P, pub watch::Receiver<bool>);

impl<P: Planner> Planner for AfterLabels<P> {
    type Action = P::Action;
    type Condition = P::Condition;

    const DEADLINE: Duration = P::DEADLINE;
    const RETRY: (Duration, Duration) = P::RETRY;

    async fn plan(&mut self) -> Result<Plan<P::Action, P::Condition>> {
        let plan = self.0.plan().await?;
        if !plan.actions.is_empty() {
            timeout(LABELS_FIRST, self.1.wait_for(|attended| *attended))
                .await
                .ok();
        }
        Ok(plan)
    }

    fn executed(&mut self, action: &P::Action, result: &Result<Outcome>) {
        self.0.executed(action, result);
    }

    async fn triggered(&mut self) {
        self.0.triggered().await;
    }
}
