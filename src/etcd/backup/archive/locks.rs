//! Which of the objects that retention would delete are under Object Lock.
//!
//! S3 accepts the deletion of a locked object, and hides it behind a delete marker. The backup would
//! then be kept, and paid for, but no longer be listed.

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kubeboot_store::Lock;

use super::{BackupName, BackupStore, META, READS, stream::PieceName};

/// A longer backlog is worked off over several backups, so that no look takes long.
const MAX_CHECKS: usize = 5000;

/// The part of a list that no lock holds.
pub struct Deletable<T> {
    pub free: Vec<T>,
    /// What holds the first of the others.
    pub lock: Option<Lock>,
}

impl BackupStore {
    /// `names` are oldest first. The meta file is written last, so its lock ends last.
    pub async fn deletable_backups(&self, names: Vec<BackupName>) -> Result<Deletable<BackupName>> {
        self.deletable(names, |name| format!("{name}/{META}")).await
    }

    /// `names` are oldest first.
    pub async fn deletable_pieces(&self, names: Vec<PieceName>) -> Result<Deletable<PieceName>> {
        self.deletable(names, PieceName::path).await
    }

    async fn deletable<T>(
        &self,
        mut items: Vec<T>,
        path: fn(&T) -> String,
    ) -> Result<Deletable<T>> {
        items.truncate(MAX_CHECKS);
        let paths = Vec::from_iter(items.iter().map(|item| self.full(&path(item))));
        let ask = |path: String| async move { self.objects.lock(&path).await };
        let mut answers = stream::iter(paths).map(ask).buffered(READS);
        let mut deletable = Deletable {
            free: Vec::new(),
            lock: None,
        };
        for item in items {
            match answers.next().await.transpose()?.flatten() {
                Some(Lock::LegalHold) => deletable.lock = Some(Lock::LegalHold),
                // What is younger is locked for longer.
                Some(Lock::Until(end)) if end > Timestamp::now() => {
                    deletable.lock = Some(Lock::Until(end));
                    break;
                }
                Some(Lock::Until(_)) | None => deletable.free.push(item),
            }
        }
        Ok(deletable)
    }
}
