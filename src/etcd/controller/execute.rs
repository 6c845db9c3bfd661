//! The writing side of a controller.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tracing::warn;

use super::actions::EtcdAction;
use crate::{
    etcd::{
        backup::{BackupJob, archive::BackupStoreWriter},
        client::{Admin, Endpoint},
        decide::Step,
        disk::{Layout, fences, read_record},
        pod::PodStep,
        state::{Provenance, Record},
    },
    host::{FileEdit, HostWriter, PUBLIC},
    reconcile::{Action, Change, Driver, Executor, Outcome, Subject},
};

/// The pod's grace period, after which kubelet kills it, and a little more.
const STOP_TIMEOUT: Duration = Duration::from_secs(35);
const STOP_POLL: Duration = Duration::from_millis(200);
/// A pod that returns before kubelet has cleared the old one away starts up to 15 s later.
pub const KUBELET_CLEAN_UP: Duration = Duration::from_secs(4);

/// How long a change waits for its backup. The snapshot is of its first moment, so the upload may go on beside the change.
const BACKUP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct EtcdExecutor {
    pub writer: HostWriter,
    /// With the driver that journals how a backup ends, if that is left running.
    pub backups: Option<(BackupStoreWriter, Driver)>,
}

impl Executor<EtcdAction> for EtcdExecutor {
    async fn execute(&self, action: &EtcdAction) -> Result<Outcome> {
        match action.clone() {
            EtcdAction::Pod(_, PodStep::Write(edit)) => return self.writer.execute(&edit).await,
            EtcdAction::Pod(layout, PodStep::CreateDataDirectory) => {
                self.writer
                    .blocking(move |writer| {
                        writer
                            .on(&layout.mount)
                            .create_directory(&layout.data(), 0o700)
                            .map(drop)
                    })
                    .await
            }
            EtcdAction::Pod(layout, PodStep::Link { after, .. }) => {
                sleep(after).await;
                self.writer
                    .blocking(move |writer| link(writer, &layout))
                    .await
            }
            EtcdAction::Pod(layout, PodStep::Unlink { .. }) => {
                self.writer
                    .blocking(move |writer| writer.remove(&layout.link()))
                    .await
            }
            EtcdAction::Pod(layout, PodStep::Hold { client_port }) => {
                ensure!(
                    !is_listening(client_port).await,
                    "etcd has started meanwhile"
                );
                self.writer
                    .blocking(move |writer| writer.remove(&layout.link()))
                    .await
            }
            EtcdAction::Pod(
                layout,
                PodStep::Restart {
                    manifest,
                    client_port,
                },
            ) => self.restart(layout, &manifest, client_port).await,
            EtcdAction::Store {
                layout,
                old,
                new,
                provenance,
                move_data_aside,
                provided_stopped,
                ..
            } => {
                ensure!(
                    !provided_stopped || !is_listening(new.addressing.client_port).await,
                    "etcd has started meanwhile"
                );
                self.writer
                    .blocking(move |writer| {
                        store(
                            writer,
                            &layout,
                            old.as_deref(),
                            &new,
                            provenance.as_deref(),
                            move_data_aside,
                        )
                    })
                    .await
            }
            EtcdAction::Backup { take, .. } => {
                return Ok(self.back_up(take, action.describe()).await);
            }
            EtcdAction::Change {
                step,
                endpoint,
                record,
            } => change(&step, &endpoint, &record).await,
        }?;
        Ok(Outcome::Done)
    }
}

impl EtcdExecutor {
    async fn back_up(&self, take: BackupJob, change: Change) -> Outcome {
        let Some((backup_store, driver)) = self.backups.clone() else {
            return Outcome::Warning("no backup store is set".to_owned());
        };
        let subject = Subject::Etcd(backup_store.backup_store.key.clone());
        let job = tokio::spawn(async move { take.run_unless_covered(&backup_store).await });
        let mut backup = Box::pin(async move { job.await? });
        match timeout(BACKUP_TIMEOUT, &mut backup).await {
            Ok(Ok(())) => Outcome::Done,
            Ok(Err(error)) => Outcome::Warning(format!("going ahead without a backup: {error:#}")),
            Err(_) => {
                tokio::spawn(driver.follow(subject, change, backup));
                Outcome::Running
            }
        }
    }

