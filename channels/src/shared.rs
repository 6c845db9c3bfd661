//! What a planner shares with its work, its watches and its membership.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::object::ObjectId;
use crate::plan::memory::Memory;

/// What has happened in the cluster since it was last read.
#[derive(Default)]
pub(crate) struct Changes {
    /// All of it must be read again.
    pub is_invalid: bool,
    pub touched: HashSet<ObjectId>,
}

/// The state that outlives a pass.
#[derive(Default)]
pub(crate) struct Shared {
    memory: Mutex<Memory>,
    /// Notified when there is a reason to plan again.
    pub trigger: Arc<Notify>,
    /// Notified when there is a lesser reason: see `touch`.
    pub touched: Notify,
    changes: Mutex<Changes>,
}

impl Shared {
    /// Asks for a plan from a fresh look at everything.
    pub fn invalidate(&self) {
        self.changes().is_invalid = true;
        self.trigger.notify_one();
    }

    /// Asks for a plan in which one object is read again: its status has changed, or a field of someone else's.
    pub fn touch(&self, id: ObjectId) {
        self.changes().touched.insert(id);
        self.touched.notify_one();
    }

    pub fn take_changes(&self) -> Changes {
        std::mem::take(&mut self.changes())
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the memory. Do not hold it across an await.
    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
