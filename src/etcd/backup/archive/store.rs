//! The reading side of one etcd cluster's part of the backup store.

use std::{collections::BTreeMap, fmt, io::Read, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use hyper::body::Bytes;
use jiff::Timestamp;
use tokio::sync::Mutex;

#[cfg(feature = "aws")]
use super::deadline::{CALL_TIMEOUT, within};
use super::{
    BackupName, Catalog, DETAILS, Lineage, Scope, Stalled, Unmounted,
    catalog::MAX_BACKUPS,
    details::Label,
    directory::{StoreCalls, StoreFile},
    mount_check::find_unmounted,
    ownership::{self, Labels},
};
#[cfg(feature = "aws")]
use crate::cloud::aws::{Download, Store};
use crate::{
    host::Host,
    model::{ClusterKey, HostPath},
};

const READ_SIZE: u64 = 1 << 20;
/// How many backups' small files are read at once.
pub const READS: usize = 16;

#[derive(Clone)]
pub enum Place {
    Directory(Host, HostPath),
    #[cfg(feature = "aws")]
    S3(Store),
}

#[derive(Clone)]
pub struct BackupStore {
    pub(super) place: Place,
    pub key: ClusterKey,
    scope: Arc<Scope>,
    /// Apart, since a frozen filesystem can still be read.
    reads: StoreCalls,
    pub(super) writes: StoreCalls,
    /// A backup's record never changes, so each is read once.
    pub(super) labels: Arc<Mutex<BTreeMap<BackupName, Label>>>,
}

impl fmt::Display for BackupStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.place {
            Place::Directory(_, root) => write!(f, "file://{}", root.join(&self.key)),
            #[cfg(feature = "aws")]
            Place::S3(store) => f.write_str(&store.url(self.key.as_str())),
        }
    }
}

impl BackupStore {
    pub fn new(place: Place, key: ClusterKey, scope: Scope) -> Self {
        Self {
            place,
            key,
            scope: scope.into(),
            reads: StoreCalls::default(),
            writes: StoreCalls::default(),
            labels: Arc::default(),
        }
    }

    pub fn with_scope(&self, scope: Scope) -> Self {
        Self {
            scope: scope.into(),
            ..self.clone()
        }
    }

    /// The same shelf, for a cluster that knows its etcd cluster IDs and so can tell a namesake's backups from its own.
    pub fn with_lineage(&self, lineage: Option<Lineage>) -> Self {
        match &*self.scope {
            Scope::Own { name, .. } => self.with_scope(Scope::Own {
                name: name.clone(),
                lineage,
            }),
            Scope::All | Scope::Source(_) => self.clone(),
        }
    }

    /// The name of the cluster that this shelf belongs to. `None` if it was opened to read another's backups.
    pub fn owner(&self) -> Option<&str> {
        match &*self.scope {
            Scope::Own { name, .. } => Some(name),
            Scope::All | Scope::Source(_) => None,
        }
    }

    /// `path` as the store sees it.
    pub(super) fn full(&self, path: &str) -> String {
        format!("{}/{path}", self.key)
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

    pub async fn find_unmounted(&self) -> Result<Option<Unmounted>> {
        let key = self.key.clone();
        match self.place.clone() {
            Place::Directory(host, root) => {
                self.reads
                    .run(move || find_unmounted(&host, &root, &key))
                    .await
            }
            #[cfg(feature = "aws")]
            Place::S3(_) => Ok(None),
        }
    }

    async fn list(&self) -> Result<Catalog> {
        if let Some(unmounted) = self.find_unmounted().await? {
            return Err(unmounted.into());
        }
        let mut catalog = Catalog::default();
        let found = |path: &str, size| catalog.add(path, size);
        match &self.place {
            Place::Directory(host, root) => {
                self.reads.list(host, &root.join(&self.key), found).await?
            }
            #[cfg(feature = "aws")]
            Place::S3(store) => store.list(self.key.as_str(), found).await?,
        }
        Ok(catalog)
    }

    /// One record that cannot be read hides no other. A backup that was deleted meanwhile leaves the catalog.
    async fn read_labels(&self, catalog: &mut Catalog) -> Result<Labels> {
        let mut labels = Labels::new();
        let mut unread = Vec::new();
        let mut cache = self.labels.lock().await;
        cache.retain(|name, _| catalog.entries.contains_key(name));
        for (name, _) in catalog
            .entries
            .iter()
            .filter(|(_, entry)| entry.has_details)
        {
            match cache.get(name) {
                Some(label) => drop(labels.insert(*name, Ok(label.clone()))),
                None => unread.push(*name),
            }
        }
        drop(cache);

        let read = |name| async move { (name, self.read(&format!("{name}/{DETAILS}")).await) };
        let mut answers = stream::iter(unread).map(read).buffer_unordered(READS);
        while let Some((name, answer)) = answers.next().await {
            match answer {
                Ok(Some(text)) => {
                    let label = Label::parse(&text);
                    self.labels.lock().await.insert(name, label.clone());
                    labels.insert(name, Ok(label));
                }
                Ok(None) => drop(catalog.entries.remove(&name)),
                Err(error) if error.is::<Stalled>() => return Err(error),
                Err(error) => drop(labels.insert(name, Err(format!("{error:#}")))),
            }
        }
        Ok(labels)
    }

    pub(super) async fn read(&self, path: &str) -> Result<Option<String>> {
        let full = self.full(path);
        match self.place.clone() {
            Place::Directory(host, root) => {
                self.reads
                    .run(move || host.read_text(&root.join(full)))
                    .await
            }
            #[cfg(feature = "aws")]
            Place::S3(store) => within(CALL_TIMEOUT, store.read(&full))
                .await
                .with_context(|| store.url(&full)),
        }
    }

    pub(super) async fn open(&self, path: &str) -> Result<Source> {
        let full = self.full(path);
        match self.place.clone() {
            Place::Directory(host, root) => {
                let path = root.join(full);
                let open = move || {
                    host.open_file(&path)?
                        .with_context(|| format!("{path} does not exist"))
                };
                StoreFile::open(&self.reads, open).await.map(Source::File)
            }
            #[cfg(feature = "aws")]
            Place::S3(store) => store.download(&full).await.map(Source::S3),
        }
    }
}

pub(super) enum Source {
    File(StoreFile),
    #[cfg(feature = "aws")]
    S3(Download),
}

impl Source {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        match self {
            Self::File(file) => {
                let read = |file: &std::fs::File| {
                    let mut bytes = Vec::new();
                    file.take(READ_SIZE).read_to_end(&mut bytes)?;
                    Ok((!bytes.is_empty()).then(|| bytes.into()))
                };
                file.run(read).await
            }
            #[cfg(feature = "aws")]
            Self::S3(download) => within(CALL_TIMEOUT, download.next()).await,
        }
    }
}
