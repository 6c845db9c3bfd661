//! Restore, undo and recover: each makes a new cluster on this master, which the others then join.
//!
//! The command does the work, and the agents only keep to their fences. So a restore that is
//! interrupted goes no further until someone runs it again.

mod describe;
mod journal;
mod plan;
mod run;

use anyhow::Result;
pub use plan::Request;
use plan::RestorePlan;

use super::{
    Inspection,
    backup::{archive::BackupStore, lineage},
    decide::check_not_displaced,
    observe::Observer,
};
use crate::{host::HostWriter, reconcile::Change};

/// A restore that has passed every check that needs no write.
pub struct Restore {
    inspection: Inspection,
    plan: RestorePlan,
}

impl Inspection {
    /// What each member holds, and at which revision.
    pub fn member_summaries(&self) -> Vec<String> {
        describe::members(&self.0.view)
    }

    /// `shelf`, less the backups of any other cluster that has this one's name.
    pub fn narrow_store(&self, backup_store: &BackupStore) -> BackupStore {
        backup_store.with_lineage(lineage(&self.0.view))
    }
}

impl Restore {
    pub async fn plan(
        observer: &Observer,
        inspection: Inspection,
        request: Request,
    ) -> Result<Self> {
        check_not_displaced(&inspection.0.view).map_err(anyhow::Error::msg)?;
        inspection
            .0
            .peer_client
            .check_own_agent(inspection.0.view.me())
            .await?;
        Ok(Self {
            plan: plan::plan_restore(observer.host(), &inspection.0, request).await?,
            inspection,
        })
    }

    pub fn changes(&self) -> Vec<Change> {
        describe::changes(
            &self.inspection.0.view,
            &self.inspection.0.layout,
            &self.plan,
        )
    }

    /// Returns when the cluster serves again. Progress is logged.
    pub async fn run(self, observer: Observer, writer: HostWriter) -> Result<()> {
        run::Run {
            observer,
            writer,
            seen: self.inspection.0,
            journal: self.plan.journal,
        }
        .execute(self.plan.action)
        .await
    }
}
