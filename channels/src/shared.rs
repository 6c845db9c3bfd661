//! What a planner shares with its work, its watches and its membership.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::plan::memory::Memory;

/// The state that outlives a pass.
#[derive(Default)]
pub(crate) struct Shared {
    memory: Mutex<Memory>,
    /// Notified when there is a reason to plan again.
    pub trigger: Arc<Notify>,
}

impl Shared {
    /// Locks the memory. Do not hold it across an await.
    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
