//! For a loop that only looks, or one that never has anything to say.

use anyhow::Result;

use super::{Action, Assessment, Change, Condition, Executor, Outcome};

/// The action of a loop that changes nothing. Its executor is `()`.
pub enum NoAction {}

impl Action for NoAction {
    fn describe(&self) -> Change {
        match *self {}
    }

    fn remedy(&self) -> String {
        match *self {}
    }
}

impl Executor<NoAction> for () {
    async fn execute(&self, action: &NoAction) -> Result<Outcome> {
        match *action {}
    }
}

/// The condition of a loop that never waits, and never blocks.
#[derive(Debug, thiserror::Error)]
pub enum NoCondition {}

impl Condition for NoCondition {
    fn assess(&self) -> Assessment {
        match *self {}
    }
}
