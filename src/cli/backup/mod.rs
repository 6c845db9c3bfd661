//! `kubeboot backup …`, and `kubeboot etcd recover`, which is a restore too.

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use tracing::warn;

use super::{
    Context, DONE, Usage,
    args::{BackupCommand, BackupSource, Confirm, Output},
    backup_list,
    etcd::{inspect, observer},
    output::{self, FORMAT_VERSION, print},
};
use crate::{
    app::Survey,
    etcd::{
        Inspection, Request, Restore,
        backup::archive::{BackupStore, BackupStoreWriter, Choice, Scope, Sign},
    },
    host::HostWriter,
    model::ClusterKey,
    reconcile::{Change, Subject},
};

/// Runs the command, and gives its exit code.
pub async fn dispatch(context: &Context, command: BackupCommand) -> Result<u8> {
    match command {
        BackupCommand::Create { key } => create(context, key).await,
        BackupCommand::List { key, source } => backup_list::list(context, key, &source).await,
        BackupCommand::Verify { key, name, source } => verify(context, key, name, &source).await,
        BackupCommand::Restore {
            key,
            from_file: Some(path),
            confirm,
            ..
        } => {
            rebuild(
                context,
                &context.survey().await?,
                &key,
                Request::File(path),
                &confirm,
            )
            .await
        }
        BackupCommand::Restore {
            key,
            name,
            source,
            confirm,
            ..
        } => restore(context, key, name, &source, &confirm).await,
    }
}

/// The error of a command that needs a backup store when the settings name none.
pub fn no_store() -> Usage {
    let message = "no backup store is named: pass --etcd-backup-store, or set `etcdBackupStore` \
                   in the config file";
    Usage(message.to_owned())
}

fn backup_store(survey: &Survey, key: &ClusterKey) -> Result<BackupStore> {
    Ok(survey.backup_store(key).ok_or_else(no_store)?)
}

/// The backups to read: this cluster's, or the one that `--from-cluster` names.
fn source_store(survey: &Survey, key: &ClusterKey, source: &BackupSource) -> Result<BackupStore> {
    let own = backup_store(survey, key)?;
    Ok(match &source.from_cluster {
        Some(cluster) => own.with_scope(Scope::Source(cluster.to_string())),
        None => own,
    })
}

fn store_writer(
    context: &Context,
    backup_store: BackupStore,
    host: &HostWriter,
) -> BackupStoreWriter {
    BackupStoreWriter::new(backup_store, host, context.settings.backups.encryption)
}

/// Fails if the store's filesystem is not mounted. An empty directory only earns a warning, since
/// the operator may well mean it.
pub(super) async fn check_mounted(backup_store: &BackupStore) -> Result<()> {
    match backup_store.find_unmounted().await? {
        Some(unmounted) if matches!(unmounted.sign, Sign::Empty(_)) => warn!("{unmounted}"),
        Some(unmounted) => bail!("{unmounted} ({})", unmounted.remedy()),
        None => {}
    }
    Ok(())
}

/// Taking a backup and trying one out change no member, so they work on another program's too.
async fn inspect_whoever_runs_it(survey: &Survey, key: &ClusterKey) -> Result<Inspection> {
    match survey.foreign_observer(key).await? {
        Some(mut observer) => observer.inspect().await,
        None => inspect(survey, key).await,
    }
}

async fn create(context: &Context, key: ClusterKey) -> Result<u8> {
    let survey = context.survey().await?;
    let backup_store = backup_store(&survey, &key)?;
    let job = inspect_whoever_runs_it(&survey, &key)
        .await?
        .backup()
        .with_context(|| Subject::Etcd(key.clone()))?;
    let change = Change::new(
        "backup",
        format!("take a backup to {backup_store}"),
        "the operator says so",
    );
    if context.dry_run {
        output::changes(context.output, true, &[change]);
        return Ok(DONE);
    }
    let taken = async {
        check_mounted(&backup_store).await?;
        let host = HostWriter::new(context.host.clone());
        job.run(&store_writer(context, backup_store, &host)).await
    };
    let subject = Subject::Backup(key);
    let name = context.journal_failure(&subject, &change, taken.await)?;
    context.journal(&subject, &[change]);
    match context.output {
        Output::Text => print(name),
        Output::Json => print(json!({"formatVersion": FORMAT_VERSION, "name": name})),
    }
    Ok(DONE)
}

