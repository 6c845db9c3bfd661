//! Taking one backup from a member.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{RwLock, RwLockReadGuard, RwLockWriteGuard},
    time::timeout,
};
use tracing::{info, warn};

use super::{
    agreement::{LiveCluster, agreed_hash, choose_source},
    archive::{BackupName, BackupStoreWriter, Choice, Chunks, Lineage, Origin},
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
pub const COVERS: Duration = Duration::from_secs(300);

/// A change waits only 30 s for its backup, and the snapshot must have begun by then.
const COMPARE_TIMEOUT: Duration = Duration::from_secs(15);

/// Held for reading by each snapshot that this process has open.
static SNAPSHOTS: RwLock<()> = RwLock::const_new(());

/// Waits until this process has no snapshot open. None is opened from this call until the guard is dropped.
pub async fn hold_off_snapshots() -> RwLockWriteGuard<'static, ()> {
    SNAPSHOTS.write().await
}

struct OpenSnapshot {
    snapshot: Snapshot,
    _counted: RwLockReadGuard<'static, ()>,
}

impl OpenSnapshot {
    async fn open(endpoint: &Endpoint) -> Result<Self> {
        let _counted = SNAPSHOTS.read().await;
        Ok(Self {
            snapshot: endpoint.snapshot().await?,
            _counted,
        })
    }
}

impl Chunks for OpenSnapshot {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        self.snapshot.next().await
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BackupReason {
    Schedule,
    Command,
    Membership,
    Restart,
}

impl BackupReason {
    fn stored_name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A backup that is about to be taken.
#[derive(Clone)]
pub struct BackupJob {
    /// Where it is taken from, unless the hashes speak for another member.
    preferred: MemberName,
    endpoints: BTreeMap<MemberName, Endpoint>,
    live_cluster: Box<LiveCluster>,
    lineage: Box<Lineage>,
    member_count: usize,
    pub occasion: BackupReason,
}

impl BackupJob {
    /// Only from a member that serves, since another may be far behind. Ours may be down when it is upgraded.
    pub fn new(seen: &Observation, occasion: BackupReason) -> Option<Self> {
        let view = &seen.view;
        let voters = view.quorum.as_ref()?.voters();
        let others = voters.iter().filter(|_| occasion == BackupReason::Restart);
        let preferred = [view.me()]
            .into_iter()
            .chain(others)
            .find(|member| view.is_healthy(member))?;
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
            occasion,
        })
    }

    /// `None` if that takes too long for a change that is waiting.
    async fn compare(&self) -> Option<Comparison> {
        match self.occasion {
            BackupReason::Schedule | BackupReason::Command => {
                Some(self.live_cluster.voters.compare().await)
            }
            BackupReason::Membership | BackupReason::Restart => {
                timeout(COMPARE_TIMEOUT, self.live_cluster.voters.compare())
                    .await
                    .ok()
            }
        }
    }

    pub async fn run(&self, writer: &BackupStoreWriter) -> Result<BackupName> {
        let key = &writer.backup_store.key;
        let comparison = self.compare().await;
        let member = comparison.as_ref().map_or(&self.preferred, |hashes| {
            choose_source(hashes, &self.preferred)
        });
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
        let origin = Origin {
            cluster_name: writer.backup_store.owner().map(str::to_owned),
            supersedes: self
                .lineage
                .ids
                .iter()
                .filter(|id| **id != cluster_id)
                .cloned()
                .collect(),
            cluster_id,
            member: member.to_string(),
            member_count: self.member_count,
            etcd_version: status.version,
            revision,
            keys,
            occasion: self.occasion.stored_name(),
            agreed_hash: comparison.as_ref().and_then(agreed_hash),
        };
        let details = writer
            .store(name, origin, OpenSnapshot::open(endpoint))
            .await?;
        let size = details.snapshot_bytes >> 10;
        info!(
            "backup/{key}: stored {name}: revision {revision}, {keys} keys, {size} KiB before compression"
        );
        Ok(name)
    }

    /// Like `run`, unless another master has just taken one for the same change.
    pub async fn run_unless_covered(&self, writer: &BackupStoreWriter) -> Result<()> {
        let backup_store = writer
            .backup_store
            .with_lineage(Some(*self.lineage.clone()));
        let catalog = backup_store.catalog().await?;
        let is_recent = |name: &BackupName| {
            Timestamp::now().duration_since(name.time).abs()
                < SignedDuration::try_from(COVERS).unwrap_or_default()
        };
        if let Some((name, _)) = catalog
            .newest()
            .filter(|(name, entry)| is_recent(name) && !entry.damaged)
        {
            let newest = backup_store.find(&catalog, Choice::Named(name)).await?;
            if newest
                .details
                .is_some_and(|details| details.origin.occasion == self.occasion.stored_name())
            {
                return Ok(());
            }
        }
        self.run(writer).await.map(drop)
    }
}
