//! `kubeboot adopt kubeadm` and `kubeboot release`.

use anyhow::{Context as _, Result, ensure};

use super::{Context, DONE, args::Confirm, output};
use crate::{
    app::Survey,
    config::Cloud,
    etcd::{
        adoption::{Direction, Handover, HandoverSubject, Surroundings},
        backup::archive::{BackupBackend, BackupStore, BackupStoreWriter, Scope},
    },
    host::{HostWriter, blocking},
    kubernetes::{ApiAccess, LocalApiServer},
    model::{ClusterKey, HostPath, Source},
    reconcile::{Change, Subject},
};

const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
/// For the backup before a switch, where the settings name no store.
const LOCAL_STORE: &str = "/var/lib/kubeboot/backups";

pub async fn adopt(context: &Context, confirm: &Confirm) -> Result<u8> {
    hand_over(context, Direction::Adopt, confirm).await
}

pub async fn release(context: &Context, confirm: &Confirm) -> Result<u8> {
    hand_over(context, Direction::Release, confirm).await
}

async fn hand_over(context: &Context, direction: Direction, confirm: &Confirm) -> Result<u8> {
    let survey = context.survey().await?;
    context.check(confirm, &survey)?;
    let found = find_subject(context, &survey, direction).await;
    let Some(subject) = found.context("nothing was changed")? else {
        let holder = if direction == Direction::Adopt {
            "kubeboot"
        } else {
            "kubeadm"
        };
        tracing::info!("{holder} has this master's member already");
        output::changes(context.output, context.dry_run, &[]);
        return Ok(DONE);
    };
    let is_unlisted = subject.volume.is_unlisted();
    ensure!(
        !is_unlisted || matches!(context.settings.cloud, Cloud::Metal { .. }),
        "nothing was changed: no volume is tagged for this master; to leave the data in place, set `cloud: metal`"
    );
    let volume = subject.volume.clone();
    let key = subject.foreign.member.key.clone();
    let observer = survey.observer_of(&subject.foreign).await;
    let api_server = LocalApiServer {
        api: ApiAccess::new(context.host.clone(), vec![HostPath::new(ADMIN_KUBECONFIG)]),
        address: survey.address(),
    };
    let handover = Handover::plan(subject, observer, api_server)
        .await
        .context("nothing was changed")?;
    let store = backup_store(context, &survey, &key);
    if handover.takes_backup() && survey.backup_store(&key).is_some() {
        super::backup::check_mounted(&store)
            .await
            .context("nothing was changed")?;
    }
    let changes = handover.changes(&store.to_string());
    if context.dry_run {
        output::changes(context.output, true, &changes);
        return Ok(DONE);
    }

    let writer = HostWriter::new(context.host.clone());
    let mount = match &volume.source {
        Source::Directory(path) if is_unlisted => context.host.directory_as_volume(path, &key)?,
        _ => survey.mount(&volume, writer.clone()).await?,
    };
    if survey.backup_store(&key).is_none() {
        writer.create_directory(&HostPath::new(LOCAL_STORE).join(&key), 0o700)?;
    }
    let backups = BackupStoreWriter::new(store, &writer, context.settings.backups.encryption);
    // The command may be cut short, and the journal must show that it was begun.
    let begun = Change::new(
        "begin-handover",
        format!("begin to {direction} the member"),
        "the operator says so",
    );
    context.journal(&Subject::Adoption, std::slice::from_ref(&begun));
    let result = handover.run(writer, &mount, &backups).await;
    context.journal_failure(&Subject::Adoption, &begun, result)?;
    context.journal(&Subject::Adoption, &changes);
    output::changes(context.output, false, &changes);
    Ok(DONE)
}

async fn find_subject(
    context: &Context,
    survey: &Survey,
    direction: Direction,
) -> Result<Option<HandoverSubject>> {
    let find = |around: Surroundings| {
        let host = context.host.clone();
        blocking(move || HandoverSubject::find(&host, &around, direction))
    };
    let mut around = survey.surroundings();
    let found = find(around.clone()).await?;
    let Some(subject) = found.as_ref().filter(|it| it.foreign.lacks_names) else {
        return Ok(found);
    };
    let observer = survey.observer_of(&subject.foreign).await;
    around.etcd_names = subject
        .foreign
        .ask_names(observer)
        .await
        .context("this master's etcd cannot be asked for its members")?;
    let found = find(around).await?;
    ensure!(
        found.iter().all(|it| !it.foreign.lacks_names),
        "a member has been added, and has never started"
    );
    Ok(found)
}

fn backup_store(context: &Context, survey: &Survey, key: &ClusterKey) -> BackupStore {
    survey.backup_store(key).unwrap_or_else(|| {
        let backend = BackupBackend::Directory(context.host.clone(), HostPath::new(LOCAL_STORE));
        let scope = Scope::Own {
            name: survey.cluster().to_string(),
            lineage: None,
        };
        BackupStore::new(backend, key.clone(), scope).with_keyring(survey.keyring())
    })
}
