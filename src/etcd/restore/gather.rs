//! Reads the facts that a restore's rules need: the journal, the backup store, the disk and the
//! clock. Nothing here writes.
//!
//! The store is read only when the rules need it, so that a restore whose data is in place can be
//! finished with `latest` while the store is down.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::{
    journal::Journal,
    plan::{self, Goal, RestoreAction, RestorePlan, Resumption},
    rebuild::{Rebuild, RestoreSource, check_recovery},
    wanted::Wanted,
};
use crate::{
    etcd::{
        backup::{
            archive::{
                BackupStore, Choice, SnapshotFile,
                stream::{History, Recipe, Selection},
            },
            lineage,
        },
        decide::image_for_restore,
        disk::{DATABASE, Layout, read_revision},
        observe::Observation,
        scratch::{check_can_bump, check_room, room, snapshot_size},
        state::{Id, check_can_read},
    },
    host::{Host, blocking},
    model::{HostPath, Image, MemberName},
};

/// What the operator asks for.
pub enum Request {
    /// Replace the cluster with a backup, or with a point in the stream of changes.
    Backup(BackupStore, Wanted),
    /// Replace the cluster with the snapshot in this file.
    File(PathBuf),
    /// Call off the last restore, or go back to the data that it moved aside.
    Undo,
    /// Replace a cluster that has lost its quorum with this member's data.
    Recover {
        /// The members that will not return.
        gone: Vec<MemberName>,
        /// Go ahead even if another member has newer data.
        accept_older: bool,
    },
}

/// Works out what `request` would do, and whether it may.
pub async fn plan_restore(
    host: &Host,
    seen: &Observation,
    mut request: Request,
) -> Result<RestorePlan> {
    let view = &seen.view;
    let stored = on_volume(host, &seen.layout, Journal::read).await?;
    let now = Timestamp::now();
    if let Request::Backup(backup_store, _) = &mut request {
        *backup_store = backup_store.with_lineage(lineage(view));
    }

    let mut chosen = None;
    let goal = match &request {
        Request::Backup(backup_store, wanted) => {
            let interrupted = plan::interrupted_backup(stored.as_ref(), view, now);
            match interrupted.and_then(|name| Some((wanted.resumes(&name)?, name))) {
                Some((resolved, name)) => {
                    chosen = Some(Chosen::Earlier(resolved));
                    Goal::Backup { name }
                }
                None => {
                    let found = find(seen, backup_store, wanted.resolve()).await?;
                    let name = wanted.journal_name(&found.recipe);
                    chosen = Some(Chosen::Found(Box::new(found)));
                    Goal::Backup { name }
                }
            }
        }
        Request::File(path) => Goal::Backup {
            name: std::path::absolute(path)?.display().to_string(),
        },
        Request::Undo => Goal::Undo,
        Request::Recover { .. } => Goal::Recover,
    };
    let is_resumed = matches!(chosen, Some(Chosen::Earlier(_)));
    let (journal, action) = match plan::resume(stored.as_ref(), goal, view, now)? {
        Resumption::Finish(journal) => (journal, RestoreAction::Finish),
        Resumption::Withdraw(journal) => (journal, RestoreAction::Withdraw),
        Resumption::Rebuild(journal) => {
            let rebuild = examine_source(host, seen, request, chosen, &journal).await?;
            rebuild.check_enough_agents(view)?;
            (journal, RestoreAction::Rebuild(Box::new(rebuild)))
        }
    };
    Ok(RestorePlan {
        journal,
        action,
        is_resumed,
    })
}

/// What a request for a backup stands for.
enum Chosen {
    /// What an interrupted restore had chosen. It is looked up only if it is still needed.
    Earlier(Selection),
    Found(Box<Found>),
}

/// What the store says of the source of a restore.
struct Found {
    recipe: Recipe,
    /// The highest revision that it shows any cluster of ours to have reached.
    highest_revision: i64,
    /// The clusters that a restore from it replaces.
    supersedes: Vec<Id>,
}

