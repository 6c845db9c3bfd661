//! The loop that tries a new image or new keys before a running member is stopped for them.
//!
//! It is apart from the controller, so that a slow pull holds up no repair.

mod plan;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use plan::{Progress, TrialAction, TrialCondition, TrialPlan};
use tokio::{sync::watch, time::Instant};

use super::{
    observe::ObservationReceiver,
    pod::trial_pod::{self, Trial},
    state::Pod,
};
use crate::{
    cri::{Runtime, RuntimeWriter},
    host::{Host, HostWriter, blocking},
    model::{ClusterKey, Image},
    reconcile::{Executor, Outcome, Planner, Subject, changed},
    static_pod::{PodLog, SCRATCH_NAMESPACE},
};

/// How long the reason of a failed pull stands before the next try.
const PULL_PAUSE: Duration = Duration::from_secs(60);

/// The reading side of one cluster's trial loop.
pub struct TrialPlanner {
    key: ClusterKey,
    host: Host,
    observations: ObservationReceiver,
    /// To the controller.
    tried_pods: watch::Sender<BTreeMap<ClusterKey, Pod>>,
    last_failed_pull: Option<(Image, String, Instant)>,
}

impl TrialPlanner {
    pub fn new(
        key: ClusterKey,
        host: Host,
        observations: ObservationReceiver,
        tried_pods: watch::Sender<BTreeMap<ClusterKey, Pod>>,
    ) -> Self {
        Self {
            key,
            host,
            observations,
            tried_pods,
            last_failed_pull: None,
        }
    }

    /// The pod that the controller waits for a trial of.
    fn wanted(&mut self) -> Option<Pod> {
        let seen = self.observations.borrow_and_update().clone()?;
        let pod = seen.view.pod_to_try()?;
        match self.tried_pods.borrow().get(&self.key) {
            Some(tried) if !tried.needs_trial_of(&pod) => None,
            _ => Some(pod),
        }
    }

    async fn clear_away(&self) -> Result<TrialPlan> {
        let host = self.host.clone();
        let link = trial_pod::static_pod(&self.key).link;
        let mut plan = TrialPlan::default();
        if blocking(move || host.entry(&link)).await?.is_some() {
            let subject = Subject::Trial(self.key.clone());
            plan.act(subject, TrialAction::Unlink(self.key.clone()));
        }
        Ok(plan)
    }

    async fn observe(&self, trial: &Trial, image: &Image) -> Result<Progress> {
        let host = self.host.clone();
        let key = self.key.clone();
        let name = trial.name.clone();
        let manifest = trial.manifest.clone();
        let read = move || {
            let pod = trial_pod::static_pod(&key);
            let is_linked = host.read_text(&pod.link)? == Some(manifest);
            let linked_at = pod.stamp.and_then(|stamp| host.modified(&stamp));
            let log = PodLog::read(&host, SCRATCH_NAMESPACE, &name, trial_pod::CONTAINER);
            Ok((is_linked, log.filter(|log| Some(log.written) >= linked_at)))
        };
        let (is_linked, log) = blocking(read).await?;
        if !is_linked {
            return Ok(Progress::NotLinked);
        }
        if log
            .as_ref()
            .is_some_and(|log| log.contains(trial_pod::SIGN_OF_LIFE))
        {
            return Ok(Progress::Passed);
        }
        if let Some(line) = log.as_ref().and_then(PodLog::fatal_line) {
            return Ok(Progress::Exited(line));
        }
        // The runtime only adds reasons, so a trial can pass without it.
        let last_line = log.and_then(|log| log.last_line());
        let asked = ask_runtime(&self.host, &trial.name, image, last_line).await;
        Ok(asked.unwrap_or(Progress::Starting))
    }

    fn pull_failure(&self, image: &Image) -> Option<String> {
        let (failed, why, at) = self.last_failed_pull.as_ref()?;
        (failed == image && at.elapsed() < PULL_PAUSE).then(|| why.clone())
    }
}

async fn ask_runtime(
    host: &Host,
    name: &str,
    image: &Image,
    last_line: Option<String>,
) -> Result<Progress> {
    let runtime = Runtime::find(host).await?;
    if !runtime.has_image(image).await? {
        return Ok(Progress::NoImage);
    }
    let pod = runtime.static_pods(trial_pod::LABEL, name).await?.pop();
    let containers = pod.map(|pod| pod.containers).unwrap_or_default();
    let Some(exited) = containers.iter().rfind(|container| container.has_exited) else {
        return Ok(Progress::Starting);
    };
    let exit = runtime.exit_of(exited).await?;
    // The first container only says its version.
    if exit.code == 0 {
        return Ok(Progress::Starting);
    }
    Ok(Progress::Exited(match last_line {
        Some(line) => line,
        None if !exit.message.is_empty() => format!("{:.400}", exit.message),
        None => format!("it exited with {}", exit.code),
    }))
}

impl Planner for TrialPlanner {
    type Action = TrialAction;
    type Condition = TrialCondition;

    const RETRY: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<TrialPlan> {
        let Some(pod) = self.wanted() else {
            return self.clear_away().await;
        };
        let trial = Trial::of(&self.key, &pod);
        let progress = self.observe(&trial, &pod.image).await?;
        if progress == Progress::Passed {
            self.tried_pods.send_modify(|tried| {
                tried.insert(self.key.clone(), pod.clone());
            });
        }
        let failure = self.pull_failure(&pod.image);
        Ok(plan::plan(&self.key, &pod.image, trial, progress, failure))
    }

    fn executed(&mut self, action: &TrialAction, result: &Result<Outcome>) {
        if let TrialAction::Pull(image) = action
            && let Ok(Outcome::Warning(why)) = result
        {
            self.last_failed_pull = Some((image.clone(), why.clone(), Instant::now()));
        }
    }

    async fn triggered(&mut self) {
        changed(&mut self.observations).await;
    }
}

/// The writing side of the trial loop.
pub struct TrialExecutor(pub HostWriter);

impl Executor<TrialAction> for TrialExecutor {
    async fn execute(&self, action: &TrialAction) -> Result<Outcome> {
        let writer = &self.0;
        match action {
            TrialAction::Write(edit) => return writer.execute(&**edit).await,
            TrialAction::Link(key, _) => {
                let pod = trial_pod::static_pod(key);
                writer.blocking(move |writer| pod.link(writer)).await?;
            }
            TrialAction::Pull(image) => {
                if let Err(error) = RuntimeWriter::find(writer).await?.pull(image).await {
                    return Ok(Outcome::Warning(error.to_string()));
                }
            }
            TrialAction::Unlink(key) => trial_pod::static_pod(key).remove(writer).await?,
        }
        Ok(Outcome::Done)
    }
}
