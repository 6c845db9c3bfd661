//! The loop that taints and labels this machine's own Node.

mod plan;

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{PatchParams, WatchEvent, WatchParams},
};
pub use plan::{GRANT_ROLES, Marks};
use plan::{Lookup, NodeCondition, Patch, patch_for};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    kubernetes::{ApiAccess, Connection, Unavailable, api_error},
    reconcile::{Executor, Outcome, Plan, Planner, Subject, publish},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Keeps a watch that fails at once from becoming a busy loop.
const WATCH_SPACING: Duration = Duration::from_secs(1);

/// Reads our Node, and watches it once it needs nothing.
pub struct NodePlanner {
    api: ApiAccess,
    /// The names that our Node may have.
    names: Vec<String>,
    marks: Marks,
    /// The Node, once it needs nothing.
    watched: Option<(Api<Node>, String)>,
    /// The API server's message, if it has refused the last watch.
    watch_refusal: Option<String>,
    /// Tells the addon loop that nothing more can be done for the Node at present.
    is_done: watch::Sender<bool>,
}

impl NodePlanner {
    pub fn new(
        api: ApiAccess,
        names: Vec<String>,
        marks: Marks,
        is_done: watch::Sender<bool>,
    ) -> Self {
        Self {
            api,
            names,
            marks,
            watched: None,
            watch_refusal: None,
            is_done,
        }
    }

    /// Tries each name that our Node may have.
    async fn find(&self, connection: &Connection) -> Result<Lookup> {
        let nodes = Api::<Node>::all(connection.client.clone());
        let mut refusal = None;
        for name in &self.names {
            let Ok(reply) = timeout(REQUEST_TIMEOUT, nodes.get_opt(name)).await else {
                return Ok(Err(NodeCondition::Unavailable(Unavailable::NoAnswer {
                    url: connection.url.clone(),
                    cause: "no answer".to_owned(),
                })));
            };
            match reply {
                Ok(Some(node)) => return Ok(Ok(node)),
                Ok(None) => {}
                // The credentials may be good for just one of the names.
                Err(kube::Error::Api(status)) if status.code == 403 => {
                    refusal = Some(NodeCondition::Forbidden {
                        verb: "get",
                        message: status.message,
                    });
                }
                Err(error) => {
                    return match connection.unavailable(&error) {
                        Some(cause) => Ok(Err(NodeCondition::Unavailable(cause))),
                        None => Err(api_error(error)),
                    };
                }
            }
        }
        Ok(Err(refusal.unwrap_or_else(|| {
            NodeCondition::Unregistered(self.names.clone())
        })))
    }

    /// Completes when the Node may need something. A watch starts with the current state, so
    /// nothing is missed.
    async fn watch(&mut self, nodes: Api<Node>, name: &str) -> kube::Result<()> {
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let mut events = nodes.watch(&params, "0").await?.boxed();
        // The refusal is over, so plan again to stop reporting it.
        if self.watch_refusal.take().is_some() {
            return Ok(());
        }
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node)
                    if patch_for(&node, &self.marks).is_none() => {}
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                _ => return Ok(()),
            }
        }
        sleep(WATCH_SPACING).await;
        Ok(())
    }
}

impl Planner for NodePlanner {
    type Action = Patch;
    type Condition = NodeCondition;

    const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));

    async fn plan(&mut self) -> Result<Plan<Patch, NodeCondition>> {
        self.watched = None;
        let connection = match self.api.connect().await {
            Ok(connection) => connection,
            Err(cause) => {
                publish(&self.is_done, false);
                return Ok(Plan::noting(
                    Subject::Node,
                    NodeCondition::Unavailable(cause),
                ));
            }
        };
        let lookup = self.find(&connection).await?;
        let is_unavailable = matches!(lookup, Err(NodeCondition::Unavailable(_)));
        let found_name = match &lookup {
            Ok(node) => Some(node.metadata.name.clone().unwrap_or_default()),
            Err(_) => None,
        };
        let plan = plan::plan(lookup, &self.marks, self.watch_refusal.as_deref());
        if plan.actions.is_empty()
            && let Some(name) = found_name
        {
            self.watched = Some((Api::all(connection.client), name));
        }
        publish(&self.is_done, plan.actions.is_empty() && !is_unavailable);
        Ok(plan)
    }

    async fn triggered(&mut self) {
        let Some((nodes, name)) = self.watched.clone() else {
            return std::future::pending().await;
        };
        if let Err(error) = self.watch(nodes, &name).await {
            if let kube::Error::Api(status) = error
                && status.code == 403
            {
                self.watch_refusal = Some(status.message);
            }
            sleep(WATCH_SPACING).await;
        }
    }
}

/// Sends patches to the API server.
pub struct NodeExecutor(pub ApiAccess);

impl Executor<Patch> for NodeExecutor {
    async fn execute(&self, patch: &Patch) -> Result<Outcome> {
        let nodes = Api::<Node>::all(self.0.connect().await?.client);
        let params = PatchParams {
            field_manager: Some("kubeboot".to_owned()),
            ..PatchParams::default()
        };
        let merge = kube::api::Patch::Merge(&patch.body);
        match nodes.patch(&patch.node, &params, &merge).await {
            Ok(_) => Ok(Outcome::Done),
            // The next pass starts from their version.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(Outcome::Warning(
                "someone else changed the Node first".to_owned(),
            )),
            Err(kube::Error::Api(status)) if status.code == 403 => bail!(
                "the credentials lack the permission to patch nodes, or are a kubelet's, which \
                 may not change taints or roles: {}",
                status.message
            ),
            Err(error) => Err(api_error(error)),
        }
    }
}