async fn find(seen: &Observation, backup_store: &BackupStore, wanted: Selection) -> Result<Found> {
    let mut catalog = backup_store.catalog().await?;
    let history = match backup_store.history(&catalog).await {
        // A snapshot by itself needs no stream.
        Err(_) if matches!(wanted, Selection::Backup(_)) => History::default(),
        history => history?,
    };
    let recipe = backup_store
        .recipe(&catalog, &history, wanted, seen.live_point())
        .await?;

    // If every disk is gone, only the store shows how far the cluster had come.
    catalog.drop_future(Timestamp::now());
    let newest = backup_store.find(&catalog, Choice::Latest).await;
    let newest_details = newest.ok().and_then(|newest| newest.details);
    // Restoring another cluster's backup does not replace that cluster.
    let is_ours =
        backup_store.owner().is_some() && catalog.entries.contains_key(&recipe.backup.name);
    let mut highest_revision = history.highest_revision();
    let mut supersedes = Vec::new();
    for details in newest_details.iter().chain(&recipe.backup.details) {
        highest_revision = highest_revision.max(details.origin.revision);
        if is_ours && let Ok(id) = details.origin.cluster_id.parse() {
            supersedes.push(id);
        }
    }
    Ok(Found {
        recipe,
        highest_revision,
        supersedes,
    })
}

/// Checks that the journal's source can be restored here, and reads what a rebuild needs of it.
async fn examine_source(
    host: &Host,
    seen: &Observation,
    request: Request,
    chosen: Option<Chosen>,
    journal: &Journal,
) -> Result<Rebuild> {
    let view = &seen.view;
    let image = image_for_restore(view);
    check_can_bump(&image)?;
    if let Request::Backup(backup_store, _) = &request
        && let Some(chosen) = chosen
    {
        let found = match chosen {
            Chosen::Earlier(resolved) => find(seen, backup_store, resolved).await?,
            Chosen::Found(found) => *found,
        };
        return examine_backup(host, seen, backup_store, found, image).await;
    }

    if let Request::File(path) = request {
        let file = blocking(move || SnapshotFile::open(&path)).await?;
        return Ok(Rebuild::new(view, RestoreSource::File(file), image, None));
    }
    let path = match plan::source_directory(journal, view) {
        Some(directory) => {
            let parent = seen.layout.old_data_parent();
            parent.join(directory).join(DATABASE)
        }
        None => seen.layout.database(),
    };
    let database = path.clone();
    let revision = on_volume(host, &seen.layout, move |host, layout| {
        examine_database(host, layout, &database)
    })
    .await?;
    let mut rebuild = Rebuild::new(view, RestoreSource::Database(path), image, Some(revision));
    if let Request::Recover { gone, accept_older } = request {
        check_recovery(view, &gone, revision, accept_older)?;
        rebuild.gone = Some(gone);
    }
    Ok(rebuild)
}

async fn examine_backup(
    host: &Host,
    seen: &Observation,
    backup_store: &BackupStore,
    found: Found,
    image: Image,
) -> Result<Rebuild> {
    let backup = &found.recipe.backup;
    check_can_read(&image, backup.etcd_version.as_deref()).map_err(anyhow::Error::msg)?;
    let room = on_volume(host, &seen.layout, |host, layout| room(host, layout, 2)).await?;
    check_room(room, snapshot_size(backup))?;

    let revision = backup
        .details
        .as_ref()
        .map(|details| details.origin.revision);
    let source = RestoreSource::Backup(backup_store.clone(), Box::new(found.recipe));
    let mut rebuild = Rebuild::new(&seen.view, source, image, revision);
    rebuild.highest_revision = rebuild.highest_revision.max(found.highest_revision);
    rebuild.supersedes.extend(found.supersedes);
    Ok(rebuild)
}

/// Checks that a copy of the database fits on the volume, and gives its revision.
fn examine_database(host: &Host, layout: &Layout, path: &HostPath) -> Result<i64> {
    let Some(metadata) = host.metadata(path)? else {
        bail!("this master holds no data to rebuild from: {path} does not exist");
    };
    check_room(room(host, layout, 1)?, metadata.len())?;
    read_revision(host, path).with_context(|| format!("{path} is not a readable etcd database"))
}

/// Runs a read of the member's volume where it may block.
async fn on_volume<T: Send + 'static>(
    host: &Host,
    layout: &Layout,
    read: impl FnOnce(&Host, &Layout) -> Result<T> + Send + 'static,
) -> Result<T> {
    let host = host.clone();
    let layout = layout.clone();
    blocking(move || read(&host, &layout)).await
}
