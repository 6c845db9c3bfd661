//! Taking one backup from a member.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::{
    sync::{RwLock, RwLockReadGuard, RwLockWriteGuard},
    time::timeout,
};
use tracing::{info, warn};

use super::{
    agreement::{LiveCluster, agreed_hash, choose_source},
    archive::{
        BackupName, BackupStore, BackupStoreWriter, Choice, Chunks, Lineage, Origin,
        STREAM_OCCASION, stream::Point,
    },
    lineage,
};
use crate::{
    etcd::{
        client::{Endpoint, Snapshot, Voters},
        observe::Observation,
        state::Comparison,
    },
    model::MemberName,
};

/// One backup covers all the steps of a resize or a roll that follow within this time.
pub const REUSE_WINDOW: Duration = Duration::from_secs(300);

/// A change waits only 30 s for its backup, and the snapshot must have begun by then.
const COMPARE_TIMEOUT: Duration = Duration::from_secs(15);

/// Held for reading by each snapshot that this process has open.
static SNAPSHOTS: RwLock<()> = RwLock::const_new(());

/// Waits until this process has no snapshot open. From this call until the guard is dropped, no
/// other is opened.
pub async fn block_snapshots() -> RwLockWriteGuard<'static, ()> {
    SNAPSHOTS.write().await
}

/// A snapshot that [`block_snapshots`] waits for.
struct OpenSnapshot {
    snapshot: Snapshot,
    first_chunk: Option<Vec<u8>>,
    _guard: RwLockReadGuard<'static, ()>,
}

impl OpenSnapshot {
    /// Also gives a point that the snapshot does not pass.
    async fn open(endpoint: &Endpoint) -> Result<(Self, Point)> {
        let _guard = SNAPSHOTS.read().await;
        let mut snapshot = endpoint.snapshot().await?;
        // Only the first chunk shows that etcd has fixed the snapshot's content.
        let first_chunk = snapshot.next().await?;
        let ends_by = Point::new(endpoint.status().await?.revision, Timestamp::now());
        Ok((
            Self {
                snapshot,
                first_chunk,
                _guard,
            },
            ends_by,
        ))
    }
}

impl Chunks for OpenSnapshot {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        match self.first_chunk.take() {
            Some(chunk) => Ok(Some(chunk)),
            None => self.snapshot.next().await,
        }
    }
}

/// Why a backup is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BackupReason {
    Schedule,
    /// The operator asked for it.
    Command,
    /// The member list is about to change.
    Membership,
    /// A member is about to restart in a way that carries a risk, such as an upgrade.
    Restart,
    /// The stream of changes starts anew from it.
    Stream,
    /// The recipients or the cluster's keys have changed.
    Keys,
}

impl BackupReason {
    /// As a backup's record spells it.
    fn stored_name(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Command => "command",
            Self::Membership => "membership",
            Self::Restart => "restart",
            Self::Stream => STREAM_OCCASION,
            Self::Keys => "keys",
        }
    }
}

/// A backup that is about to be taken.
#[derive(Clone)]
pub struct BackupJob {
    /// Where it is taken from, unless that member lacks the majority's hash.
    preferred: MemberName,
    endpoints: BTreeMap<MemberName, Endpoint>,
    live_cluster: Box<LiveCluster>,
    lineage: Box<Lineage>,
    member_count: usize,
    pub reason: BackupReason,
}

impl BackupJob {
    /// `None` if no suitable member serves. One that does not serve may be far behind.
    pub fn new(seen: &Observation, reason: BackupReason) -> Option<Self> {
        let view = &seen.view;
        let voters = view.quorum.as_ref()?.voters();
        let preferred = if view.is_healthy(view.me()) {
            view.me()
        } else if reason == BackupReason::Restart {
            // Our member may be down when it is upgraded.
            voters.iter().find(|voter| view.is_healthy(voter))?
        } else {
            return None;
        };
        let endpoint = seen.endpoints.get(preferred)?.clone();
        Some(Self {
            preferred: preferred.clone(),
            endpoints: seen.endpoints.clone(),
            live_cluster: Box::new(LiveCluster {
                voters: Voters::new(view, &seen.endpoints)?,
                endpoint,
            }),
            lineage: Box::new(lineage(view)?),
            member_count: voters.len(),
            reason,
        })
    }

