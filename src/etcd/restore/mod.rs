//! Restore, undo and recover: each makes a new cluster on this master, which the others then join.
//!
//! The command does the work, and the agents only keep to their fences. So a restore that is
//! interrupted goes no further until someone runs it again.
//!
//! | Stage | Modules | Job |
//! |---|---|---|
//! | Gather | `gather`, `wanted`, `journal` | Read the journal, the backup store, the disk and the clock |
//! | Decide | `plan`, `rebuild`, `describe` | Pure: what to do, whether it may, and how to say it |
//! | Run | `run` | The order of the steps, and the journal's stages |
//! | Steps | `prepare`, `fencing`, `startup`, `monitor` | Make the data, stop etcd, wait |

mod describe;
mod fencing;
mod gather;
mod journal;
mod monitor;
mod plan;
mod prepare;
mod rebuild;
mod run;
mod startup;
mod wanted;

use anyhow::Result;
pub use gather::Request;
use monitor::Monitor;
use plan::RestorePlan;
pub use run::Prepared;
pub use wanted::Wanted;

use super::{
    Inspection,
    decide::{check_no_managers, check_not_displaced, check_not_retired},
    observe::{Observation, Observer},
};
use crate::{host::HostWriter, reconcile::Change};

/// A restore that has passed every check that needs no write.
pub struct Restore {
    seen: Observation,
    plan: RestorePlan,
}

impl Inspection {
    /// A line for each member: what it holds, and at which revision.
    pub fn member_summaries(&self) -> Vec<String> {
        describe::members(&self.seen.view)
    }
}

impl Restore {
    /// Works out what `request` would do, or why it must not. It writes nothing.
    pub async fn plan(
        observer: &Observer,
        inspection: Inspection,
        request: Request,
    ) -> Result<Self> {
        let seen = inspection.seen;
        check_not_displaced(&seen.view).map_err(anyhow::Error::msg)?;
        check_not_retired(&seen.view).map_err(anyhow::Error::msg)?;
        check_no_managers(&seen.view).map_err(anyhow::Error::msg)?;
        seen.peer_client.check_own_agent(seen.view.me()).await?;
        let plan = gather::plan_restore(observer.host(), &seen, request).await?;
        Ok(Self { seen, plan })
    }

    /// What it would do, in words.
    pub fn changes(&self) -> Vec<Change> {
        describe::changes(&self.seen.view, &self.seen.layout, &self.plan)
    }

    /// Whether it goes on with what an interrupted restore had chosen.
    pub fn is_resumed(&self) -> bool {
        self.plan.is_resumed
    }

    /// Does all that stops nothing.
    pub async fn prepare(self, observer: Observer, writer: HostWriter) -> Result<Prepared> {
        Prepared::new(self.plan, Monitor::new(observer, self.seen), writer).await
    }
}
