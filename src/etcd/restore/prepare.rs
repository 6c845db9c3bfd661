//! Making the new cluster's data in scratch space, and proving that it serves.

use anyhow::{Result, bail, ensure};
use tracing::info;

use super::rebuild::{Rebuild, RestoreSource};
use crate::{
    etcd::{
        backup::archive::Damaged,
        client::Endpoint,
        disk::{read_revision, read_version},
        scratch::{Scratch, ScratchSpec, keeping_leases},
        state::{Fence, View, check_can_read},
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
    let (source, has_hash) = fetch(&rebuild.source, scratch).await?;
    let (found, version) = examine(host, &source).await?;
    // A file has no record to say which etcd wrote it.
    check_can_read(&rebuild.image, version.as_deref()).map_err(anyhow::Error::msg)?;
    let revision = found.or(rebuild.revision).unwrap_or(0);
    ensure!(
        revision > 0 || !matches!(rebuild.source, RestoreSource::File(_)),
        "the file is another program's database, or a damaged one: it has no revision"
    );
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
        has_hash,
        name: addressing.etcd_name(view.me()),
        peer_url: addressing.peer_url(view.me()),
        token: fence.token.clone(),
        bump: Some(rebuild.revision_bump(revision)),
    };
    info!(
        "restoring revision {revision} into {}, and trying it out",
        scratch.data()
    );
    let restored = scratch.serve(&spec).await?;
    let session = restored.session().await?;
    let complete = async {
        // The revision has been moved forward already, so the changes get revisions that no client has seen.
        if let RestoreSource::Backup(backup_store, recipe) = &rebuild.source {
            scratch.follow(&session, backup_store, recipe).await?;
        }
        check_restored(&restored, fence, rebuild).await
    };
    keeping_leases(&session, complete).await?;
    scratch.stop().await
}

/// Gives the file to restore, and whether it ends in a hash. A backup is downloaded first.
async fn fetch(source: &RestoreSource, scratch: &Scratch) -> Result<(HostPath, bool)> {
    match source {
        RestoreSource::Backup(backup_store, recipe) => {
            let backup = &recipe.backup;
            info!(
                "downloading backup {} ({}), and checking its hashes",
                backup.name,
                size(backup.size_bytes)
            );
            Ok((scratch.fetch(backup_store, backup).await?, true))
        }
        RestoreSource::File(file) => scratch.unpack(file.clone()).await,
        RestoreSource::Database(path) => Ok((path.clone(), false)),
    }
}

/// The database's revision and its version, as far as they can be read.
async fn examine(host: &Host, database: &HostPath) -> Result<(Option<i64>, Option<String>)> {
    let host = host.clone();
    let database = database.clone();
    let read = move || {
        let version = read_version(&host, &database).map(|it| it.to_string());
        Ok((read_revision(&host, &database), version))
    };
    blocking(read).await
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
