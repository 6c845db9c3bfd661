//! What the backup loop does, and the executor that does it.

use anyhow::Result;
use tracing::info;

use super::{
    BackupJob, Demand, Verifier,
    archive::{BackupName, BackupStore, BackupStoreWriter, Choice},
    expiry::Expired,
    plan::BackupTask,
};
use crate::{
    host::HostWriter,
    reconcile::{Action, Change, Executor, Outcome, Timeout},
};

/// One operation on one cluster's backups.
pub struct BackupAction {
    pub(super) operation: Operation,
    pub(super) backup_store: BackupStore,
    /// The newest backup when this was planned.
    pub(super) newest: Option<BackupName>,
}

/// A [`BackupTask`], with what it takes to run it.
pub(super) enum Operation {
    Create(BackupJob, Option<Demand>),
    Verify(Box<Verifier>, BackupName),
    Delete(Expired),
}

impl BackupAction {
    /// The task that this was made from.
    pub(super) fn task(&self) -> BackupTask {
        match &self.operation {
            Operation::Create(_, demand) => BackupTask::Create(demand.clone()),
            Operation::Verify(_, name) => BackupTask::Verify(*name),
            Operation::Delete(expired) => BackupTask::Delete(expired.clone()),
        }
    }
}

impl Action for BackupAction {
    fn describe(&self) -> Change {
        match &self.operation {
            Operation::Create(_, demand) => {
                let summary = format!("take a backup to {}", self.backup_store);
                let reason = match (self.newest, demand) {
                    (None, _) => "there is none".to_owned(),
                    (Some(_), Some(demand)) => demand.to_string(),
                    (Some(name), None) => format!("the newest is {name}"),
                };
                Change::new("backup", summary, reason)
            }
            Operation::Verify(_, name) => Change::new(
                "verify-backup",
                format!("restore {name} into scratch space"),
                "no recent backup of this size is verified",
            ),
            Operation::Delete(Expired {
                backups, pieces, ..
            }) => {
                let mut summary = format!("delete {} old backups", backups.len());
                if !pieces.is_empty() {
                    summary += &format!(" and {} pieces of the stream of changes", pieces.len());
                }
                Change::new("delete-backups", summary, "retention no longer keeps them")
                    .with_diff(backups.iter().map(|name| format!("-{name}\n")).collect())
            }
        }
    }

    fn remedy(&self) -> String {
        let backup_store = &self.backup_store;
        let key = &backup_store.key;
        match &self.operation {
            Operation::Create(..) => format!(
                "check that {backup_store} answers, has room and may be written; to try at once: \
                 kubeboot backup create {key}"
            ),
            Operation::Verify(_, name) => format!(
                "the next backup is tried in its place; to try this one again: kubeboot backup \
                 verify {key} {name}"
            ),
            Operation::Delete(_) => {
                format!(
                    "let this node delete from {backup_store}, or delete them by hand; it tries \
                     again after the next backup"
                )
            }
        }
    }

    /// A large backup takes long. Each of its steps has a deadline of its own.
    fn timeout(&self) -> Timeout {
        Timeout::Unlimited
    }
}

/// Takes, verifies and deletes backups.
pub struct BackupExecutor {
    /// For the scratch space in which a backup is verified.
    pub host: HostWriter,
    pub writer: BackupStoreWriter,
}

impl Executor<BackupAction> for BackupExecutor {
    /// Upkeep that fails must not hold up the next backup, so it ends in a warning.
    async fn execute(&self, action: &BackupAction) -> Result<Outcome> {
        let upkeep = match &action.operation {
            Operation::Create(job, _) => {
                job.run(&self.writer).await?;
                return Ok(Outcome::Done);
            }
            Operation::Verify(verifier, name) => {
                self.verify(verifier, &action.backup_store, *name).await
            }
            Operation::Delete(expired) => self.delete(expired).await,
        };
        Ok(match upkeep {
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Warning(format!("{error:#}")),
        })
    }
}

impl BackupExecutor {
    async fn delete(&self, expired: &Expired) -> Result<()> {
        self.writer.delete_pieces(&expired.pieces).await?;
        self.writer.expire(&expired.backups).await
    }

    async fn verify(
        &self,
        verifier: &Verifier,
        backup_store: &BackupStore,
        name: BackupName,
    ) -> Result<()> {
        let catalog = backup_store.catalog().await?;
        let backup = backup_store.find(&catalog, Choice::Named(name)).await?;
        backup_store.check_can_open(&catalog, &backup).await?;
        let verification = verifier.run(&self.host, &self.writer, &backup).await?;
        if let Some(replayed) = verification.replayed {
            info!("backup/{}: {replayed}", backup_store.key);
        }
        Ok(())
    }
}
