//! Proving that a backup restores.

use anyhow::{Context, Result, ensure};

use super::{
    agreement::{LiveCluster, matches_hash},
    archive::{BackupStoreWriter, Damaged, Origin, Summary},
};
use crate::{
    etcd::{
        client::{Endpoint, Refusal, Voters},
        disk::Layout,
        observe::Observation,
        scratch::{Scratch, ScratchSpec},
    },
    host::HostWriter,
    model::Image,
};

/// Where, and with which image, a backup is tried out.
#[derive(Clone)]
pub struct Verifier {
    layout: Layout,
    image: Image,
    /// `None` without a quorum.
    live_cluster: Option<LiveCluster>,
}

/// What the restored copy held.
pub struct Verification {
    pub revision: i64,
    pub keys: i64,
    /// False if its record has no hash, and no cluster runs to be asked.
    pub is_verified: bool,
}

impl Verifier {
    pub fn new(seen: &Observation) -> Self {
        let pod = seen
            .view
            .disk
            .record
            .as_ref()
            .map_or(&seen.view.desired.pod, |record| &record.pod);
        let serving = seen
            .endpoints
            .iter()
            .find(|(member, _)| seen.view.is_healthy(member));
        let live_cluster =
            Voters::new(&seen.view, &seen.endpoints)
                .zip(serving)
                .map(|(voters, (_, endpoint))| LiveCluster {
                    voters,
                    endpoint: endpoint.clone(),
                });
        Self {
            layout: seen.layout.clone(),
            image: pod.image.clone(),
            live_cluster,
        }
    }

    /// Records a pass, or damage, beside the backup. Any other failure says nothing about it.
    /// Nothing is written beside a backup that was named as another cluster's.
    pub async fn run(
        &self,
        host: &HostWriter,
        writer: &BackupStoreWriter,
        backup: &Summary,
    ) -> Result<Verification> {
        crate::etcd::state::check_can_read(&self.image, backup.etcd_version.as_deref())
            .map_err(anyhow::Error::msg)?;
        let scratch = Scratch::take(host, &self.layout).await?;
        let outcome = async {
            let scratch_spec = ScratchSpec {
                image: self.image.clone(),
                source: scratch.fetch(&writer.backup_store, backup).await?,
                has_hash: true,
                name: "scratch".to_owned(),
                peer_url: "http://127.0.0.1:1".to_owned(),
                token: "scratch".to_owned(),
                bump: None,
            };
            let restored = scratch.serve(&scratch_spec).await?;
            let origin = backup.details.as_ref().map(|details| &details.origin);
            let (revision, keys) = compare(&restored, origin).await?;
            let is_verified = self.check_hash(&restored, origin).await?;
            anyhow::Ok(Verification {
                revision,
                keys,
                is_verified,
            })
        };
        let outcome = outcome.await;
        let cleared = scratch.clear().await;
        if writer.backup_store.owner().is_some() {
            record(writer, backup, &outcome).await?;
        }
        outcome.and_then(|contents| cleared.map(|()| contents))
    }

    /// Whether the members' hashes speak for the copy. False if there is nobody to ask.
    async fn check_hash(&self, restored: &Endpoint, origin: Option<&Origin>) -> Result<bool> {
        if let Some(agreed) = origin.and_then(|origin| origin.agreed_hash) {
            // Even if a compaction came between, its member agreed with the majority just before the snapshot.
            matches_hash(restored, &agreed).await?;
            return Ok(true);
        }
        let Some(live_cluster) = &self.live_cluster else {
            return Ok(false);
        };
        live_cluster
            .confirm(restored, origin)
            .await
            .context("it restores, but does not count as verified")?;
        Ok(true)
    }
}

async fn record(
    writer: &BackupStoreWriter,
    backup: &Summary,
    outcome: &Result<Verification>,
) -> Result<()> {
    match outcome
        .as_ref()
        .map_err(|error| error.downcast_ref::<Damaged>())
    {
        Ok(contents) if contents.is_verified => {
            writer
                .record_verdict(backup.name, None)
                .await
                .context("it restores, but that cannot be recorded")?;
        }
        // The damage is the news, whether or not it can be recorded.
        Err(Some(Damaged(damage))) => drop(
            writer
                .record_verdict(backup.name, Some(damage.clone()))
                .await,
        ),
        Ok(_) | Err(None) => {}
    }
    Ok(())
}

/// Gives the copy's revision and its number of keys.
///
/// The snapshot may hold writes that came just after its record was made, so keys are counted at the recorded revision.
async fn compare(restored: &Endpoint, recorded: Option<&Origin>) -> Result<(i64, i64)> {
    let (revision, keys) = restored.count_keys(None).await?;
    if let Some(recorded) = recorded {
        ensure!(
            revision >= recorded.revision,
            Damaged(format!(
                "it restores to revision {revision}, and {} was recorded",
                recorded.revision
            ))
        );
        let then = match restored.count_keys(Some(recorded.revision)).await {
            Err(error) if Refusal::Compacted.is(&error) => recorded.keys,
            counted => counted?.1,
        };
        ensure!(
            then == recorded.keys,
            Damaged(format!(
                "it restores with {then} keys, and {} were recorded",
                recorded.keys
            ))
        );
    }
    Ok((revision, keys))
}
