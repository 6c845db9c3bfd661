//! The writing side of a controller.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::actions::{EtcdAction, RecordAction};
use crate::{
    etcd::{
        backup::{BackupJob, archive::BackupStoreWriter},
        client::{Admin, Endpoint},
        decide::MembershipChange,
        disk::{Layout, write},
        pod::{PodStep, pause, restart},
        state::{Departures, Record},
    },
    host::{FileEdit, HostWriter},
    reconcile::{Action, Change, Driver, Executor, Outcome, Subject},
    static_pod::is_listening,
};

/// How long a change waits for its backup.
///
/// A snapshot shows the moment at which it began, so its upload may go on beside the change.
const BACKUP_TIMEOUT: Duration = Duration::from_secs(30);

/// Carries out a controller's actions.
pub struct EtcdExecutor {
    pub writer: HostWriter,
    /// With the driver that journals how a backup ends, if that is left running.
    pub backups: Option<(BackupStoreWriter, Driver)>,
}

impl Executor<EtcdAction> for EtcdExecutor {
    async fn execute(&self, action: &EtcdAction) -> Result<Outcome> {
        match action.clone() {
            EtcdAction::Pod(layout, step) => self.change_pod(layout, step).await?,
            EtcdAction::Record(action) => self.store(action).await?,
            EtcdAction::Departures { layout, new, .. } => self.note(layout, new).await?,
            EtcdAction::Backup { job, .. } => {
                return Ok(self.back_up(job, action.describe()).await);
            }
            EtcdAction::Membership {
                change,
                endpoint,
                record,
            } => change_members(&change, &endpoint, &record).await?,
        }
        Ok(Outcome::Done)
    }
}

impl EtcdExecutor {
    async fn change_pod(&self, layout: Layout, step: PodStep) -> Result<()> {
        let writer = &self.writer;
        let pod = layout.pod();
        match step {
            PodStep::Write(edit) => writer.blocking(move |writer| edit.apply(writer)).await,
            PodStep::Issue {
                path,
                request,
                reason,
            } => {
                let identity = request.issue(Timestamp::now())?;
                let edit = FileEdit::secret(path, identity, reason).on(&layout.mount);
                writer.blocking(move |writer| edit.apply(writer)).await
            }
            PodStep::CreateDataDirectory => {
                let volume = writer.on(&layout.mount);
                volume
                    .blocking(move |volume| volume.create_directory(&layout.data(), 0o700))
                    .await?;
                Ok(())
            }
            PodStep::CorrectManagerState => {
                writer
                    .blocking(move |writer| write::correct_manager_state(writer, &layout))
                    .await
            }
            PodStep::Link { after, .. } => {
                sleep(after).await;
                writer.blocking(move |writer| pod.link(writer)).await
            }
            PodStep::Unlink { .. } => pod.remove(writer).await,
            PodStep::Hold { client_port } => {
                check_stopped(client_port).await?;
                writer.blocking(move |writer| pod.unlink(writer)).await
            }
            PodStep::Pause { .. } => pause(writer, &layout).await,
            PodStep::Restart(step) => restart(writer, &layout, *step).await,
        }
    }

    async fn store(&self, action: RecordAction) -> Result<()> {
        if action.provided_stopped {
            check_stopped(action.update.record.addressing.client_port).await?;
        }
        let store = move |writer: &HostWriter| {
            write::store(
                writer,
                &action.layout,
                action.old.as_deref(),
                &action.update.record,
                action.update.provenance.as_deref(),
                action.move_data_aside,
            )
        };
        self.writer.blocking(store).await
    }

    /// `kubeboot retire` may have added a retirement since the volume was read.
    async fn note(&self, layout: Layout, new: Departures) -> Result<()> {
        let add = move |stored: &mut Departures| {
            stored.merge(&new.retirements);
            stored.removals = new.removals;
        };
        let store = move |writer: &HostWriter| write::edit_departures(writer, &layout, add);
        self.writer.blocking(store).await
    }

    async fn back_up(&self, job: BackupJob, change: Change) -> Outcome {
        let Some((store, driver)) = self.backups.clone() else {
            return Outcome::Warning("no backup store is set".to_owned());
        };
        let subject = Subject::Etcd(store.backup_store.key.clone());
        let task = tokio::spawn(async move { job.run_unless_recent(&store).await });
        let mut backup = Box::pin(async move { task.await? });
        match timeout(BACKUP_TIMEOUT, &mut backup).await {
            Ok(Ok(())) => Outcome::Done,
            Ok(Err(error)) => Outcome::Warning(format!("going ahead without a backup: {error:#}")),
            Err(_) => {
                tokio::spawn(driver.follow(subject, change, backup));
                Outcome::Running
            }
        }
    }
}

async fn check_stopped(client_port: u16) -> Result<()> {
    ensure!(
        !is_listening(client_port).await,
        "etcd has started meanwhile"
    );
    Ok(())
}

async fn change_members(
    change: &MembershipChange,
    endpoint: &Endpoint,
    record: &Record,
) -> Result<()> {
    let admin = Admin::connect(endpoint, record.cluster_id).await?;
    let peer_url = |member| record.addressing.peer_url(member);
    match change {
        MembershipChange::AddLearner { member } => admin.add_learner(&peer_url(member)).await,
        MembershipChange::Promote { id, .. } => admin.promote(*id).await,
        MembershipChange::Remove { member, id, .. } => admin.remove(*id, &peer_url(member)).await,
        MembershipChange::MoveLeader { id, .. } => admin.move_leader(*id).await,
        MembershipChange::Disarm { id } => admin.disarm_corrupt(*id).await,
    }
}
