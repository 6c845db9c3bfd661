//! The kinds of backup store. No other file of the archive tells them apart.

use std::sync::Arc;

use anyhow::Result;
use kubeboot_store::{Backend, Store, StoreWriter};

use super::{Unmounted, directory::Directory};
use crate::{
    host::{Host, HostWriter},
    model::{Encryption, HostPath},
};

/// Where every cluster's backups go.
#[derive(Clone)]
pub enum BackupBackend {
    /// A `file://` store, at this path of the host.
    Directory(Host, HostPath),
    /// A location in an object store.
    Bucket(Arc<dyn Backend>),
}

/// One user's access to a backend. Each has a directory's queues to itself, so that a call which
/// hangs holds up no other user.
#[derive(Clone)]
pub(super) enum Connection {
    Directory(Arc<Directory>),
    Bucket(Arc<dyn Backend>),
}

impl Connection {
    pub fn new(backend: BackupBackend) -> Self {
        match backend {
            BackupBackend::Directory(host, root) => {
                Self::Directory(Directory::new(host, root).into())
            }
            BackupBackend::Bucket(bucket) => Self::Bucket(bucket),
        }
    }

    pub fn reader(&self) -> Arc<dyn Store> {
        match self {
            Self::Directory(directory) => directory.clone(),
            Self::Bucket(bucket) => bucket.reader(),
        }
    }

    /// Even a bucket takes `host`, which only code that may write has.
    pub fn writer(&self, host: &HostWriter, encryption: Encryption) -> Arc<dyn StoreWriter> {
        match self {
            Self::Directory(directory) => Arc::new(directory.writer(host)),
            Self::Bucket(bucket) => bucket.writer(encryption.into()),
        }
    }

    pub async fn find_unmounted(&self, name: &str) -> Result<Option<Unmounted>> {
        match self {
            Self::Directory(directory) => directory.find_unmounted(name).await,
            Self::Bucket(_) => Ok(None),
        }
    }
}
