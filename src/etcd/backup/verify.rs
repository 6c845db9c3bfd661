//! Proving that a backup restores.

use anyhow::{Context, Result, ensure};

use super::{
    agreement::{LiveCluster, matches_hash},
    archive::{BackupStore, BackupStoreWriter, Damaged, Origin, Summary},
    replay_check::{StreamCheck, check_stream},
};
use crate::{
    etcd::{
        client::{Endpoint, Refusal, Voters},
        disk::Layout,
        observe::Observation,
        scratch::{Scratch, ScratchSpec, keeping_leases},
        state::{Origin as MemberOrigin, check_can_read},
    },
    host::{Host, HostWriter},
    model::{HostPath, Image},
};

/// Where, and with which image, a backup is tried out.
#[derive(Clone)]
pub struct Verifier {
    layout: Layout,
    image: Image,
    /// `None` without a quorum.
    live_cluster: Option<LiveCluster>,
    /// Whether the result is written beside the backup.
    records: bool,
}

/// What the restored copy held.
pub struct Verification {
    pub revision: i64,
    pub keys: i64,
    /// False if its record has no hash, and there is no running cluster to compare it with.
    pub is_verified: bool,
    /// `None` if there is no stream to compare with the running cluster.
    pub replayed: Option<StreamCheck>,
}

impl Verifier {
    /// Uses the image that this node's member runs, or would run.
    pub fn new(seen: &Observation) -> Self {
        let pod = match &seen.view.disk.record {
            Some(record) => &record.pod,
            None => &seen.view.desired.pod,
        };
        Self {
            layout: seen.layout.clone(),
            image: pod.image.clone(),
            live_cluster: live_cluster(seen),
            records: true,
        }
    }

    /// For a member that another program runs. Nothing is written to its volume or to its store.
    pub fn as_guest(seen: &Observation, host: &Host) -> Result<Self> {
        let root_disk = host.directory_as_volume(&HostPath::new("/var/lib"), &seen.layout.key)?;
        let mut verifier = Self::new(seen);
        // That record names etcd's programs in kops' pod, and no image.
        if seen.layout.origin == Some(MemberOrigin::EtcdManager) {
            verifier.image = seen.view.desired.pod.image.clone();
        }
        verifier.layout = Layout::new(&root_disk, &seen.layout.key);
        verifier.records = false;
        Ok(verifier)
    }

    /// Restores the backup into scratch space and checks it.
    ///
    /// A pass, or damage, is recorded beside the backup. Any other failure says nothing about it.
    /// Nothing is written beside a backup that was named as another cluster's.
    pub async fn run(
        &self,
        host: &HostWriter,
        writer: &BackupStoreWriter,
        backup: &Summary,
    ) -> Result<Verification> {
        check_can_read(&self.image, backup.etcd_version.as_deref()).map_err(anyhow::Error::msg)?;
        let scratch = Scratch::acquire(host, &self.layout).await?;
        let outcome = self.try_out(&scratch, &writer.backup_store, backup).await;
        let cleared = scratch.clear().await;
        if self.records && writer.backup_store.owner().is_some() {
            record(writer, backup, &outcome).await?;
        }
        let verification = outcome?;
        cleared?;
        Ok(verification)
    }

    async fn try_out(
        &self,
        scratch: &Scratch,
        backup_store: &BackupStore,
        backup: &Summary,
    ) -> Result<Verification> {
        let source = scratch.fetch(backup_store, backup).await?;
        let restored = scratch
            .serve(&ScratchSpec::throwaway(self.image.clone(), source))
            .await?;
        let session = restored.session().await?;
        let check = async {
            let origin = backup.details.as_ref().map(|details| &details.origin);
            let (revision, keys) = compare(&restored, origin).await?;
            let is_verified = self.check_hash(&restored, origin).await?;
            let mut replayed = None;
            if let Some(live) = &self.live_cluster {
                let checked =
                    check_stream(scratch, &session, backup_store, backup.name, &live.endpoint);
                replayed = checked
                    .await
                    .context("it restores, but the stream of changes fails")?;
            }
            Ok(Verification {
                revision,
                keys,
                is_verified,
                replayed,
            })
        };
        keeping_leases(&session, check).await
    }

    /// Checks the copy against the members' hashes. False if there is nobody to ask.
    async fn check_hash(&self, restored: &Endpoint, origin: Option<&Origin>) -> Result<bool> {
        if let Some(agreed) = origin.and_then(|origin| origin.agreed_hash) {
            // A compaction may have made the hashes incomparable. That still passes: the member
            // agreed with the majority just before the snapshot.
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

fn live_cluster(seen: &Observation) -> Option<LiveCluster> {
    let voters = Voters::new(&seen.view, &seen.endpoints)?;
    let (_, endpoint) = seen
        .endpoints
        .iter()
        .find(|(member, _)| seen.view.is_healthy(member))?;
    Some(LiveCluster {
        voters,
        endpoint: endpoint.clone(),
    })
}

/// Writes a pass, or damage, beside the backup.
async fn record(
    writer: &BackupStoreWriter,
    backup: &Summary,
    outcome: &Result<Verification>,
) -> Result<()> {
    match outcome {
        Ok(verification) if verification.is_verified => {
            writer
                .record_verdict(backup.name, None)
                .await
                .context("it restores, but that cannot be recorded")?;
        }
        Ok(_) => {}
        Err(error) => {
            if let Some(Damaged(damage)) = error.downcast_ref() {
                // The caller reports the damage, which matters more than a failure to record it.
                let _ = writer
                    .record_verdict(backup.name, Some(damage.clone()))
                    .await;
            }
        }
    }
    Ok(())
}

/// Gives the copy's revision and its number of keys.
///
/// The snapshot may hold writes that came just after its record was made, so keys are compared at
/// the recorded revision.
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
        let keys_then = match restored.count_keys(Some(recorded.revision)).await {
            Err(error) if Refusal::Compacted.is(&error) => recorded.keys,
            counted => counted?.1,
        };
        ensure!(
            keys_then == recorded.keys,
            Damaged(format!(
                "it restores with {keys_then} keys, and {} were recorded",
                recorded.keys
            ))
        );
    }
    Ok((revision, keys))
}
