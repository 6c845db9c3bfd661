//! `kubeboot backup …`, and `kubeboot etcd recover`, which is a restore too.

use anyhow::{Context as _, Result};
use futures::{StreamExt, stream};
use serde_json::json;
use tracing::warn;

use super::{
    Context, DONE, Usage,
    args::{Confirm, Output},
    etcd::{inspect, planner},
    output::{self, FORMAT_VERSION, print},
};
use crate::{
    app::{Identity, Survey},
    backup::{Choice, Shelf, ShelfWriter, Summary},
    etcd::{Request, Restore, backup_subject, subject},
    host::HostWriter,
    model::{ClusterKey, size},
    reconcile::Change,
};

/// How many backups' small files are read at once.
const READS: usize = 16;

fn no_store() -> Usage {
    Usage("no backup store is named: pass --etcd-backup-store, or set `etcdBackupStore` in the config file".to_owned())
}

fn shelf(survey: &Survey, key: &ClusterKey) -> Result<Shelf> {
    Ok(survey.wiring.shelf(key).ok_or_else(no_store)?)
}

pub async fn create(context: &Context, key: ClusterKey) -> Result<u8> {
    let survey = context.survey().await?;
    let shelf = shelf(&survey, &key)?;
    let take = inspect(&survey, &key).await?.backup().with_context(|| subject(&key))?;
    let change = [Change::new("backup", format!("take a backup to {shelf}"), "the operator says so")];
    if context.dry_run {
        output::changes(context.output, true, &change);
        return Ok(DONE);
    }
    let name = take.run(&ShelfWriter::new(shelf, context.settings.backups.encryption)).await?;
    context.journal(&backup_subject(&key), &change);
    match context.output {
        Output::Text => print(name),
        Output::Json => print(json!({"formatVersion": FORMAT_VERSION, "name": name})),
    }
    Ok(DONE)
}

/// It needs nothing but the store, so it works from a laptop.
pub async fn list(context: &Context, key: ClusterKey) -> Result<u8> {
    let place = Identity::find(&context.settings).await?.backup_store(&context.settings);
    let shelf = Shelf::new(place.ok_or_else(no_store)?, key);
    let catalog = shelf.catalog().await?;
    // One unreadable record must not hide the other backups.
    let summary = async |(name, entry)| {
        shelf.summary(name, entry).await.unwrap_or_else(|error| {
            warn!("{error:#}");
            Summary::bare(name, entry)
        })
    };
    let backups: Vec<_> = stream::iter(catalog.whole()).map(summary).buffered(READS).collect().await;
    if backups.is_empty() {
        warn!("{shelf} holds no backup, or does not exist");
    }
    if context.output == Output::Json {
        print(json!({"formatVersion": FORMAT_VERSION, "backups": backups}));
    } else {
        let heading = ["NAME", "AGE", "SIZE", "REVISION", "KEYS", "ETCD", "VERIFIED"].map(String::from).into();
        output::table(&std::iter::once(heading).chain(backups.iter().map(cells)).collect::<Vec<_>>());
    }
    Ok(DONE)
}

fn cells(backup: &Summary) -> Vec<String> {
    let origin = backup.details.as_ref().map(|details| &details.origin);
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let verified = backup.verification.as_ref().map_or("no".to_owned(), |verdict| match &verdict.damage {
        Some(damage) => format!("DAMAGED: {damage}"),
        None => format!("{} ago", output::age(verdict.at)),
    });
    vec![
        backup.name.to_string(),
        output::age(backup.name.time),
        size(backup.size_bytes),
        or_dash(origin.map(|origin| origin.revision.to_string())),
        or_dash(origin.map(|origin| origin.keys.to_string())),
        or_dash(backup.etcd_version.clone()),
        verified,
    ]
}

pub async fn verify(context: &Context, key: ClusterKey, choice: Choice) -> Result<u8> {
    let survey = context.survey().await?;
    let shelf = shelf(&survey, &key)?;
    let backup = shelf.find(&shelf.catalog().await?, choice).await?;
    let verifier = inspect(&survey, &key).await?.verifier();
    let mut change =
        Change::new("verify-backup", format!("restore {} into scratch space", backup.name), "the operator says so");
    if !context.dry_run {
        let (host, writer) = (
            HostWriter::new(context.settings.host.clone()),
            ShelfWriter::new(shelf, context.settings.backups.encryption),
        );
        let contents = verifier.run(&host, &writer, &backup).await.with_context(|| backup.name.to_string())?;
        let against = if backup.details.is_some() {
            "which agrees with its record"
        } else {
            "and it has no record to compare with"
        };
        change.reason =
            format!("verified: it serves {} keys at revision {}, {against}", contents.keys, contents.revision);
    }
    output::changes(context.output, context.dry_run, &[change]);
    Ok(DONE)
}

/// `choice` is `None` for an undo.
pub async fn restore(context: &Context, key: ClusterKey, choice: Option<Choice>, confirm: &Confirm) -> Result<u8> {
    let survey = context.survey().await?;
    let request = match choice {
        Some(choice) => Request::Backup(shelf(&survey, &key)?, choice),
        None => Request::Undo,
    };
    rebuild(context, &survey, &key, request, confirm).await
}

pub async fn rebuild(
    context: &Context,
    survey: &Survey,
    key: &ClusterKey,
    request: Request,
    confirm: &Confirm,
) -> Result<u8> {
    let mut planner = planner(survey, key)?;
    let inspection = planner.inspect().await.with_context(|| subject(key))?;
    let holdings = inspection.holdings();
    if context.output == Output::Text {
        holdings.iter().for_each(print);
    }
    context.check(confirm, survey)?;
    let restore = Restore::plan(&planner, inspection, request).await.context("nothing was changed")?;
    let mut changes = restore.changes();
    // The command may be cut short, and the journal must show that it was begun.
    let begun = changes
        .first()
        .map(|first| Change::new("begin-restore", format!("begin to {}", first.summary), "the operator says so"));
    context.journal(&subject(key), begun.as_slice());
    if !context.dry_run {
        restore.run(planner, HostWriter::new(context.settings.host.clone())).await?;
        // It has waited for what follows.
        changes.iter_mut().for_each(|change| change.then = None);
    }
    context.journal(&subject(key), &changes);
    match context.output {
        Output::Text => output::changes(Output::Text, context.dry_run, &changes),
        Output::Json => print(
            json!({"formatVersion": FORMAT_VERSION, "dryRun": context.dry_run, "members": holdings, "actions": changes}),
        ),
    }
    Ok(DONE)
}
