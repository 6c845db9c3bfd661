//! Joins the `channels` engine to the agent's loop, its host and its kubeconfig.

use std::{fmt, io, path::Path, time::Duration};

use anyhow::Result;
pub use channels::ChannelLocation;
use channels::{Subject, Work};

use crate::{
    host::Host,
    kubernetes::{ApiAccess, Unavailable},
    model::HostPath,
    reconcile::{Action, Assessment, Change, Condition, Executor, Metric, Outcome, Patience, Plan, Planner},
};

const REMEDY: &str = "correct the channel or its manifest; `channels apply channel URL` shows each object";

pub struct AddonPlanner {
    engine: channels::Planner,
    api: ApiAccess,
    node_name: String,
}

impl AddonPlanner {
    pub fn new(host: Host, api: ApiAccess, channels: Vec<ChannelLocation>, node_name: String) -> Self {
        let open = move |path: &Path| {
            let file = host.open_file(&HostPath::new(&path.to_string_lossy()));
            let file = file.map_err(|error| io::Error::other(error.root_cause().to_string()))?;
            file.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "no such file"))
        };
        Self { engine: channels::Planner::new(channels, open), api, node_name }
    }

    /// For an agent that keeps running: watch for drift, and share the work with other agents.
    pub fn join(&mut self) -> channels::Membership {
        self.engine.join(&format!("kubeboot/{}", self.node_name))
    }
}

impl Planner for AddonPlanner {
    type Action = Work;
    type Condition = AddonCondition;

    const DEADLINE: Duration = Duration::from_secs(90);
    /// Each look reads the channels again, perhaps from S3.
    const RETRY: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<Plan<Work, AddonCondition>> {
        let away = |reason| Ok(Plan::noting("addons", AddonCondition::Away(reason)));
        let connection = match self.api.connect().await {
            Ok(connection) => connection,
            Err(reason) => return away(reason),
        };
        match self.engine.plan(&connection.client).await {
            Ok(subjects) => Ok(into_plan(subjects)),
            Err(error) if error.is_unavailable() => {
                away(Unavailable::NoAnswer { url: connection.url, cause: error.to_string() })
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn triggered(&mut self) {
        self.engine.triggered().await;
    }
}

fn into_plan(subjects: Vec<Subject>) -> Plan<Work, AddonCondition> {
    let mut plan = Plan::default();
    for Subject { name, state, detail, notes, work, .. } in subjects {
        let state = match state {
            channels::State::Current => Some(Assessment::Ok),
            channels::State::Skipped => Some(Assessment::Skipped(None)),
            channels::State::Unknown => Some(Assessment::Unknown),
            channels::State::Waiting => Some(Assessment::Waiting(None)),
            // The driver reports on work itself.
            channels::State::Failed if work.is_none() => Some(Assessment::failed(REMEDY)),
            channels::State::Failed | channels::State::Pending => None,
        };
        if let Some(state) = state {
            plan.note(&name, AddonCondition::Reported(state, [vec![detail], notes].concat().join("; ")));
        }
        if let Some(addon) = name.strip_prefix("addon/") {
            plan.measure(Metric::AddonDrift, addon, work.as_ref().is_some_and(|work| work.action() == "repair").into());
        }
        if let Some(work) = work {
            plan.act(name, work);
        }
    }
    plan
}

pub enum AddonCondition {
    Away(Unavailable),
    Reported(Assessment, String),
}

impl fmt::Display for AddonCondition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Away(reason) => reason.fmt(f),
            Self::Reported(_, detail) => detail.fmt(f),
        }
    }
}

impl Condition for AddonCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Away(_) => Assessment::Waiting(None),
            Self::Reported(assessment, _) => assessment.clone(),
        }
    }
}

impl Action for Work {
    fn describe(&self) -> Change {
        let diff = Some(self.diff()).filter(|diff| !diff.is_empty());
        Change { diff, ..Change::new(self.action(), self.summary(), self.reason()) }
    }

    fn remedy(&self) -> String {
        REMEDY.to_owned()
    }

    /// Each of its requests has a limit of its own.
    fn patience(&self) -> Patience {
        Patience::Unlimited
    }
}

pub struct AddonExecutor {
    api: ApiAccess,
}

impl AddonExecutor {
    pub fn new(api: ApiAccess) -> Self {
        Self { api }
    }
}

impl Executor<Work> for AddonExecutor {
    async fn execute(&self, work: &Work) -> Result<Outcome> {
        work.execute(&self.api.connect().await?.client).await?;
        Ok(Outcome::Done)
    }
}
