//! The writing side of one etcd cluster's part of the backup store.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeboot_store::{Refusal, StoreWriter};
use serde_json::json;
use tracing::debug;

use super::{
    BackupName, BackupStore, CLUSTER_CREATED, Chunks, ClusterKeys, DAMAGED, DETAILS, Details,
    ENCRYPTED_SNAPSHOT, KEYS, META, Origin, SNAPSHOT, SnapshotAbandoned, Stalled, VERIFIED,
    deadline::{PART_TIMEOUT, within},
    details::{self, ENCRYPTED_FORMAT_VERSION, FORMAT_VERSION, RecordLabel, Verification},
    pack::pack,
    stream::Point,
};
use crate::{
    host::{Host, HostWriter, blocking},
    model::Encryption,
};

const ENCRYPTED_NOTE: &str = "This backup is encrypted: see etcd.backup.gz.age.\n";

/// Adds backups to a [`BackupStore`], marks them, and deletes them.
#[derive(Clone)]
pub struct BackupStoreWriter {
    pub backup_store: BackupStore,
    pub(super) objects: Arc<dyn StoreWriter>,
    /// Where the cluster's keys are.
    host: Host,
}

impl BackupStoreWriter {
    /// `encryption` applies only to a bucket.
    pub fn new(backup_store: BackupStore, host: &HostWriter, encryption: Encryption) -> Self {
        Self {
            objects: backup_store.connection.writer(host, encryption),
            backup_store,
            host: host.host().clone(),
        }
    }

    /// Stores a snapshot as it streams in. Nothing is listed unless all of it arrives and its hash
    /// is right.
    ///
    /// The snapshot is opened only once the store has shown that it answers. It comes with a point
    /// that it does not pass.
    pub async fn store<C: Chunks>(
        &self,
        name: BackupName,
        origin: Origin,
        open_snapshot: impl Future<Output = Result<(C, Point)>>,
    ) -> Result<Details> {
        let recipients = self.backup_store.recipients()?;
        let file = if recipients.is_empty() {
            SNAPSHOT
        } else {
            ENCRYPTED_SNAPSHOT
        };
        let path = self.backup_store.full(&format!("{name}/{file}"));
        let mut upload = self.objects.upload(&path).await?;
        let stored = async {
            let (snapshot, ends_by) = open_snapshot.await?;
            let packed = pack(snapshot, recipients.clone(), &mut *upload).await;
            let (snapshot_bytes, sha256) = match packed {
                Err(error) if error.is::<Stalled>() => return Err(error.context(SnapshotAbandoned)),
                packed => packed?,
            };
            within(PART_TIMEOUT, upload.flush()).await?;
            upload.finish().await?;
            let mut details = Details {
                format_version: FORMAT_VERSION,
                origin,
                snapshot_bytes,
                sha256,
                ends_by: Some(ends_by),
                encryption: None,
            };
            if !recipients.is_empty() {
                let host = self.host.clone();
                let key = self.backup_store.key.clone();
                let keys = blocking(move || Ok(ClusterKeys::read(&host, &key))).await?;
                self.put(&format!("{name}/{KEYS}"), keys.seal(&recipients)?)
                    .await?;
                self.put(&format!("{name}/{SNAPSHOT}"), ENCRYPTED_NOTE)
                    .await?;
                details.format_version = ENCRYPTED_FORMAT_VERSION;
                details.encryption = Some(keys.describe(&recipients));
            }
            self.publish(name, &details).await?;
            anyhow::Ok(details)
        };
        let stored = stored.await;
        if let Err(failure) = &stored {
            // Retention clears away whatever this cannot. A store that hangs is not waited for
            // again.
            let mut cleared = upload.abort().await;
            if !failure.is::<Stalled>() {
                cleared = cleared.and(self.delete(name).await);
            }
            if let Err(error) = cleared {
                debug!("cannot clear away the unfinished backup {name}: {error:#}");
            }
        }
        stored.with_context(|| self.backup_store.to_string())
    }

    /// The record goes first, so that another cluster never finds [`CLUSTER_CREATED`] without a
    /// backup that names its owner.
    async fn publish(&self, name: BackupName, details: &Details) -> Result<()> {
        let record = serde_json::to_string_pretty(details)?;
        let label = RecordLabel::parse(&record);
        self.put(&format!("{name}/{DETAILS}"), record).await?;
        self.backup_store.labels.lock().await.insert(name, label);
        self.mark_created(name.time).await?;
        let meta = details::meta(&details.origin, name.time);
        self.put(&format!("{name}/{META}"), meta).await
    }

    /// Writes the file that keeps etcd-manager and kubeboot from founding the cluster again.
    pub async fn mark_created(&self, time: Timestamp) -> Result<()> {
        if self.backup_store.read(CLUSTER_CREATED).await?.is_some() {
            return Ok(());
        }
        let mark = json!({"timestamp": time.as_nanosecond()});
        self.put(CLUSTER_CREATED, mark.to_string()).await
    }

    /// Stores a verification's result: the `damage` that it found, or that it found none.
    pub async fn record_verdict(&self, name: BackupName, damage: Option<String>) -> Result<()> {
        let file = if damage.is_some() { DAMAGED } else { VERIFIED };
        let verification = Verification {
            format_version: FORMAT_VERSION,
            at: Timestamp::now(),
            damage,
        };
        let text = serde_json::to_string_pretty(&verification)?;
        let path = format!("{name}/{file}");
        // Under retention, Google and Azure replace no object. The same verdict as before stands.
        if let Err(error) = self.put(&path, text).await
            && !Refusal::of(&error).is_some_and(is_retained)
        {
            return Err(error);
        }
        // A finding of damage counts for more, so an earlier one must go.
        let earlier = format!("{name}/{DAMAGED}");
        if file == VERIFIED && self.backup_store.read(&earlier).await?.is_some() {
            self.remove(&earlier).await?;
        }
        Ok(())
    }

    /// Deletes all but those that a later release took, or whose version cannot be read, and fails
    /// if there are any.
    pub async fn expire(&self, names: &[BackupName]) -> Result<()> {
        let mut kept = Vec::new();
        for name in names {
            match self.backup_store.later_format(*name).await {
                Ok(None) => self.delete(*name).await?,
                Err(error) if error.is::<Stalled>() => return Err(error),
                Ok(Some(reason)) | Err(reason) => kept.push(reason),
            }
        }
        let outcome = format!("kept {} of them, which you may delete by hand", kept.len());
        match kept.into_iter().next() {
            Some(first) => Err(first.context(outcome)),
            None => Ok(()),
        }
    }

    /// The meta file goes first, so that what is left is never taken for a backup.
    async fn delete(&self, name: BackupName) -> Result<()> {
        let directory = self.backup_store.full(&name.to_string());
        let files = [
            META,
            SNAPSHOT,
            ENCRYPTED_SNAPSHOT,
            KEYS,
            DETAILS,
            VERIFIED,
            DAMAGED,
        ];
        self.objects.delete_directory(&directory, &files).await
    }

    pub(super) async fn remove(&self, path: &str) -> Result<()> {
        self.objects.delete(&self.backup_store.full(path)).await
    }

    pub(super) async fn put(&self, path: &str, content: impl Into<Vec<u8>>) -> Result<()> {
        self.objects
            .put(&self.backup_store.full(path), content.into())
            .await
    }
}

/// Google gives no code of its own for a hold.
fn is_retained(refusal: &Refusal) -> bool {
    let code = refusal.code();
    code == "retentionPolicyNotMet"
        || code.starts_with("BlobImmutableDueTo")
        || refusal.says("hold")
}
