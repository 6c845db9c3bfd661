//! The backup store and the state store.

use super::{Identity, wiring::Wiring};
use crate::{
    cloud::Store,
    config::Settings,
    etcd::backup::archive::{BackupStore, Place, Scope},
    host::Host,
    model::{ClusterKey, StoreUrl},
};

/// Where every cluster's backups go. `None` if the settings name no store.
pub fn backup_backend(settings: &Settings, host: &Host, identity: &Identity) -> Option<Place> {
    match settings.backups.store.clone()? {
        StoreUrl::Directory(path) => Some(Place::Directory(host.clone(), path)),
        #[cfg(feature = "aws")]
        StoreUrl::S3(url) => Some(Place::S3(Store::new(identity.session.as_ref()?, url))),
        #[cfg(not(feature = "aws"))]
        StoreUrl::S3(_) => None,
    }
}

/// What [`Wiring`] keeps, so that all clusters share one client.
pub type BackupBackend = Place;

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
    pub fn state_store(&self) -> Option<Store> {
        #[cfg(feature = "aws")]
        return Some(Store::new(
            self.identity.session.as_ref()?,
            self.settings.certificates.state_store.clone()?,
        ));
        #[cfg(not(feature = "aws"))]
        None
    }
}
