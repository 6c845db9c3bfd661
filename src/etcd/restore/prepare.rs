//! Making the new cluster's data in scratch space, and proving that it serves.

use anyhow::{Result, bail, ensure};
use tracing::info;

use super::rebuild::{Rebuild, RestoreSource};
use crate::{
    etcd::{
        backup::archive::Damaged,
        client::Endpoint,
        disk::read_revision,
        scratch::{Scratch, ScratchSpec},
        state::{Fence, View},
    },
    host::{Host, blocking},
    model::{HostPath, size},
};

/// Leaves the data of the cluster that `fence` names in the scratch space, having seen an etcd
/// serve it.
pub async fn prepare(
    host: &Host,
    view: &View,
    fence: &Fence,
    rebuild: &Rebuild,
    scratch: &Scratch,
) -> Result<()> {
    let source = fetch(&rebuild.source, scratch).await?;
    let found = revision_in(host, &source).await?;
    let revision = found.or(rebuild.revision).unwrap_or(0);
    let is_backup = matches!(rebuild.source, RestoreSource::Backup(..));
    if is_backup
        && let Some(recorded) = rebuild.revision
        && revision < recorded
    {
        bail!(Damaged(format!(
            "it ends at revision {revision}, and {recorded} was recorded"
        )));
    }

    let addressing = &view.own.addressing;
    let spec = ScratchSpec {
        image: rebuild.image.clone(),
        source,
        has_hash: is_backup,
        name: addressing.key.etcd_name(view.me()),
        peer_url: addressing.peer_url(view.me()),
        token: fence.token.clone(),
        bump: Some(rebuild.revision_bump(revision)),
    };
    info!(
        "restoring revision {revision} into {}, and trying it out",
        scratch.data()
    );
    let restored = scratch.serve(&spec).await?;
    check_restored(&restored, fence, rebuild).await?;
    scratch.stop().await
}

/// Gives the path of the file to restore. A backup is downloaded first.
async fn fetch(source: &RestoreSource, scratch: &Scratch) -> Result<HostPath> {
    match source {
        RestoreSource::Backup(backup_store, backup) => {
            info!(
                "downloading backup {} ({}), and checking its hashes",
                backup.name,
                size(backup.size_bytes)
            );
            scratch.fetch(backup_store, backup).await
        }
        RestoreSource::Database(path) => Ok(path.clone()),
    }
}

async fn revision_in(host: &Host, database: &HostPath) -> Result<Option<i64>> {
    let host = host.clone();
    let database = database.clone();
    blocking(move || Ok(read_revision(&host, &database))).await
}

async fn check_restored(restored: &Endpoint, fence: &Fence, rebuild: &Rebuild) -> Result<()> {
    let status = restored.status().await?;
    let (revision, keys) = restored.count_keys(None).await?;
    ensure!(
        status.cluster_id == fence.cluster_id,
        "the restored cluster has the unexpected ID {}",
        status.cluster_id
    );
    ensure!(
        revision > rebuild.highest_revision,
        "the restored revision, {revision}, is not past {}",
        rebuild.highest_revision
    );
    info!("it serves {keys} keys, at revision {revision}");
    Ok(())
}
