//! The reading side of one etcd cluster's part of the backup store.

use std::{collections::BTreeMap, fmt, sync::Arc};

use age::x25519::Identity;
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kubeboot_store::{Download, Store};
use tokio::sync::Mutex;

use super::{
    BackupBackend, BackupName, CLUSTER_CREATED, Catalog, DETAILS, Keyring, Lineage, Scope, Stalled,
    Unmounted,
    backend::Connection,
    catalog::MAX_BACKUPS,
    cipher::Identities,
    deadline::{CALL_TIMEOUT, within},
    details::RecordLabel,
    ownership::{self, Labels},
};
use crate::model::{ClusterKey, Recipient};

/// How many backups' small files are read at once.
pub const READS: usize = 16;

/// One etcd cluster's directory in the backup store, and whose backups are wanted from it.
#[derive(Clone)]
pub struct BackupStore {
    pub(super) connection: Connection,
    pub(super) objects: Arc<dyn Store>,
    pub key: ClusterKey,
    /// In the backend. It is named after the key, unless kops names another.
    directory: String,
    scope: Arc<Scope>,
    keyring: Arc<Keyring>,
    /// A backup's record never changes, so each is read once.
    pub(super) labels: Arc<Mutex<BTreeMap<BackupName, RecordLabel>>>,
}

impl fmt::Display for BackupStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.objects.url(&self.directory))
    }
}

impl BackupStore {
    pub fn new(backend: BackupBackend, key: ClusterKey, scope: Scope) -> Self {
        let connection = Connection::new(backend);
        Self {
            objects: connection.reader(),
            connection,
            directory: key.to_string(),
            key,
            scope: scope.into(),
            keyring: Arc::default(),
            labels: Arc::default(),
        }
    }

    /// The same cluster's backups, in another directory of the backend.
    pub fn in_directory(self, directory: &str) -> Self {
        Self {
            directory: directory.to_owned(),
            ..self
        }
    }

    /// The same store, which encrypts and decrypts with these keys.
    pub fn with_keyring(self, keyring: Keyring) -> Self {
        Self {
            keyring: keyring.into(),
            ..self
        }
    }

    /// The same store, which decrypts only with the operator's identities if there are any.
    pub fn with_identities(self, given: Vec<Identity>) -> Self {
        let keyring = Keyring {
            given,
            ..Keyring::clone(&self.keyring)
        };
        self.with_keyring(keyring)
    }

    /// Empty if backups are stored in the clear.
    pub fn recipients(&self) -> Result<Vec<Recipient>> {
        self.keyring.recipients(&self.key)
    }

    pub(super) fn identities(&self) -> Identities {
        self.keyring.identities(&self.key)
    }

    /// The same store, for the backups that `scope` selects.
    pub fn with_scope(&self, scope: Scope) -> Self {
        Self {
            scope: scope.into(),
            ..self.clone()
        }
    }

    /// The same store, for a cluster that knows its etcd cluster IDs and so can tell its own
    /// backups from those of another cluster with the same name.
    pub fn with_lineage(&self, lineage: Option<Lineage>) -> Self {
        match &*self.scope {
            Scope::Own { name, .. } => self.with_scope(Scope::Own {
                name: name.clone(),
                lineage,
            }),
            Scope::All | Scope::Source(_) => self.clone(),
        }
    }

    /// The name of the cluster that this store belongs to. `None` if it was opened to read
    /// another's backups.
    pub fn owner(&self) -> Option<&str> {
        match &*self.scope {
            Scope::Own { name, .. } => Some(name),
            Scope::All | Scope::Source(_) => None,
        }
    }

    /// `path` as the store sees it.
    pub(super) fn full(&self, path: &str) -> String {
        format!("{}/{path}", self.directory)
    }

