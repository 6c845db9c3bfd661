//! The backup store and the state store.

use std::sync::Arc;

use anyhow::Result;
use kubeboot_store::Backend;

use super::{
    Identity,
    wiring::{Wiring, etcd_root},
};
pub use crate::etcd::backup::archive::BackupBackend;
use crate::{
    config::Settings,
    etcd::backup::archive::{BackupStore, Keyring, Scope},
    host::Host,
    model::{ClusterKey, StoreUrl},
    reconcile::{Assessment, Finding, Subject},
};

/// Where every cluster's backups go. `None` if the settings name no store.
pub fn backup_backend(
    settings: &Settings,
    host: &Host,
    identity: &Identity,
) -> Result<Option<BackupBackend>> {
    let backend = match settings.backups.store.clone() {
        None => return Ok(None),
        Some(StoreUrl::Directory(path)) => {
            BackupBackend::Directory(etcd_root(settings, host)?, path)
        }
        Some(StoreUrl::Bucket(url)) => BackupBackend::Bucket(identity.stores.open(url.into())?),
    };
    Ok(Some(backend))
}

/// Why a master cannot list its bucket for backups. A dry run looks there only once etcd has a member.
pub async fn backup_store_problem(settings: &Settings, host: &Host) -> Option<Finding> {
    let Some(StoreUrl::Bucket(url)) = settings.backups.store.clone().filter(|_| settings.master)
    else {
        return None;
    };
    // The dry run reports a failure of these two.
    let identity = Identity::find(settings, host).await.ok()?;
    let store = identity.stores.open(url.into()).ok()?.reader();
    let error = store.list("main/control", &mut |_, _| {}).await.err()?;
    let detail = format!("cannot list {}: {error:#}", store.url(""));
    let subject = Subject::Other("backups".to_owned());
    Some(Finding::new(&subject, Assessment::Unknown, detail))
}

/// One cluster's part of `backend`.
pub fn backup_store(
    settings: &Settings,
    backend: BackupBackend,
    key: ClusterKey,
    scope: Scope,
) -> BackupStore {
    match &settings.etcd.kops {
        Some(kops) if kops.key == key => {
            BackupStore::new(backend, key, scope).in_directory(&kops.backup_directory)
        }
        _ => BackupStore::new(backend, key, scope),
    }
}

/// Where the masters share their CA. `None` if the settings name no such store.
pub fn state_store(settings: &Settings, identity: &Identity) -> Result<Option<Arc<dyn Backend>>> {
    let Some(url) = settings.certificates.state_store.clone() else {
        return Ok(None);
    };
    identity.stores.open(url.into()).map(Some)
}

impl Wiring {
    /// One cluster's part of the backup store.
    pub fn backup_store(&self, key: &ClusterKey) -> Option<BackupStore> {
        let scope = Scope::Own {
            name: self.cluster.to_string(),
            lineage: None,
        };
        let backend = self.backup_backend.clone()?;
        let store = backup_store(&self.settings, backend, key.clone(), scope);
        Some(store.with_keyring(self.keyring()))
    }

    /// The operator's recipients, and this master's own identity.
    pub fn keyring(&self) -> Keyring {
        Keyring {
            recipients: self.settings.backups.recipients.clone(),
            trusts: Some(self.trusts.subscribe()),
            given: Vec::new(),
        }
    }
}
