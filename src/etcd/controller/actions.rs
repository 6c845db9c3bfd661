//! What the controller of one etcd cluster does.

use std::time::Duration;

use crate::{
    etcd::{
        backup::BackupJob,
        client::Endpoint,
        decide::{MembershipChange, RecordUpdate, Step},
        disk::{Layout, manager_state},
        pod::PodStep,
        state::{Departures, Record, RetirementStage},
    },
    host::FileEdit,
    reconcile::{Action, Change, Timeout, diff},
};

/// A step, with all that its executor needs.
#[derive(Clone)]
pub enum EtcdAction {
    Pod(Layout, PodStep),
    Record(RecordAction),
    /// Adds to what the volume knows of members that leave.
    Departures {
        layout: Layout,
        old: Departures,
        new: Departures,
    },
    /// Its failure holds nothing up: a store that is down must not stop a repair.
    Backup {
        job: BackupJob,
        before: Step,
    },
    /// Asks etcd, at `endpoint`, for a change to the cluster of `record`.
    Membership {
        change: MembershipChange,
        endpoint: Endpoint,
        record: Box<Record>,
    },
}

/// A change of our record, with its preconditions.
#[derive(Clone)]
pub struct RecordAction {
    pub layout: Layout,
    /// What the record must still be.
    pub old: Option<Box<Record>>,
    pub update: RecordUpdate,
    pub move_data_aside: bool,
    /// Whether etcd must still be stopped.
    pub provided_stopped: bool,
}

impl RecordAction {
    fn describe(&self) -> Change {
        let mut summary = self.update.summary.clone();
        if self.move_data_aside {
            summary += &format!(", after moving {} aside", self.layout.data());
        }
        let change = Change::new("record", summary, &self.update.reason);
        let old = self.old.as_deref().map(shown).unwrap_or_default();
        let diff = diff(&old, &shown(&self.update.record));
        if diff.is_empty() {
            change
        } else {
            change.with_diff(diff)
        }
    }
}

fn shown(record: &Record) -> String {
    record
        .to_yaml()
        .unwrap_or_else(|error| format!("{error:#}\n"))
}

fn describe_departures(old: &Departures, new: &Departures) -> Change {
    let mut news = Vec::new();
    for retirement in &new.retirements {
        let stage = match retirement.stage {
            RetirementStage::Begun => "is to be retired",
            RetirementStage::CalledOff => "stays, as the last voter",
            RetirementStage::Removed => "is retired",
            RetirementStage::Unlisted => "is retired, and in no member list",
        };
        if !old.retirements.contains(retirement) {
            news.push(format!("{} {stage}", retirement.member));
        }
    }
    for member in new.removals.keys() {
        if !old.removals.contains_key(member) {
            news.push(format!("{member} has been removed"));
        }
    }
    for member in old.removals.keys() {
        if !new.removals.contains_key(member) {
            news.push(format!("{member} is listed again"));
        }
    }
    let summary = format!("note that {}", news.join("; "));
    Change::new("note", summary, "etcd or another agent says so")
}

fn describe_pod_step(layout: &Layout, step: &PodStep) -> Change {
    let unlink = |reason| {
        Change::new(
            "unlink",
            format!("remove the link {}", layout.link()),
            reason,
        )
    };
    match step {
        PodStep::Write(edit) => edit.describe(),
        // A secret's content is never shown, so it need not exist yet.
        PodStep::Issue { path, reason, .. } => {
            FileEdit::secret(path.clone(), String::new(), reason).describe()
        }
        PodStep::CreateDataDirectory => Change::new(
            "mkdir",
            format!("create {}", layout.data()),
            "etcd keeps its data there",
        ),
        PodStep::CorrectManagerState => Change::new(
            "write",
            format!("correct {}", manager_state::path(layout)),
            "the volume must stay fit to hand back to etcd-manager",
        ),
        PodStep::Link { reason, .. } => Change::new(
            "link",
            format!("link {} to {}", layout.link(), layout.manifest()),
            *reason,
        ),
        PodStep::Hold { .. } => unlink("this member must not start now"),
        PodStep::Unlink { reason } => unlink(reason),
        PodStep::Pause { reason } => Change::new("pause", "stop etcd, and keep its pod", *reason),
        PodStep::Restart(restart) => Change {
            action: "restart",
            summary: format!("stop etcd, write {} and start it again", layout.manifest()),
            ..restart.manifest.describe()
        },
    }
}

impl Action for EtcdAction {
    fn describe(&self) -> Change {
        match self {
            Self::Pod(layout, step) => describe_pod_step(layout, step),
            Self::Record(action) => action.describe(),
            Self::Departures { old, new, .. } => describe_departures(old, new),
            Self::Backup { before, .. } => {
                let next = before.summary();
                let reason = format!("it is about to {next}, since {}", before.reason());
                Change::new("backup", "take a backup", reason).then(next)
            }
            Self::Membership { change, .. } => {
                Change::new(change.action(), change.summary(), change.reason())
            }
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Pod(_, PodStep::Pause { .. } | PodStep::Restart(_)) => {
                "check that kubelet and the container runtime run, and see their logs".to_owned()
            }
            Self::Pod(layout, _)
            | Self::Record(RecordAction { layout, .. })
            | Self::Departures { layout, .. } => {
                format!(
                    "check that {} and the root disk are writable and have room",
                    layout.mount.path
                )
            }
            Self::Backup { .. } => "check the backup store".to_owned(),
            Self::Membership { .. } => {
                "etcd refuses changes while a member is down; see which: kubeboot etcd members"
                    .to_owned()
            }
        }
    }

    fn timeout(&self) -> Timeout {
        match self {
            // Stopping halfway would leave etcd down.
            Self::Pod(_, PodStep::Restart(_)) => Timeout::ToTheEnd,
            Self::Backup { .. } => Timeout::Unlimited,
            Self::Membership { .. } => Timeout::Within(Duration::from_secs(15)),
            Self::Pod(..) | Self::Record(_) | Self::Departures { .. } => {
                Timeout::Within(Duration::from_secs(60))
            }
        }
    }
}
