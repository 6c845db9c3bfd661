//! The actions of a plan: one job for each addon that needs work.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::Value;

use crate::compare::{self, Prediction};
use crate::format::entry::Nodes;
use crate::object::{ObjectId, Resource};
use crate::observe::live::FullObject;
use crate::observe::targets::Target;
use crate::state::history::{History, Rollback};
use crate::state::ledger::Storage;
use crate::state::{AddonId, Inventory, Record, archive};

/// The work on one addon. In order: write `intent`, run `applies`, and only if all of that went
/// well, `finish`.
#[derive(Debug)]
pub(crate) struct Job {
    pub addon: AddonId,
    /// The manifest's location, for messages.
    pub source: String,
    pub content_hash: String,
    pub cause: Cause,
    /// The manifest is known to be whole, so an object may be recreated from it.
    pub may_delete: bool,
    /// It is a rollback, which recreates nothing that may lead to data.
    pub spares_data: bool,
    /// Names the new objects before they exist, so that a crash leaves none unaccounted for.
    pub intent: Option<Inventory>,
    pub applies: Vec<Apply>,
    /// Missing while part of the manifest cannot be applied yet.
    pub finish: Option<Finish>,
    pub storage: Storage,
    pub history: HistoryChange,
    /// The paths of webhook configurations on which a killed run has left an exemption.
    pub exempted: Vec<String>,
}

/// What a job does to its addon's history.
#[derive(Debug, Default)]
pub(crate) struct HistoryChange {
    /// Stored with the intent.
    pub before: Option<History>,
    pub rollback: Option<Rollback>,
    /// The history and the objects to store once the newest release has been applied in full.
    pub after: Option<(History, archive::Objects)>,
}

impl HistoryChange {
    pub fn is_empty(&self) -> bool {
        self.before.is_none() && self.rollback.is_none() && self.after.is_none()
    }
}

/// Why an addon has a job.
#[derive(Debug, PartialEq)]
pub(crate) enum Cause {
    Install,
    Update {
        from: String,
        to: String,
    },
    /// The manifest has changed, but its entry in the channel has not.
    NewContent,
    /// An object was edited or deleted in the cluster.
    Drift,
    /// The objects are right, but the inventory does not say so yet.
    Bookkeeping,
    Removal,
    /// The newest release has failed for this reason, and the job only decides to leave it.
    FailedRelease {
        reason: String,
        to: String,
    },
    /// An earlier release is applied again.
    Rollback {
        to: String,
    },
}

/// What follows once every object is applied.
#[derive(Debug)]
pub(crate) struct Finish {
    pub prunes: Vec<Prune>,
    pub mark_nodes: Option<Nodes>,
    /// The executor adds the stamps of what it applies.
    pub inventory: Edit<Inventory>,
    pub record: Edit<Record>,
}

/// A change to a stored value.
#[derive(Debug, PartialEq)]
pub(crate) enum Edit<T> {
    Keep,
    Set(T),
    Remove,
}

impl<T> Edit<T> {
    /// The same edit, with the value to set converted.
    pub fn map<U>(&self, convert: impl FnOnce(&T) -> U) -> Edit<U> {
        match self {
            Self::Keep => Edit::Keep,
            Self::Set(value) => Edit::Set(convert(value)),
            Self::Remove => Edit::Remove,
        }
    }
}

/// One object to apply.
#[derive(Debug)]
pub(crate) struct Apply {
    pub target: Target,
    pub resource: Arc<Resource>,
    pub why: ApplyReason,
}

/// Why an object is applied.
#[derive(Debug)]
pub(crate) enum ApplyReason {
    Missing,
    Differs {
        live: Arc<FullObject>,
        prediction: Box<Prediction>,
        /// Take over the fields of client-side kubectl first.
        adopt: bool,
    },
    /// The live object was not read. Applying does no harm, so it goes ahead.
    Unread,
}

/// An object to delete, but only if it still has this UID.
#[derive(Debug)]
pub(crate) struct Prune {
    pub id: ObjectId,
    pub resource: Arc<Resource>,
    pub uid: String,
}

impl Finish {
    /// Changes nothing.
    pub fn empty() -> Self {
        Self {
            prunes: Vec::new(),
            mark_nodes: None,
            inventory: Edit::Keep,
            record: Edit::Keep,
        }
    }
}

impl Job {
    /// One that applies nothing.
    pub fn without_manifest(
        addon: &AddonId,
        cause: Cause,
        finish: Finish,
        storage: Storage,
    ) -> Self {
        Self {
            addon: addon.clone(),
            source: String::new(),
            content_hash: String::new(),
            cause,
            may_delete: false,
            spares_data: true,
            intent: None,
            applies: Vec::new(),
            finish: Some(finish),
            storage,
            history: HistoryChange::default(),
            exempted: Vec::new(),
        }
    }

    pub fn only_notes_outcome(&self) -> bool {
        let keeps_inventory = self
            .finish
            .as_ref()
            .is_some_and(|finish| finish.inventory == Edit::Keep);
        self.cause == Cause::Bookkeeping && keeps_inventory && self.history.after.is_none()
    }

    pub fn prunes(&self) -> &[Prune] {
        self.finish.as_ref().map_or(&[], |finish| &finish.prunes)
    }

    /// Equal for two jobs that try the same thing.
    pub fn signature(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.content_hash, self.finish.is_some()).hash(&mut hasher);
        for apply in &self.applies {
            apply.target.id.hash(&mut hasher);
        }
        for prune in self.prunes() {
            prune.id.hash(&mut hasher);
        }
        hasher.finish()
    }
}

impl Apply {
    /// What the apply does, for people.
    pub fn verb(&self) -> &'static str {
        match &self.why {
            ApplyReason::Missing => "create",
            ApplyReason::Differs { adopt: true, .. } => "adopt",
            ApplyReason::Differs { prediction, .. } if prediction.before == prediction.after => {
                "claim"
            }
            ApplyReason::Differs { .. } if self.target.object.recreate => "update or recreate",
            ApplyReason::Differs { .. } => "update",
            ApplyReason::Unread => "apply",
        }
    }

    /// The predicted change, with a Secret's values hidden.
    pub fn diff(&self) -> String {
        let kind = &self.target.id.kind;
        match &self.why {
            ApplyReason::Differs { prediction, .. } => {
                compare::render(kind, &prediction.before, &prediction.after)
            }
            ApplyReason::Missing | ApplyReason::Unread => {
                compare::render(kind, &Value::Null, &self.target.object.value())
            }
        }
    }
}