    /// Fails with [`Unmounted`] where an empty answer might come from a bare mount point.
    pub async fn catalog(&self) -> Result<Catalog> {
        let mut catalog = self
            .list()
            .await
            .with_context(|| format!("cannot list {self}"))?;
        ensure!(
            catalog.entries.len() <= MAX_BACKUPS,
            "{self} holds more than the limit of {MAX_BACKUPS} backups"
        );
        let labels = self
            .read_labels(&mut catalog)
            .await
            .with_context(|| format!("cannot read {self}"))?;
        ownership::divide(&mut catalog, &labels, &self.scope, Timestamp::now());
        Ok(catalog)
    }

    /// Why a `file://` store seems not to be mounted, if it does.
    pub async fn find_unmounted(&self) -> Result<Option<Unmounted>> {
        self.connection.find_unmounted(&self.directory).await
    }

    async fn list(&self) -> Result<Catalog> {
        if let Some(unmounted) = self.find_unmounted().await? {
            return Err(unmounted.into());
        }
        let mut catalog = Catalog::default();
        let mut found = |path: &str, size| catalog.add(path, size);
        self.objects.list(&self.directory, &mut found).await?;
        if catalog.entries.is_empty() && !catalog.cluster_was_created {
            self.check_is_parent().await?;
        }
        Ok(catalog)
    }

    /// kops' own URL for a cluster's backups is one directory too deep for kubeboot, where that
    /// cluster would seem never to have existed.
    async fn check_is_parent(&self) -> Result<()> {
        let store = self.objects.url("");
        let store = store.trim_end_matches('/');
        if !store.ends_with(&format!("/{}", self.directory)) {
            return Ok(());
        }
        let marker = within(CALL_TIMEOUT, self.objects.read(CLUSTER_CREATED)).await?;
        ensure!(
            marker.is_none(),
            "{store} is the directory of one etcd cluster; leave /{} out of --etcd-backup-store",
            self.directory
        );
        Ok(())
    }

    /// One record that cannot be read hides no other. A backup that was deleted meanwhile leaves
    /// the catalog.
    async fn read_labels(&self, catalog: &mut Catalog) -> Result<Labels> {
        let mut labels = Labels::new();
        let mut unread = Vec::new();
        let mut cache = self.labels.lock().await;
        cache.retain(|name, _| catalog.entries.contains_key(name));
        for (name, entry) in &catalog.entries {
            if !entry.has_details {
                continue;
            }
            match cache.get(name) {
                Some(label) => {
                    labels.insert(*name, Ok(label.clone()));
                }
                None => unread.push(*name),
            }
        }
        drop(cache);

        let read = |name| async move { (name, self.read(&format!("{name}/{DETAILS}")).await) };
        let mut answers = stream::iter(unread).map(read).buffer_unordered(READS);
        while let Some((name, answer)) = answers.next().await {
            match answer {
                Ok(Some(text)) => {
                    let label = RecordLabel::parse(&text);
                    self.labels.lock().await.insert(name, label.clone());
                    labels.insert(name, Ok(label));
                }
                Ok(None) => {
                    catalog.entries.remove(&name);
                }
                Err(error) if error.is::<Stalled>() => return Err(error),
                Err(error) => {
                    labels.insert(name, Err(format!("{error:#}")));
                }
            }
        }
        Ok(labels)
    }

    pub(super) async fn read(&self, path: &str) -> Result<Option<String>> {
        within(CALL_TIMEOUT, self.objects.read(&self.full(path))).await
    }

    pub(super) async fn open(&self, path: &str) -> Result<Box<dyn Download>> {
        self.objects.open(&self.full(path)).await
    }

    /// A whole file, of at most `limit` bytes.
    pub(super) async fn download(&self, path: &str, limit: usize) -> Result<Vec<u8>> {
        let mut source = self.open(path).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = within(CALL_TIMEOUT, source.next()).await? {
            bytes.extend_from_slice(&chunk);
            ensure!(
                bytes.len() <= limit,
                "it is larger than the limit of {} MiB",
                limit >> 20
            );
        }
        Ok(bytes)
    }
}
