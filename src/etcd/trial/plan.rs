//! What to do about a trial, from what its pod has shown. Nothing here does I/O.

use std::time::Duration;

use crate::{
    etcd::pod::trial_pod::{self, Trial},
    host::FileEdit,
    model::{ClusterKey, Image},
    reconcile::{Action, Assessment, Change, Condition, Plan, Subject, Timeout},
};

/// One pass of the trial loop.
pub type TrialPlan = Plan<TrialAction, TrialCondition>;

/// What the trial pod has done so far.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// kubelet has not been given this pod.
    NotLinked,
    /// The runtime lacks the image.
    NoImage,
    Starting,
    /// It has exited, for this reason.
    Exited(String),
    Passed,
}

/// A change that the trial loop makes.
pub enum TrialAction {
    Write(Box<FileEdit>),
    Link(ClusterKey, Image),
    /// kubelet pulls too, but tells only the API server why that fails.
    Pull(Image),
    Unlink(ClusterKey),
}

/// How far the trial of an image has come.
#[derive(Debug, thiserror::Error)]
pub enum TrialCondition {
    #[error("for kubelet to run {0} once, on no data")]
    Starting(Image),
    #[error("cannot pull {0}, so etcd serves on as it is: {1}")]
    NotPulled(Image, String),
    #[error("{0} fails with these settings, so etcd serves on as it is: {1}")]
    Exited(Image, String),
}

/// `pull_failure` is the runtime's reason, if a pull of this image has failed lately.
pub fn plan(
    key: &ClusterKey,
    image: &Image,
    trial: Trial,
    progress: Progress,
    pull_failure: Option<String>,
) -> TrialPlan {
    let subject = || Subject::Trial(key.clone());
    let image = image.clone();
    let mut plan = Plan::default();
    match progress {
        Progress::NotLinked => {
            let manifest = trial_pod::static_pod(key).manifest;
            for (path, text) in [
                (trial_pod::config_path(key), trial.config),
                (manifest, trial.manifest),
            ] {
                let edit = FileEdit::undiffed(path, text, "the trial pod needs it");
                plan.act(subject(), TrialAction::Write(edit.into()));
            }
            plan.act(subject(), TrialAction::Link(key.clone(), image));
        }
        Progress::NoImage => match pull_failure {
            Some(why) => plan.note(subject(), TrialCondition::NotPulled(image, why)),
            None => plan.act(subject(), TrialAction::Pull(image)),
        },
        Progress::Starting => plan.note(subject(), TrialCondition::Starting(image)),
        Progress::Exited(why) => plan.note(subject(), TrialCondition::Exited(image, why)),
        Progress::Passed => plan.act(subject(), TrialAction::Unlink(key.clone())),
    }
    plan
}

impl Action for TrialAction {
    fn describe(&self) -> Change {
        match self {
            Self::Write(edit) => edit.describe(),
            Self::Link(_, image) => Change::new(
                "start-trial",
                format!("run {image} once, on no data"),
                "etcd is stopped only for a pod that works",
            ),
            Self::Pull(image) => Change::new("pull", format!("pull {image}"), "the node lacks it"),
            Self::Unlink(key) => Change::new(
                "unlink",
                format!("remove the link {}", trial_pod::static_pod(key).link),
                "the trial is over",
            ),
        }
    }

    fn remedy(&self) -> String {
        "check that /run and kubelet's directory are writable, and that the runtime runs".to_owned()
    }

    fn timeout(&self) -> Timeout {
        match self {
            Self::Pull(_) => Timeout::Within(Duration::from_secs(300)),
            _ => Timeout::Within(Duration::from_secs(60)),
        }
    }
}

impl Condition for TrialCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Starting(_) => Assessment::waiting("if this lasts, see kubelet's log"),
            Self::NotPulled(..) => {
                Assessment::failed("correct --etcd-image, or let the node reach that registry")
            }
            Self::Exited(..) => Assessment::failed("correct --etcd-image or extraConfig"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::sample;

    #[test]
    fn a_trial_goes_from_its_link_to_its_end_and_a_failure_keeps_its_reason() {
        let record = sample::record(1);
        let key = &record.addressing.key;
        for (progress, pull_failure, expected) in [
            (Progress::NotLinked, None, "write write start-trial"),
            (Progress::NoImage, None, "pull"),
            (Progress::NoImage, Some("not found"), "as it is: not found"),
            (Progress::Starting, Some("not found"), "once, on no data"),
            (Progress::Exited("bad key".into()), None, "is: bad key"),
            (Progress::Passed, None, "unlink"),
        ] {
            let trial = Trial::of(key, &record.pod);
            let failure = pull_failure.map(str::to_owned);
            let plan = plan(key, &record.pod.image, trial, progress, failure);
            let mut said = Vec::new();
            said.extend(
                plan.actions
                    .iter()
                    .map(|(_, it)| it.describe().action.into()),
            );
            said.extend(plan.conditions.iter().map(|(_, it)| it.to_string()));
            assert!(said.join(" ").ends_with(expected), "{said:?}");
        }
    }
}