    /// Compares the voters' hashes. `None` if that takes too long for a change that is waiting.
    async fn compare(&self) -> Option<Comparison> {
        let comparison = self.live_cluster.voters.compare();
        match self.reason {
            BackupReason::Schedule
            | BackupReason::Command
            | BackupReason::Stream
            | BackupReason::Keys => Some(comparison.await),
            BackupReason::Membership | BackupReason::Restart => {
                timeout(COMPARE_TIMEOUT, comparison).await.ok()
            }
        }
    }

    /// Takes the backup, and gives its name.
    pub async fn run(&self, writer: &BackupStoreWriter) -> Result<BackupName> {
        let key = &writer.backup_store.key;
        let comparison = self.compare().await;
        let member = match &comparison {
            Some(comparison) => choose_source(comparison, &self.preferred),
            None => &self.preferred,
        };
        if *member != self.preferred {
            warn!(
                "backup/{key}: {} lacks the majority's hash, so the backup comes from {member}",
                self.preferred
            );
        }
        let endpoint = self
            .endpoints
            .get(member)
            .with_context(|| format!("the address of {member} is unknown"))?;

        let name = BackupName::at(Timestamp::now());
        let status = endpoint.status().await?;
        ensure!(
            !status.alarms.iter().any(|alarm| alarm == "CORRUPT"),
            "etcd says that its data is corrupt"
        );
        let cluster_id = status.cluster_id.to_string();
        ensure!(
            self.lineage.current.as_ref() == Some(&cluster_id),
            "{member} now belongs to cluster {cluster_id}"
        );
        let (revision, keys) = endpoint.count_keys(None).await?;
        let superseded = self.lineage.ids.iter().filter(|id| **id != cluster_id);
        let origin = Origin {
            cluster_name: writer.backup_store.owner().map(str::to_owned),
            supersedes: superseded.cloned().collect(),
            cluster_id,
            member: member.to_string(),
            member_count: self.member_count,
            etcd_version: status.version,
            revision,
            keys,
            occasion: self.reason.stored_name().to_owned(),
            agreed_hash: comparison.as_ref().and_then(agreed_hash),
        };
        let details = writer
            .store(name, origin, OpenSnapshot::open(endpoint))
            .await?;
        let size = details.snapshot_bytes >> 10;
        info!(
            "backup/{key}: stored {name}: revision {revision}, {keys} keys, {size} KiB before \
             compression"
        );
        Ok(name)
    }

    /// Like `run`, unless another master has just taken one for the same change.
    pub async fn run_unless_recent(&self, writer: &BackupStoreWriter) -> Result<()> {
        if !self.is_covered(&writer.backup_store).await? {
            self.run(writer).await?;
        }
        Ok(())
    }

    /// Whether the newest backup is recent, undamaged, and taken for the same reason.
    async fn is_covered(&self, backup_store: &BackupStore) -> Result<bool> {
        let backup_store = backup_store.with_lineage(Some(*self.lineage.clone()));
        let catalog = backup_store.catalog().await?;
        let Some((name, entry)) = catalog.newest() else {
            return Ok(false);
        };
        let age = Timestamp::now().duration_since(name.time).unsigned_abs();
        if age >= REUSE_WINDOW || entry.damaged {
            return Ok(false);
        }
        let newest = backup_store.find(&catalog, Choice::Named(name)).await?;
        let reason = self.reason.stored_name();
        Ok(newest
            .details
            .is_some_and(|details| details.origin.occasion == reason))
    }
}
