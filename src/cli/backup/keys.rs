//! `kubeboot backup restore-keys`. It never replaces a file.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tracing::{info, warn};

use super::{Source, args::BackupSource, main_key};
use crate::{
    cli::{Context, DONE, output},
    etcd::backup::archive::{BackupName, BackupStore, Choice, ClusterKeys},
    host::{FileEdit, Host, HostWriter},
    model::{HostPath, join, yaml},
    reconcile::{Action, Executor, Subject},
};

/// Files that are of use only together, with their texts. The private one comes first.
struct Group {
    files: Vec<(HostPath, String)>,
    backup: BackupName,
}

pub async fn restore(
    context: &Context,
    choice: Option<Choice>,
    source: &BackupSource,
) -> Result<u8> {
    let source = Source::read(source)?;
    let store = source.store(&context.survey().await?, &main_key()?)?;
    let mut edits = Vec::new();
    let mut conflicts = Vec::new();
    for group in gather(&store, choice).await? {
        match group.plan(&context.host)? {
            Ok(more) => edits.extend(more),
            // A master that had no CA may have made one. etcd's data does not depend on it.
            Err(path) if is_etcds(&path) => warn!(
                "{path} stays, though the backup has another; every master must have the same, and \
                 earlier backups then open only with --identity"
            ),
            Err(path) => conflicts.push(path),
        }
    }
    ensure!(
        conflicts.is_empty(),
        "nothing was changed: the backup has other keys than {}; move those away if you want the backup's",
        join(conflicts, " and ")
    );
    let changes = Vec::from_iter(edits.iter().map(Action::describe));
    if !context.dry_run {
        let writer = HostWriter::new(context.host.clone());
        for edit in &edits {
            writer.execute(edit).await?;
        }
    }
    if changes.is_empty() {
        info!("this master lacks none of the keys");
    }
    context.journal(&Subject::Pki, &changes);
    output::changes(context.output, context.dry_run, &changes);
    Ok(DONE)
}

fn is_etcds(path: &HostPath) -> bool {
    path.as_str().starts_with("/etc/kubernetes/pki/etcd")
}

/// A master that was restored without its keys takes backups that lack them. So each file comes
/// from the newest backup that has it.
async fn gather(store: &BackupStore, choice: Option<Choice>) -> Result<Vec<Group>> {
    let catalog = store.catalog().await?;
    let first = store
        .find(&catalog, choice.unwrap_or(Choice::Latest))
        .await?
        .name;
    let mut names = vec![first];
    if choice.is_none() {
        names.extend(catalog.whole().rev().map(|(name, _)| name).skip(1));
    }
    let mut groups = BTreeMap::new();
    let mut seen = Vec::new();
    for name in names {
        let mut new = store.key_files(name).await;
        new.retain(|path| !seen.contains(path));
        if new.is_empty() {
            continue;
        }
        let read = async {
            store
                .check_can_open(&catalog, &store.find(&catalog, Choice::Named(name)).await?)
                .await?;
            store.cluster_keys(name).await
        };
        match read.await {
            Ok(keys) => {
                for (place, files) in groups_in(&keys, store) {
                    groups.entry(place).or_insert(Group {
                        files,
                        backup: name,
                    });
                }
            }
            Err(error) if groups.is_empty() => return Err(error),
            Err(error) => warn!("{} stays out: {error:#}", join(&new, ", ")),
        }
        seen.extend(new);
    }
    if groups.is_empty() {
        bail!("no backup that was looked at in {store} holds keys; only encrypted ones do");
    }
    Ok(groups.into_values().collect())
}

/// Only the usual pairs and the encryption config, whatever else the backup names. Each comes with
/// its place in that list.
fn groups_in(keys: &ClusterKeys, store: &BackupStore) -> Vec<(usize, Vec<(HostPath, String)>)> {
    let pairs = ClusterKeys::pairs(&store.key).into_iter();
    let mut wanted = Vec::from_iter(pairs.map(|[public, private]| vec![private, public]));
    if keys
        .encryption_config_text()
        .is_some_and(|text| is_encryption_config(text))
    {
        wanted.push(Vec::from_iter(keys.encryption_config.clone()));
    }
    let mut groups = Vec::new();
    for (place, paths) in wanted.into_iter().enumerate() {
        let with_text = |path: HostPath| Some((path.clone(), keys.files.get(&path)?.clone()));
        let files = Vec::from_iter(paths.into_iter().filter_map(with_text));
        if !files.is_empty() {
            groups.push((place, files));
        }
    }
    groups
}

/// It goes to whatever path the backup names, so it must not be a pod or a script.
fn is_encryption_config(text: &str) -> bool {
    match yaml::parse_documents("", text).as_deref() {
        Ok([document]) => document["kind"] == "EncryptionConfiguration",
        _ => false,
    }
}

impl Group {
    /// The files that the host lacks, or one that it has with other content.
    fn plan(self, host: &Host) -> Result<Result<Vec<FileEdit>, HostPath>> {
        let reason = format!("it is in backup {}", self.backup);
        let mut edits = Vec::new();
        let mut has_same_key = false;
        for (index, (path, text)) in self.files.into_iter().enumerate() {
            let is_private = index == 0;
            match host.read_text(&path)? {
                None if is_private => edits.push(FileEdit::secret(path, text, &reason)),
                None => edits.push(FileEdit::certificate(path, text, &reason)),
                Some(found) if found.trim() == text.trim() => has_same_key = true,
                // A certificate may have been renewed for the same key.
                Some(_) if has_same_key => {}
                Some(_) => return Ok(Err(path)),
            }
        }
        Ok(Ok(edits))
    }
}
