//! The loops that need only the API server, and so never wait for a volume.

use std::time::Duration;

use anyhow::Result;
use tokio::{sync::watch, time::timeout};

use crate::{
    addons::{AddonExecutor, AddonPlanner},
    app::{Identity, runnable::Loop},
    config::Settings,
    host::Host,
    kubernetes::ApiAccess,
    node::{Marks, NodeExecutor, NodePlanner},
    reconcile::{Outcome, Plan, Planner, Subject},
};

/// The most that addons are held back for the Node's labels, which some of their pods select.
const LABELS_FIRST: Duration = Duration::from_secs(2);

/// The node loop and the addon loop, as far as the settings call for them.
pub fn api_loops(
    settings: &Settings,
    host: &Host,
    api: &ApiAccess,
    identity: &Identity,
) -> Vec<Loop> {
    let mut loops = Vec::new();
    if settings.kubeconfigs.is_empty() {
        return loops;
    }
    let marks = Marks {
        taints: settings.taints.clone(),
        labels: settings.labels.clone(),
    };
    let has_marks = settings.master && !(marks.taints.is_empty() && marks.labels.is_empty());
    let (set_node_done, node_done) = watch::channel(!has_marks);
    if has_marks {
        let names = identity.machine.node_names.clone();
        let planner = NodePlanner::new(api.clone(), names, marks, set_node_done);
        let api = api.clone();
        loops.push(Loop::new(Subject::Node, planner, |_, _| NodeExecutor(api)));
    }
    if !settings.channels.is_empty() {
        let node_name = identity
            .machine
            .node_names
            .first()
            .cloned()
            .unwrap_or_default();
        let channels = settings.channels.clone();
        let stores = identity.stores.clone();
        let mut planner = AddonPlanner::new(host.clone(), api.clone(), channels, node_name, stores);
        planner.set_auto_rollback(settings.addon_auto_rollback);
        loops.push(addons(AfterLabels { planner, node_done }, api.clone()));
    }
    loops
}

fn addons(planner: AfterLabels<AddonPlanner>, api: ApiAccess) -> Loop {
    Loop::new(Subject::Addons, planner, |addons, runtime| {
        // Only a running agent competes for the Lease.
        let stopped = runtime.driver.stop.clone().cancelled_owned();
        runtime.tasks.spawn(addons.planner.join().run(stopped));
        AddonExecutor {
            api,
            driver: runtime.driver.clone(),
            tasks: runtime.tasks.clone(),
        }
    })
}

/// A planner that lets the node loop go first.
struct AfterLabels<P> {
    planner: P,
    /// Whether the node loop has done all that it can.
    node_done: watch::Receiver<bool>,
}

impl<P: Planner> Planner for AfterLabels<P> {
    type Action = P::Action;
    type Condition = P::Condition;

    const DEADLINE: Duration = P::DEADLINE;
    const RETRY: (Duration, Duration) = P::RETRY;

    async fn plan(&mut self) -> Result<Plan<P::Action, P::Condition>> {
        let plan = self.planner.plan().await?;
        if !plan.actions.is_empty() {
            let node_done = self.node_done.wait_for(|is_done| *is_done);
            timeout(LABELS_FIRST, node_done).await.ok();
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
