//! Writes what is stored for one addon alone: its sheet, and the Secrets of its releases.

use std::collections::BTreeSet;

use kube::core::ObjectMeta;

use crate::api::{ApiError, Writer};
use crate::observe::cluster::SYSTEM_CONFIG_MAPS;
use crate::plan::{Edit, Job};
use crate::state::archive::{self, SECRETS};
use crate::state::history::{History, Release};
use crate::state::ledger::{MOVED, Storage};
use crate::state::sheet::{self, Entries};
use crate::state::{AddonId, Inventory, SYSTEM_NAMESPACE, encode};

pub(crate) async fn write(
    writer: &Writer,
    addon: &AddonId,
    storage: Storage,
    entries: &Entries<'_>,
) -> Result<(), String> {
    if entries.is_empty() {
        return Ok(());
    }
    let (name, object) = (sheet::name(addon), entries.to_object(addon));
    let written = if storage.has_sheet {
        writer.upsert(SYSTEM_CONFIG_MAPS, &name, &object).await
    } else {
        writer.create_or_merge(SYSTEM_CONFIG_MAPS, &object).await
    };
    written
        .map(drop)
        .map_err(|error| format!("writing ConfigMap {SYSTEM_NAMESPACE}/{name}: {error}"))
}

/// Stores a finished job's release and inventory. Returns the change to its key in the ledger.
pub(super) async fn conclude(
    writer: &Writer,
    job: &Job,
    inventory: Edit<Inventory>,
) -> Result<Edit<String>, String> {
    let Job { addon, storage, .. } = job;
    if inventory == Edit::Remove {
        let removed = remove(writer, addon, *storage).await;
        removed.map_err(|error| format!("deleting its history: {error}"))?;
    }
    if storage.is_shared || inventory == Edit::Remove {
        return Ok(inventory.map(encode));
    }
    let mut history = None;
    if let Some((planned, objects)) = &job.history.after {
        let mut planned = planned.clone();
        if let Some(release) = planned.releases.last_mut() {
            release.parts = store_release(writer, addon, release, objects).await?;
        }
        history = Some(planned);
    }
    let inventory = match &inventory {
        Edit::Set(inventory) => Some(inventory),
        _ => None,
    };
    write(
        writer,
        addon,
        *storage,
        &Entries {
            inventory,
            history: history.as_ref(),
            rollback: None,
        },
    )
    .await?;
    if let Some(history) = history.filter(History::is_full)
        && let Err(error) = delete_releases_but(writer, addon, &history).await
    {
        tracing::warn!(
            "{}: its old releases stay until the next one: {error}",
            addon.name
        );
    }
    Ok(if inventory.is_some() && !storage.is_marked {
        Edit::Set(MOVED.into())
    } else {
        Edit::Keep
    })
}

/// Returns the number of Secrets. Credentials that may not create any still install addons.
async fn store_release(
    writer: &Writer,
    addon: &AddonId,
    release: &Release,
    objects: &archive::Objects,
) -> Result<u8, String> {
    let owned = (addon.clone(), release.clone(), objects.clone());
    let packed =
        tokio::task::spawn_blocking(move || archive::pack(&owned.0, &owned.1, &owned.2)).await;
    let secrets = packed.map_err(|panic| panic.to_string())?;
    for secret in &secrets {
        match writer.create_or_merge(SECRETS, secret).await {
            Ok(_) => {}
            Err(error) if error.code() == 403 => {
                tracing::warn!(
                    "{}: there will be no going back to {}: {error}",
                    addon.name,
                    release.label()
                );
                return Ok(0);
            }
            // The message may quote the Secret.
            Err(error @ ApiError::Refused(_)) => {
                return Err(format!(
                    "storing the release as a Secret: refused with status {}",
                    error.code()
                ));
            }
            Err(error) => return Err(format!("storing the release as a Secret: {error}")),
        }
    }
    Ok(secrets.len().try_into().unwrap_or(0))
}

async fn remove(writer: &Writer, addon: &AddonId, storage: Storage) -> Result<(), ApiError> {
    if !storage.has_sheet {
        return Ok(());
    }
    match delete_releases_but(writer, addon, &History::default()).await {
        Err(error) if error.code() == 403 => {
            tracing::warn!("{}: any stored releases stay: {error}", addon.name)
        }
        other => other?,
    }
    let path = format!("{SYSTEM_CONFIG_MAPS}/{}", sheet::name(addon));
    if let Some(uid) = writer
        .reader()
        .metadata(&path)
        .await?
        .and_then(|found| found.uid)
    {
        writer.delete(&path, &uid).await?;
    }
    Ok(())
}

async fn delete_releases_but(
    writer: &Writer,
    addon: &AddonId,
    kept: &History,
) -> Result<(), ApiError> {
    let needed: BTreeSet<_> = kept
        .releases
        .iter()
        .flat_map(|release| archive::names(addon, release))
        .collect();
    let unneeded = |secret: ObjectMeta| {
        secret
            .name
            .filter(|name| !needed.contains(name))
            .zip(secret.uid)
    };
    let selector = archive::selector(addon);
    for (name, uid) in writer
        .reader()
        .list_metadata(SECRETS, &[("labelSelector", &selector)], unneeded)
        .await?
    {
        writer.delete(&format!("{SECRETS}/{name}"), &uid).await?;
    }
    Ok(())
}
