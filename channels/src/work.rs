//! One addon's share of a plan: what it would do in words, and the way to have it done.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::api::Writer;
use crate::execute::Batch;
use crate::format::entry::Nodes;
use crate::plan::{Apply, ApplyReason, Cause, Edit, Job};
use crate::shared::Shared;

/// A daemon leaves a job running in the background when no request has ended for this long.
const STALL: Duration = Duration::from_secs(1);
/// In a brief diff, a new object is shown up to this many lines.
const BRIEF_LINES: usize = 40;

/// What one addon needs.
pub struct Work {
    batch: Arc<Batch>,
    index: usize,
    shared: Arc<Shared>,
    /// Cancelled when the Lease is lost. None for a single run, which holds no Lease.
    term: Option<CancellationToken>,
}

/// One thing that a job does to one object.
#[derive(serde::Serialize)]
pub(crate) struct Step {
    action: &'static str,
    object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    diff: String,
}

impl Step {
    /// With `brief`, the diff of a long new object is cut short.
    pub fn of(apply: &Apply, brief: bool) -> Self {
        let mut diff = apply.diff();
        let hidden = diff.lines().count().saturating_sub(BRIEF_LINES);
        if brief && hidden > 1 && !matches!(apply.why, ApplyReason::Differs { .. }) {
            let shown: String = diff.split_inclusive('\n').take(BRIEF_LINES).collect();
            diff = format!("{shown}+… and {hidden} more lines\n");
        }
        Self {
            action: apply.verb(),
            object: apply.target.id.to_string(),
            diff,
        }
    }

    fn without_diff(action: &'static str, object: String) -> Self {
        Self {
            action,
            object,
            diff: String::new(),
        }
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}\n{}", self.action, self.object, self.diff)
    }
}

impl Work {
    pub(crate) fn new(
        batch: Arc<Batch>,
        index: usize,
        shared: Arc<Shared>,
        term: Option<CancellationToken>,
    ) -> Self {
        Self {
            batch,
            index,
            shared,
            term,
        }
    }

    pub(crate) fn job(&self) -> &Job {
        &self.batch.jobs[self.index]
    }

    /// The name of its addon.
    pub fn addon(&self) -> &str {
        &self.job().addon.name
    }

