//! `kubeboot backup …`. Taking and verifying a backup are here, with what the others share.

mod args;
mod get;
mod keys;
mod list;
mod restore;

use anyhow::{Context as _, Result, bail, ensure};
pub use args::BackupCommand;
use args::BackupSource;
pub(super) use restore::rebuild;
use serde_json::json;
use tracing::warn;

use super::{
    Context, DONE, Usage,
    args::Output,
    etcd::inspect,
    output::{self, FORMAT_VERSION, print},
    usage,
};
use crate::{
    app::Survey,
    etcd::{
        Inspection,
        backup::archive::{BackupStore, BackupStoreWriter, Choice, Scope, Sign, read_identities},
    },
    host::HostWriter,
    model::ClusterKey,
    reconcile::{Change, Subject},
};

/// Runs the command, and gives its exit code.
pub(super) async fn dispatch(context: &Context, command: BackupCommand) -> Result<u8> {
    match command {
        BackupCommand::Create { key } => create(context, key).await,
        BackupCommand::List { key, source } => list::list(context, key, &source).await,
        BackupCommand::Verify { key, name, source } => verify(context, key, name, &source).await,
        BackupCommand::Restore(arguments) => restore::restore(context, arguments).await,
        BackupCommand::Get(arguments) => get::get(context, arguments).await,
        BackupCommand::RestoreKeys { name, source } => keys::restore(context, name, &source).await,
    }
}

/// The error of a command that needs a backup store when the settings name none.
fn no_store() -> Usage {
    let message = "no backup store is named: pass --etcd-backup-store, or set `etcdBackupStore` \
                   in the config file";
    Usage(message.to_owned())
}

fn backup_store(survey: &Survey, key: &ClusterKey) -> Result<BackupStore> {
    Ok(survey.backup_store(key).ok_or_else(no_store)?)
}

/// Whose backups a command reads, and with which identities. A pipe gives those only once.
struct Source {
    scope: Option<Scope>,
    identities: Vec<age::x25519::Identity>,
}

impl Source {
    fn read(flags: &BackupSource) -> Result<Self> {
        Ok(Self {
            scope: flags
                .from_cluster
                .as_ref()
                .map(|it| Scope::Source(it.to_string())),
            identities: read_identities(&flags.identity).map_err(usage)?,
        })
    }

    /// This cluster's backups, or those of the one that `--from-cluster` names.
    fn store(&self, survey: &Survey, key: &ClusterKey) -> Result<BackupStore> {
        let own = backup_store(survey, key)?.with_identities(self.identities.clone());
        Ok(match &self.scope {
            Some(scope) => own.with_scope(scope.clone()),
            None => own,
        })
    }
}

/// The cluster that holds Kubernetes' objects.
fn main_key() -> Result<ClusterKey> {
    "main".parse().map_err(anyhow::Error::msg)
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
    let mut backup_store = Source::read(source)?.store(&survey, &key)?;
    // A backup that cannot be found or read is reported first, whatever state the member is in.
    let inspection = inspect_whoever_runs_it(&survey, &key).await;
    if let Ok(inspection) = &inspection {
        backup_store = inspection.narrow_store(&backup_store);
    }
    let catalog = backup_store.catalog().await?;
    let backup = backup_store.find(&catalog, choice).await?;
    ensure!(
        backup.is_encrypted() || source.identity.is_empty(),
        "backup {} is not encrypted, so it proves nothing about --identity; have the agents been \
         restarted since etcdBackupRecipients was set?",
        backup.name
    );
    backup_store.check_can_open(&catalog, &backup).await?;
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
        if let Some(replayed) = verification.replayed {
            change.reason += &format!("; {replayed}");
        }
    }
    output::changes(context.output, context.dry_run, &[change]);
    Ok(DONE)
}
