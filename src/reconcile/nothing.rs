//! For a loop that only looks.

use anyhow::Result;

use super::{Action, Change, Executor, Outcome};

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
