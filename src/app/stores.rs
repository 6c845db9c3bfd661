//! The backup store and the state store.

use std::sync::Arc;

use kubeboot_store::Backend;

use super::{Identity, wiring::Wiring};
pub use crate::etcd::backup::archive::BackupBackend;
use crate::{
    config::Settings,
    etcd::backup::archive::{BackupStore, Scope},
    host::Host,
    model::{ClusterKey, S3Url, StoreUrl},
};

/// Where every cluster's backups go. `None` if the settings name no store.
pub fn backup_backend(
    settings: &Settings,
    host: &Host,
    identity: &Identity,
) -> Option<BackupBackend> {
    match settings.backups.store.clone()? {
        StoreUrl::Directory(path) => Some(BackupBackend::Directory(host.clone(), path)),
        StoreUrl::S3(url) => open_bucket(identity, url).map(BackupBackend::Bucket),
    }
}

/// `None` only in a build without the bucket's service, which refuses such settings at its start.
fn open_bucket(identity: &Identity, url: S3Url) -> Option<Arc<dyn Backend>> {
    identity.stores.open(url.into()).ok()
}

impl Wiring {
    /// One cluster's part of the backup store.
    pub fn backup_store(&self, key: &ClusterKey) -> Option<BackupStore> {
        let scope = Scope::Own {
            name: self.cluster.to_string(),
            lineage: None,
        };
        let backend = self.backup_backend.clone()?;
        Some(BackupStore::new(backend, key.clone(), scope))
    }

    /// Where the masters share their CA.
    pub fn state_store(&self) -> Option<Arc<dyn Backend>> {
        let url = self.settings.certificates.state_store.clone()?;
        open_bucket(&self.identity, url)
    }
}
