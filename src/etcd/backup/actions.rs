//! What the backup loop does, and the executor that does it.

use anyhow::Result;

use super::{
    BackupJob, Verifier,
    archive::{BackupName, BackupStore, BackupStoreWriter, Choice},
};
use crate::{
    host::HostWriter,
    reconcile::{Action, Change, Executor, Outcome, Timeout},
};

pub struct BackupAction {
    pub(super) operation: Operation,
    pub(super) backup_store: BackupStore,
    /// The newest backup when this was planned.
    pub(super) newest: Option<BackupName>,
}

pub(super) enum Operation {
    Create(BackupJob),
    Verify(Box<Verifier>, BackupName),
    Delete(Vec<BackupName>),
}

impl Action for BackupAction {
    fn describe(&self) -> Change {
        match &self.operation {
            Operation::Create(_) => Change::new(
                "backup",
                format!("take a backup to {}", self.backup_store),
                self.newest.map_or("there is none".to_owned(), |name| {
                    format!("the newest is {name}")
                }),
            ),
            Operation::Verify(_, name) => Change::new(
                "verify-backup",
                format!("restore {name} into scratch space"),
                "no recent backup of this size is verified",
            ),
            Operation::Delete(names) => Change::new(
                "delete-backups",
                format!("delete {} old backups", names.len()),
                "retention no longer keeps them",
            )
            .with_diff(names.iter().map(|name| format!("-{name}\n")).collect()),
        }
    }

    fn remedy(&self) -> String {
        let (backup_store, key) = (&self.backup_store, &self.backup_store.key);
        match &self.operation {
            Operation::Create(_) => format!(
                "check that {backup_store} answers, has room and may be written; to try at once: kubeboot backup create {key}"
            ),
            Operation::Verify(_, name) => format!(
                "the next backup is tried in its place; to try this one again: kubeboot backup verify {key} {name}"
            ),
            Operation::Delete(_) => {
                format!(
                    "let this node delete from {backup_store}, or delete them by hand; it tries again after the next backup"
                )
            }
        }
    }

    /// A large backup takes long. Each of its steps has a deadline of its own.
    fn timeout(&self) -> Timeout {
        Timeout::Unlimited
    }
}

pub struct BackupExecutor {
    pub host: HostWriter,
    pub writer: BackupStoreWriter,
}

impl Executor<BackupAction> for BackupExecutor {
    /// Upkeep that fails must not hold up the next backup, so it ends in a warning.
    async fn execute(&self, action: &BackupAction) -> Result<Outcome> {
        let upkeep = match &action.operation {
            Operation::Create(job) => return job.run(&self.writer).await.map(|_| Outcome::Done),
            Operation::Verify(verifier, name) => {
                self.verify(verifier, &action.backup_store, *name).await
            }
            Operation::Delete(names) => self.writer.expire(names).await,
        };
        Ok(match upkeep {
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Warning(format!("{error:#}")),
        })
    }
}

impl BackupExecutor {
    async fn verify(
        &self,
        verifier: &Verifier,
        backup_store: &BackupStore,
        name: BackupName,
    ) -> Result<()> {
        let backup = backup_store
            .find(&backup_store.catalog().await?, Choice::Named(name))
            .await?;
        verifier
            .run(&self.host, &self.writer, &backup)
            .await
            .map(drop)
    }
}