    /// kubelet takes up to 31 s to notice an edited manifest, but notices a link at once.
    async fn restart(&self, layout: Layout, manifest: &FileEdit, client_port: u16) -> Result<()> {
        let path = layout.link();
        self.writer
            .blocking(move |writer| writer.remove(&path))
            .await?;
        let stopped = async {
            while is_listening(client_port).await {
                sleep(STOP_POLL).await;
            }
        };
        let replaced = async {
            ensure!(
                timeout(STOP_TIMEOUT, stopped).await.is_ok(),
                "etcd did not stop; is kubelet running?"
            );
            sleep(KUBELET_CLEAN_UP).await;
            self.writer.execute(manifest).await.map(drop)
        };
        let replaced = replaced.await;
        self.writer
            .blocking(move |writer| link(writer, &layout))
            .await
            .and(replaced)
    }
}

pub async fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .await
        .is_ok()
}

fn link(writer: &HostWriter, layout: &Layout) -> Result<()> {
    writer.link(&layout.link(), &layout.manifest())?;
    writer.write(&layout.link_stamp(), b"", PUBLIC)
}

fn store(
    writer: &HostWriter,
    layout: &Layout,
    old: Option<&Record>,
    new: &Record,
    provenance: Option<&Provenance>,
    move_data_aside: bool,
) -> Result<()> {
    let writer = writer.on(&layout.mount);
    // An operator's command may be at work beside the agent.
    let _lock = writer.lock_directory(&layout.home())?;
    ensure!(
        read_record(writer.host(), layout)?.as_ref() == old,
        "{} changed since it was read",
        layout.record()
    );
    fences::drop_spent(&writer, layout, old)?;
    if move_data_aside {
        let kept = writer.rename(&layout.data(), &layout.name_for_old_data(Timestamp::now()))?;
        warn!(
            "{}: the old data is kept at {kept}",
            Subject::Etcd(layout.key.clone())
        );
    }
    if let Some(provenance) = provenance {
        writer.write(
            &layout.provenance(),
            provenance.to_yaml()?.as_bytes(),
            PUBLIC,
        )?;
    }
    if old == Some(new) {
        return Ok(());
    }
    writer.write(&layout.record(), new.to_yaml()?.as_bytes(), PUBLIC)
}

async fn change(step: &Step, endpoint: &Endpoint, record: &Record) -> Result<()> {
    let admin = Admin::connect(endpoint, record.cluster_id).await?;
    match step {
        Step::AddLearner { member } => admin.add_learner(&record.addressing.peer_url(member)).await,
        Step::Promote { id, .. } => admin.promote(*id).await,
        Step::Remove { member, id, .. } => {
            admin.remove(*id, &record.addressing.peer_url(member)).await
        }
        Step::MoveLeader { id, .. } => admin.move_leader(*id).await,
        Step::Disarm { id } => admin.disarm_corrupt(*id).await,
        Step::Store { .. } => bail!("a record is not stored through etcd"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        etcd::state::{FenceRequest, sample},
        host::Host,
        model::{Filesystem, HostPath, LocalVolume, Mount, Source},
    };

    #[test]
    fn a_spent_fence_does_not_bind_again_under_a_record_of_a_lower_epoch() {
        let root = tempfile::tempdir().unwrap();
        let (writer, path) = (
            HostWriter::new(Host::new(root.path(), false).unwrap()),
            HostPath::new("/"),
        );
        let source = Source::Directory(path.clone());
        let volume = LocalVolume {
            id: "v".parse().unwrap(),
            source,
            filesystem: Filesystem::Ext4,
            claims: [].into(),
        };
        let device = writer.host().device_of(&path).unwrap().unwrap();
        let layout = Layout::new(
            &Mount {
                volume,
                path,
                device,
            },
            &"main".parse().unwrap(),
        );
        let binding =
            |epoch| fences::binding(writer.host(), &layout, Some(&sample::record(epoch))).unwrap();

        fences::grant(&writer, &layout, FenceRequest::Raise(sample::fence(3))).unwrap();
        store(&writer, &layout, None, &sample::record(3), None, false).unwrap();
        assert_eq!(binding(1), [sample::fence(3)]);
        store(
            &writer,
            &layout,
            Some(&sample::record(3)),
            &sample::record(1),
            None,
            false,
        )
        .unwrap();
        assert_eq!(binding(1), []);
    }
}
