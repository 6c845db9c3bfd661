//! Puts the stored release that a rollback names in the place of the one that the channel names.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use super::catalog::{Addon, Catalog};
use crate::api::Reader;
use crate::format::entry::Spec;
use crate::format::manifest::Manifest;
use crate::source::Download;
use crate::state::history::{History, Release};
use crate::state::ledger::Ledger;
use crate::state::{AddonId, Record, archive};

/// The stored manifests that rollbacks have needed, by addon and content hash.
#[derive(Default)]
pub(crate) struct HeldReleases(HashMap<(AddonId, String), Arc<Manifest>>);

impl HeldReleases {
    /// Leaves an addon as it is once its channel names another release than the one rolled back.
    pub async fn substitute(&mut self, reader: &Reader, catalog: &mut Catalog, ledger: &Ledger) {
        let mut earlier = std::mem::take(&mut self.0);
        for addon in &mut catalog.addons {
            let Some(history) = ledger.histories.get(&addon.id) else {
                continue;
            };
            let Some(held) = history.held().filter(|_| !offers_another(addon, history)) else {
                continue;
            };
            let key = (addon.id.clone(), held.content_hash.clone());
            let manifest = match earlier.remove(&key) {
                Some(manifest) => Ok(manifest),
                None => read(reader, &addon.id, held).await,
            };
            if let Ok(manifest) = &manifest {
                self.0.insert(key, manifest.clone());
            }
            *addon = stored_addon(&addon.id, history, held, &addon.record.channel, manifest);
        }
    }
}

/// An earlier copy of the channel shows nothing: it may be from before the release that was left.
fn offers_another(addon: &Addon, history: &History) -> bool {
    let is_offered = |newest: &Release| {
        newest.record.is_same_release(&addon.record)
            && addon
                .content_hash()
                .is_none_or(|hash| hash == newest.content_hash)
    };
    addon.outdated.is_none() && !history.newest().is_some_and(is_offered)
}

/// The addon as if a channel offered this release.
pub(crate) fn stored_addon(
    id: &AddonId,
    history: &History,
    release: &Release,
    channel: &str,
    manifest: Result<Arc<Manifest>, String>,
) -> Addon {
    let left = history
        .newest()
        .and_then(|newest| newest.needs_rolling_update);
    Addon {
        id: id.clone(),
        spec: Spec {
            manifest_hash: release.record.manifest_hash.clone(),
            needs_pki: release.needs_pki,
            needs_rolling_update: left.or(release.needs_rolling_update),
            ..Spec::default()
        },
        record: Record {
            channel: channel.into(),
            ..release.record.clone()
        },
        source: format!("release {}", release.number),
        manifest: manifest.map_or_else(Download::Failed, Download::Done),
        outdated: None,
        rollback: history.rollback.clone(),
    }
}

/// Reads a release out of its Secrets.
pub(crate) async fn read(
    reader: &Reader,
    id: &AddonId,
    release: &Release,
) -> Result<Arc<Manifest>, String> {
    let problem = |what: &str| format!("cannot read {} back: {what}", release.label());
    let mut secrets = Vec::new();
    for name in archive::names(id, release) {
        let found = reader
            .get::<Secret>(&format!("{}/{name}", archive::SECRETS))
            .await;
        let found = found.map_err(|error| problem(&error.to_string()))?;
        secrets.push(found.ok_or_else(|| problem(&format!("Secret kube-system/{name} is gone")))?);
    }
    let release = release.clone();
    let unpacked = tokio::task::spawn_blocking(move || archive::unpack(&release, secrets)).await;
    unpacked
        .ok()
        .flatten()
        .map(Arc::new)
        .ok_or_else(|| problem("its Secrets are damaged"))
}
