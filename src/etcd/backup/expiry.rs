//! What retention deletes, once the stream and the store's locks have had their say.

use anyhow::Result;
use kubeboot_store::Lock;

use super::{
    archive::{BackupName, BackupStore, Catalog, expired, stream::PieceName},
    plan::Policy,
};

/// What can be deleted now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expired {
    pub backups: Vec<BackupName>,
    pub pieces: Vec<PieceName>,
    /// What keeps the oldest of the rest.
    pub lock: Option<Lock>,
}

impl Expired {
    pub async fn find(store: &BackupStore, catalog: &Catalog, policy: &Policy) -> Result<Self> {
        let Some((newest, _)) = catalog.newest() else {
            return Ok(Self::default());
        };
        let mut backups = expired(catalog, policy.retention, policy.hourly_retention);
        let mut pieces = Vec::new();
        if catalog.bases().next().is_some() {
            let history = store.history(catalog).await?;
            let needed;
            (pieces, needed) = history.expired(newest.time, policy.change_retention);
            backups.retain(|name| !needed.contains(name));
        }
        let backups = store.deletable_backups(backups).await?;
        let pieces = store.deletable_pieces(pieces).await?;
        Ok(Self {
            backups: backups.free,
            pieces: pieces.free,
            lock: backups.lock.or(pieces.lock),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.backups.is_empty() && self.pieces.is_empty()
    }
}
