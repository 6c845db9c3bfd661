//! Taking one backup from this node's member.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use tracing::info;

use crate::{
    backup::{BackupName, Choice, Origin, ShelfWriter},
    etcd::{client::Endpoint, plan::Observation},
};

/// One backup covers all the steps of a resize or a roll that follow within this time.
pub const COVERS: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occasion {
    Schedule,
    Command,
    Membership,
    Restart,
}

impl Occasion {
    fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A backup that is about to be taken.
#[derive(Clone)]
pub struct Take {
    endpoint: Endpoint,
    member: String,
    member_count: usize,
    pub occasion: Occasion,
}

impl Take {
    /// Only from a member that serves, since another may be far behind.
    pub fn new(seen: &Observation, occasion: Occasion) -> Option<Self> {
        let me = seen.view.me();
        let member_count = seen.view.quorum.as_ref().filter(|_| seen.view.is_healthy(me))?.voters().len();
        Some(Self { endpoint: seen.endpoints.get(me)?.clone(), member: me.to_string(), member_count, occasion })
    }

    pub async fn run(&self, writer: &ShelfWriter) -> Result<BackupName> {
        let name = BackupName::at(Timestamp::now());
        let (status, (revision, keys)) = (self.endpoint.status().await?, self.endpoint.count_keys(None).await?);
        ensure!(!status.alarms.iter().any(|alarm| alarm == "CORRUPT"), "etcd says that its data is corrupt");
        let origin = Origin {
            cluster_id: status.cluster_id.to_string(),
            member: self.member.clone(),
            member_count: self.member_count,
            etcd_version: status.version,
            revision,
            keys,
            occasion: self.occasion.word(),
        };
        let details = writer.store(name, origin, self.endpoint.snapshot().await?).await?;
        info!(
            "backup/{}: stored {name}: revision {revision}, {keys} keys, {} KiB",
            writer.shelf.key,
            details.snapshot_bytes >> 10
        );
        Ok(name)
    }

    /// Like `run`, unless another master has just taken one for the same change.
    pub async fn run_unless_covered(&self, writer: &ShelfWriter) -> Result<()> {
        let catalog = writer.shelf.catalog().await?;
        let is_recent = |name: &BackupName| {
            Timestamp::now().duration_since(name.time).abs() < SignedDuration::try_from(COVERS).unwrap_or_default()
        };
        if let Some((name, _)) = catalog.newest().filter(|(name, _)| is_recent(name)) {
            let newest = writer.shelf.find(&catalog, Choice::Named(name)).await?;
            if newest.details.is_some_and(|details| details.origin.occasion == self.occasion.word()) {
                return Ok(());
            }
        }
        self.run(writer).await.map(drop)
    }
}