async fn verify(
    context: &Context,
    key: ClusterKey,
    choice: Choice,
    source: &BackupSource,
) -> Result<u8> {
    let survey = context.survey().await?;
    let mut backup_store = source_store(&survey, &key, source)?;
    // A backup that cannot be found or read is reported first, whatever state the member is in.
    let inspection = inspect_whoever_runs_it(&survey, &key).await;
    if let Ok(inspection) = &inspection {
        backup_store = inspection.narrow_store(&backup_store);
    }
    let catalog = backup_store.catalog().await?;
    let backup = backup_store.find(&catalog, choice).await?;
    let verifier = inspection?.verifier(&context.host)?;
    let mut change = Change::new(
        "verify-backup",
        format!("restore {} into scratch space", backup.name),
        "the operator says so",
    );
    if !context.dry_run {
        let host = HostWriter::new(context.host.clone());
        let writer = store_writer(context, backup_store, &host);
        let verified = verifier.run(&host, &writer, &backup).await;
        let verification = context
            .journal_failure(&Subject::Backup(key.clone()), &change, verified)
            .with_context(|| backup.name.to_string())?;
        let against = if backup.details.is_some() {
            "which agrees with its record"
        } else {
            "and it has no record to compare with"
        };
        let verdict = if verification.is_verified {
            "verified"
        } else {
            "not marked verified, since no quorum can compare its hashes"
        };
        change.reason = format!(
            "{verdict}: it serves {} keys at revision {}, {against}",
            verification.keys, verification.revision
        );
    }
    output::changes(context.output, context.dry_run, &[change]);
    Ok(DONE)
}

/// `choice` is `None` for an undo.
async fn restore(
    context: &Context,
    key: ClusterKey,
    choice: Option<Choice>,
    source: &BackupSource,
    confirm: &Confirm,
) -> Result<u8> {
    let survey = context.survey().await?;
    let request = match choice {
        Some(choice) => Request::Backup(source_store(&survey, &key, source)?, choice),
        None => Request::Undo,
    };
    rebuild(context, &survey, &key, request, confirm).await
}

/// Plans a restore, an undo or a recovery, and runs it unless this is a dry run.
pub async fn rebuild(
    context: &Context,
    survey: &Survey,
    key: &ClusterKey,
    request: Request,
    confirm: &Confirm,
) -> Result<u8> {
    let subject = Subject::Etcd(key.clone());
    let mut observer = observer(survey, key)?;
    let inspection = observer.inspect().await.with_context(|| subject.clone())?;
    let members = inspection.member_summaries();
    if context.output == Output::Text {
        for line in &members {
            print(line);
        }
    }
    context.check(confirm, survey)?;
    let restore = Restore::plan(&observer, inspection, request)
        .await
        .context("nothing was changed")?;
    let mut changes = restore.changes();
    // The command may be cut short, and the journal must show that it was begun.
    if let Some(first) = changes.first() {
        let summary = format!("begin to {}", first.summary);
        let begun = Change::new("begin-restore", summary, "the operator says so");
        context.journal(&subject, &[begun]);
    }
    if !context.dry_run {
        let writer = HostWriter::new(context.host.clone());
        let restored = restore.run(observer, writer).await;
        match changes.first() {
            Some(first) => context.journal_failure(&subject, first, restored)?,
            None => restored?,
        }
        // The restore has waited for what follows, so that is no longer news.
        for change in &mut changes {
            change.then = None;
        }
    }
    context.journal(&subject, &changes);
    match context.output {
        Output::Text => output::changes(Output::Text, context.dry_run, &changes),
        Output::Json => print(json!({
            "formatVersion": FORMAT_VERSION,
            "dryRun": context.dry_run,
            "members": members,
            "actions": changes,
        })),
    }
    Ok(DONE)
}