    /// One word for programs: `install`, `update`, `repair`, `prune`, `record`, `remove` or `rollback`.
    pub fn action(&self) -> &'static str {
        match self.job().cause {
            Cause::Install => "install",
            Cause::Update { .. } | Cause::NewContent => "update",
            Cause::Drift => "repair",
            Cause::Bookkeeping if self.job().prunes().is_empty() => "record",
            Cause::Bookkeeping => "prune",
            Cause::Removal => "remove",
            Cause::FailedRelease { .. } | Cause::Rollback { .. } => "rollback",
        }
    }

    /// What it does, such as "apply 5 objects and prune ConfigMap kube-system/old".
    pub fn summary(&self) -> String {
        let job = self.job();
        if let Cause::FailedRelease { to, .. } = &job.cause {
            return format!("go back to {to}");
        }
        let count = |verb, ids: Vec<_>| match ids[..] {
            [] => None,
            [only] => Some(format!("{verb} {only}")),
            _ => Some(format!("{verb} {} objects", ids.len())),
        };
        let applies = count(
            "apply",
            job.applies.iter().map(|apply| &apply.target.id).collect(),
        );
        let prunes = count(
            "delete",
            job.prunes().iter().map(|prune| &prune.id).collect(),
        );
        match (applies, prunes) {
            (Some(applies), Some(prunes)) => format!("{applies} and {prunes}"),
            (Some(only), None) | (None, Some(only)) => only,
            (None, None) if job.cause == Cause::Removal => "forget the addon".into(),
            (None, None) => "record what is installed".into(),
        }
    }

    /// Why it is needed.
    pub fn reason(&self) -> String {
        match &self.job().cause {
            Cause::Install => "not installed".into(),
            Cause::Update { from, to } => format!("{from} is installed, and the channel has {to}"),
            Cause::NewContent => "its manifest has changed".into(),
            Cause::Drift => "the cluster differs from its manifest".into(),
            Cause::Bookkeeping if self.job().prunes().is_empty() => {
                "what is stored about it is out of date".into()
            }
            Cause::Bookkeeping => "no longer in its manifest".into(),
            Cause::Removal => "on request".into(),
            Cause::FailedRelease { reason, .. } => format!("its release has failed: {reason}"),
            Cause::Rollback { to } => format!("it is to run {to}"),
        }
    }

    /// Each object with its diff. A Secret's values are hidden, and long new objects are cut short.
    pub fn diff(&self) -> String {
        self.steps(true).iter().map(Step::to_string).collect()
    }

    /// Everything that the job does, in order. With `brief`, long new objects are cut short.
    pub(crate) fn steps(&self, brief: bool) -> Vec<Step> {
        let job = self.job();
        let mut steps = Vec::new();
        for apply in &job.applies {
            steps.push(Step::of(apply, brief));
        }
        let Some(finish) = &job.finish else {
            return steps;
        };
        for prune in &finish.prunes {
            steps.push(Step::without_diff("delete", prune.id.to_string()));
        }
        if let Some(which) = finish.mark_nodes {
            let nodes = match which {
                Nodes::ControlPlane => "control-plane nodes",
                Nodes::Workers => "worker nodes",
                Nodes::All => "all nodes",
            };
            let object = format!("{nodes} for a rolling update");
            steps.push(Step::without_diff("mark", object));
        }
        if let Edit::Set(record) = &finish.record {
            let object = format!("{} on Namespace {}", record.label(), job.addon.namespace);
            steps.push(Step::without_diff("record", object));
        }
        steps
    }

    /// Does it. Addons wait for each other's namespaces and CRDs, so execute all the work of a plan
    /// at the same time.
    ///
    /// After [`Planner::join`](crate::Planner::join), work that hangs is left running, so that it
    /// holds up no repair, and this returns `Ok`. [`start`](Self::start) tells the two apart.
    pub async fn execute(&self, client: &Client) -> Result<(), Error> {
        self.start(client).await.map(drop)
    }

    /// Like [`execute`](Self::execute), but says whether the work is done or was left running.
    pub async fn start(&self, client: &Client) -> Result<Progress, Error> {
        let running = Running::new(self);
        let writer = Writer::new(client);
        let Some(term) = self.term.clone() else {
            running.run(writer).await.map_err(Error::new)?;
            return Ok(Progress::Done);
        };

        let mut job = BackgroundWork(tokio::spawn(
            term.run_until_cancelled_owned(running.run(writer)),
        ));
        tokio::select! {
            ended = &mut job => ended.map(|()| Progress::Done),
            () = self.batch.throttle.stalled(STALL) => Ok(Progress::Running(job)),
        }
    }
}

/// How far [`Work::start`] got.
pub enum Progress {
    /// It has succeeded.
    Done,
    /// The API server is slow to answer, and the work goes on.
    Running(BackgroundWork),
}

/// Work that was left running. Await it to learn how it ends; it also goes on if this is dropped.
pub struct BackgroundWork(JoinHandle<Option<Result<(), String>>>);

impl Future for BackgroundWork {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|ended| match ended {
                Ok(Some(result)) => result.map_err(Error::new),
                Ok(None) => Err(Error::new(
                    "stopped, since the lease is no longer ours".into(),
                )),
                Err(panic) => Err(Error::new(panic.to_string())),
            })
    }
}

/// Keeps an addon out of new plans for as long as its job lives.
struct Running(Work);

impl Running {
    fn new(work: &Work) -> Self {
        work.shared.memory().running.insert(work.addon().to_owned());
        Self(Work::new(
            work.batch.clone(),
            work.index,
            work.shared.clone(),
            None,
        ))
    }

    async fn run(self, writer: Writer) -> Result<(), String> {
        let work = &self.0;
        let result = work.batch.run(work.index, &writer).await;
        work.shared
            .memory()
            .job_ended(work.job(), &result, Timestamp::now());
        result
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.shared.memory().running.remove(self.0.addon());
        self.0.shared.invalidate();
    }
}
