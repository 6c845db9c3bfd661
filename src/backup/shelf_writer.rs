//! The writing side of a shelf.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;
use tracing::debug;

use super::{
    BackupName, CLUSTER_CREATED, Chunks, DAMAGED, DETAILS, Details, META, Origin, Place, SNAPSHOT, Shelf, VERIFIED,
    Verdict,
    details::{self, FORMAT_VERSION},
    pack::pack,
    shelf::check_parent,
    sink::Sink,
};
#[cfg(feature = "aws")]
use crate::cloud::aws::StoreWriter;
use crate::{
    host::{HostWriter, PRIVATE, blocking},
    model::Encryption,
};

#[derive(Clone)]
pub struct ShelfWriter {
    pub shelf: Shelf,
    #[cfg_attr(not(feature = "aws"), expect(dead_code))]
    encryption: Encryption,
}

impl ShelfWriter {
    pub fn new(shelf: Shelf, encryption: Encryption) -> Self {
        Self { shelf, encryption }
    }

    /// Stores a snapshot as it streams in. Nothing is listed unless all of it arrives and its hash is right.
    pub async fn store(&self, name: BackupName, origin: Origin, snapshot: impl Chunks) -> Result<Details> {
        let mut sink = self.create(&format!("{name}/{SNAPSHOT}")).await?;
        let stored = async {
            let (snapshot_bytes, sha256) = pack(snapshot, &mut sink).await?;
            sink.finish().await?;
            let details = Details { format_version: FORMAT_VERSION, origin, snapshot_bytes, sha256 };
            if self.shelf.read(CLUSTER_CREATED).await?.is_none() {
                self.put(CLUSTER_CREATED, json!({"timestamp": name.time.as_nanosecond()}).to_string()).await?;
            }
            self.put(&format!("{name}/{DETAILS}"), serde_json::to_string_pretty(&details)?).await?;
            self.put(&format!("{name}/{META}"), details::meta(&details.origin, name.time)).await?;
            anyhow::Ok(details)
        };
        let stored = stored.await;
        // Retention clears away whatever this cannot.
        if stored.is_err()
            && let Err(error) = sink.abandon().await.and(self.delete(name).await)
        {
            debug!("cannot clear away the unfinished backup {name}: {error:#}");
        }
        stored.with_context(|| self.shelf.to_string())
    }

    pub async fn record_verdict(&self, name: BackupName, damage: Option<String>) -> Result<()> {
        let file = if damage.is_some() { DAMAGED } else { VERIFIED };
        let verdict = Verdict { format_version: FORMAT_VERSION, at: Timestamp::now(), damage };
        self.put(&format!("{name}/{file}"), serde_json::to_string_pretty(&verdict)?).await?;
        // Damage outranks, so a pass must take an earlier finding away.
        let earlier = format!("{name}/{DAMAGED}");
        if file == VERIFIED && self.shelf.read(&earlier).await?.is_some() {
            self.remove(&earlier).await?;
        }
        Ok(())
    }

    /// Deletes all but those that a later release took, or whose version cannot be read, and fails if there are any.
    pub async fn expire(&self, names: &[BackupName]) -> Result<()> {
        let mut kept = Vec::new();
        for name in names {
            match self.shelf.later_format(*name).await.unwrap_or_else(Some) {
                Some(reason) => kept.push(reason),
                None => self.delete(*name).await?,
            }
        }
        let outcome = format!("kept {} of them, which you may delete by hand", kept.len());
        kept.into_iter().next().map_or(Ok(()), |first| Err(first.context(outcome)))
    }

    /// The meta file goes first, so that what is left is never taken for a backup.
    async fn delete(&self, name: BackupName) -> Result<()> {
        let directory = self.shelf.full(&name.to_string());
        match self.shelf.place.clone() {
            Place::Directory(host, root) => {
                let (writer, directory) = (HostWriter::new(host), root.join(directory));
                blocking(move || writer.remove(&directory.join(META)).and_then(|()| writer.remove_tree(&directory)))
                    .await
            }
            #[cfg(feature = "aws")]
            Place::S3(_) => {
                for file in [META, SNAPSHOT, DETAILS, VERIFIED, DAMAGED] {
                    self.remove(&format!("{name}/{file}")).await?;
                }
                Ok(())
            }
        }
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let full = self.shelf.full(path);
        match self.shelf.place.clone() {
            Place::Directory(host, root) => blocking(move || HostWriter::new(host).remove(&root.join(full))).await,
            #[cfg(feature = "aws")]
            Place::S3(store) => StoreWriter::new(&store).delete(&full).await,
        }
    }

    async fn put(&self, path: &str, content: String) -> Result<()> {
        let full = self.shelf.full(path);
        match self.shelf.place.clone() {
            Place::Directory(host, root) => {
                blocking(move || HostWriter::new(host).write(&root.join(full), content.as_bytes(), PRIVATE)).await
            }
            #[cfg(feature = "aws")]
            Place::S3(store) => StoreWriter::new(&store).put(&full, content, self.encryption).await,
        }
    }

    async fn create(&self, path: &str) -> Result<Sink> {
        let full = self.shelf.full(path);
        match self.shelf.place.clone() {
            Place::Directory(host, root) => {
                let create = move || {
                    check_parent(&host, &root).and_then(|()| HostWriter::new(host).open_private(&root.join(full)))
                };
                blocking(create).await.map(Sink::File)
            }
            #[cfg(feature = "aws")]
            Place::S3(store) => {
                StoreWriter::new(&store).upload(&full, self.encryption).await.map(|upload| Sink::S3(upload.into()))
            }
        }
    }
}
