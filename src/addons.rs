//! Joins the `channels` engine to the agent's loop, its host and its kubeconfig.

use std::{fmt, io, path::Path, time::Duration};

use anyhow::Result;
use channels::{ChannelLocation, Progress, Work};
use kubeboot_store::Connector;
use tokio_util::task::TaskTracker;

use crate::{
    host::Host,
    kubernetes::{ApiAccess, Unavailable},
    model::HostPath,
    reconcile::{
        Action, Assessment, Change, Condition, Driver, Executor, Metric, Outcome, Plan, Planner,
        Subject, Timeout,
    },
};

/// The reading side of the addon loop.
pub struct AddonPlanner {
    engine: channels::Planner,
    api: ApiAccess,
    node_name: String,
}

impl AddonPlanner {
    pub fn new(
        host: Host,
        api: ApiAccess,
        channels: Vec<ChannelLocation>,
        node_name: String,
        stores: Connector,
    ) -> Self {
        let open = move |path: &Path| {
            let file = host.open_file(&HostPath::new(&path.to_string_lossy()));
            let file = file.map_err(|error| io::Error::other(error.root_cause().to_string()))?;
            file.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "no such file"))
        };
        Self {
            engine: channels::Planner::with_stores(channels, open, stores),
            api,
            node_name,
        }
    }

    pub fn set_auto_rollback(&mut self, is_on: bool) {
        self.engine.set_auto_rollback(is_on);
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
    /// Each pass reads the channels again, perhaps from S3.
    const RETRY: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<Plan<Work, AddonCondition>> {
        let away = |reason| Ok(Plan::noting(Subject::Addons, AddonCondition::Away(reason)));
        let connection = match self.api.connect().await {
            Ok(connection) => connection,
            Err(reason) => return away(reason),
        };
        match self.engine.plan(&connection.client).await {
            Ok(subjects) => Ok(into_plan(subjects)),
            Err(error) if error.is_unavailable() => away(Unavailable::NoAnswer {
                url: connection.url,
                cause: error.to_string(),
            }),
            Err(error) => Err(error.into()),
        }
    }

    async fn triggered(&mut self) {
        self.engine.triggered().await;
    }
}

fn into_plan(subjects: Vec<channels::Subject>) -> Plan<Work, AddonCondition> {
    let mut plan = Plan::default();
    for subject in subjects {
        add_to_plan(subject, &mut plan);
    }
    plan
}

fn add_to_plan(found: channels::Subject, plan: &mut Plan<Work, AddonCondition>) {
    let name = &found.name;
    let subject = match name.strip_prefix("addon/") {
        Some(addon) => Subject::Addon(addon.to_owned()),
        None => Subject::Channel(name.strip_prefix("channel/").unwrap_or(name).to_owned()),
    };
    let work = found.work;
    let assessment = match found.state {
        // A first boot has no nodes for pods to run on, so health must not hold up readiness.
        channels::State::Current | channels::State::Skipped if found.has_failed_rollout => {
            Some(Assessment::Advisory(way_back(name, found.is_rolled_back)))
        }
        channels::State::Current => Some(Assessment::Ok),
        channels::State::Skipped => Some(Assessment::Skipped(None)),
        channels::State::Unknown => Some(Assessment::Unknown),
        channels::State::Waiting => Some(Assessment::Waiting(None)),
        // The driver reports on work itself.
        channels::State::Failed if work.is_none() => Some(Assessment::failed(remedy(&subject))),
        channels::State::Failed | channels::State::Pending => None,
    };
    if let Some(assessment) = assessment {
        let text = [vec![found.detail], found.notes].concat().join("; ");
        plan.note(subject.clone(), AddonCondition::Reported(assessment, text));
    }
    if let Subject::Addon(addon) = &subject {
        let has_drifted = work.as_ref().is_some_and(|work| work.action() == "repair");
        plan.measure(Metric::AddonDrift, addon, has_drifted.into());
        plan.measure(
            Metric::AddonRolloutFailure,
            addon,
            found.has_failed_rollout.into(),
        );
        plan.measure(Metric::AddonRollback, addon, found.is_rolled_back.into());
    }
    if let Some(work) = work {
        plan.act(subject, work);
    }
}

fn way_back(subject: &str, is_rolled_back: bool) -> String {
    let addon = subject.trim_start_matches("addon/");
    let look = format!("see its releases with: channels history {addon}");
    if is_rolled_back {
        look
    } else {
        format!("{look}; to go back: channels rollback {addon} --yes")
    }
}

fn remedy(subject: &Subject) -> &'static str {
    if matches!(subject, Subject::Channel(_)) {
        "correct that file, which is read again by itself; or correct --channels, and restart the \
         agent"
    } else {
        "correct what is named, in the cluster or in the addon's manifest, and give a changed \
         manifest its new manifestHash; it is tried again by itself"
    }
}

/// The state of the addon loop, a channel or an addon.
pub enum AddonCondition {
    /// The API server cannot be used.
    Away(Unavailable),
    /// What the engine says, with its text.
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
            Self::Away(Unavailable::NoAnswer { .. }) => Assessment::Waiting(None),
            Self::Away(_) => {
                Assessment::waiting("put a usable one there, or name another with --kubeconfig")
            }
            Self::Reported(assessment, _) => assessment.clone(),
        }
    }
}

impl Action for Work {
    fn describe(&self) -> Change {
        let diff = Some(self.diff()).filter(|diff| !diff.is_empty());
        Change {
            diff,
            ..Change::new(self.action(), self.summary(), self.reason())
        }
    }

    fn remedy(&self) -> String {
        format!(
            "{}; to stop trying for an hour: channels pause {}",
            remedy(&subject_of(self)),
            self.addon()
        )
    }

    /// Each of its requests has a limit of its own.
    fn timeout(&self) -> Timeout {
        Timeout::Unlimited
    }
}

fn subject_of(work: &Work) -> Subject {
    Subject::Addon(work.addon().to_owned())
}

/// Starts the work that the engine hands out.
pub struct AddonExecutor {
    pub api: ApiAccess,
    pub driver: Driver,
    /// The agent waits for these as it stops, so that the journal says how each job ended.
    pub tasks: TaskTracker,
}

impl Executor<Work> for AddonExecutor {
    async fn execute(&self, work: &Work) -> Result<Outcome> {
        match work.start(&self.api.connect().await?.client).await? {
            Progress::Done => Ok(Outcome::Done),
            Progress::Running(job) => {
                let ended = async { Ok(job.await?) };
                let driver = self.driver.clone();
                let followed = driver.follow(subject_of(work), work.describe(), ended);
                self.tasks.spawn(followed);
                Ok(Outcome::Running)
            }
        }
    }
}
