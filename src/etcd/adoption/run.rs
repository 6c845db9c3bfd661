//! The order of a handover's steps, and going back if the member does not come up.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{ConstantBuilder, Retryable};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{
    Direction, Foreign, Handover, checks::check_all_well, cluster_note::ClusterNote,
    plan::members_with_agents, switch::Switch,
};
use crate::{
    etcd::{
        backup::{BackupJob, BackupReason, archive::BackupStoreWriter},
        client::hand_over_leadership,
        disk::Custody,
    },
    host::HostWriter,
    kubernetes::Readiness,
    model::{HostPath, Mount},
};

const LOCK: &str = "/run/kubeboot/handover.lock";
const POLL: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
/// kubelet starts an etcd that has exited again within this. One that stays down is not waited for.
const CRASH_TIMEOUT: Duration = Duration::from_secs(15);

impl Direction {
    fn opposite(self) -> Self {
        match self {
            Self::Adopt => Self::Release,
            Self::Release => Self::Adopt,
        }
    }
}

impl Handover {
    /// Returns when the member serves in its new hands, and the API server beside it is ready.
    pub async fn run(
        mut self,
        writer: HostWriter,
        mount: &Mount,
        backups: &BackupStoreWriter,
    ) -> Result<()> {
        let lock = writer
            .blocking(|writer| writer.try_lock(&HostPath::new(LOCK)))
            .await?;
        let _lock = lock.context("another `adopt` or `release` is running on this master")?;
        let mut switch = self
            .prepare(writer, mount, backups)
            .await
            .context("the member was not touched")?;
        let direction = self.direction;
        let Err(failure) = self.switch(&mut switch, direction).await else {
            return self.finish(&mut switch, direction).await;
        };
        warn!("going back: {failure:#}");
        let back = direction.opposite();
        let outcome = match self.switch(&mut switch, back).await {
            Ok(()) => self.finish(&mut switch, back).await,
            Err(error) => Err(error),
        };
        Err(failure.context(match outcome {
            Ok(()) => "the member did not come up, and is back as it was".to_owned(),
            Err(error) => format!(
                "going back failed too ({error:#}); mend that, and run `adopt kubeadm` or `release`"
            ),
        }))
    }

    async fn prepare(
        &mut self,
        writer: HostWriter,
        mount: &Mount,
        backups: &BackupStoreWriter,
    ) -> Result<Switch> {
        let layout = self.place(writer.host(), mount).await?;
        let mut switch = Switch {
            writer,
            layout,
            note: self.note.clone(),
        };
        let running = switch.pod().await?;
        if !self.is_resumed && self.direction == Direction::Adopt {
            switch.note.pod_uid = Some(running.uid().to_owned());
        }
        if self.takes_backup() {
            let job =
                BackupJob::new(&self.seen, BackupReason::Restart).context("no member serves")?;
            job.run(backups).await.context("the backup failed")?;
        }
        if !self.takes_member_down {
            return Ok(switch);
        }
        // The backup took time, and another master may have had its turn meanwhile.
        let record = &switch.note.record;
        let cluster = ClusterNote::read(&self.api_server).await?;
        self.look().await?;
        check_all_well(&self.seen.view, record)?;
        cluster.take_turn(record, &switch.note.manifest).await?;
        if let Some(successor) = hand_over_leadership(&self.seen.view, &self.seen.endpoints).await?
        {
            info!("moved the leadership to {successor}");
        }
        Ok(switch)
    }

    async fn look(&mut self) -> Result<()> {
        self.seen = self.observer.inspect().await?.seen;
        Ok(())
    }

    async fn switch(&mut self, switch: &mut Switch, direction: Direction) -> Result<()> {
        let mut mount = switch.layout.mount.clone();
        if direction == Direction::Release {
            // The data leaves the volume, and any directory will do to ask the cluster from.
            mount = switch
                .writer
                .host()
                .directory_as_volume(&HostPath::new("/"), &switch.layout.key)?;
        }
        Foreign::new(mount, switch.note.record.clone()).show_to(&mut self.observer);
        // A run that was killed in its last steps has nothing left to restart.
        let is_there = self.is_resumed
            && !self.takes_member_down
            && direction == self.direction
            && self.seen.view.is_healthy(self.seen.view.me())
            && switch
                .check_container(direction == Direction::Adopt)
                .await
                .is_ok();
        match direction {
            Direction::Adopt => {
                note_custody(switch, Custody::Adopting).await?;
                if !is_there {
                    info!("restarting etcd in kubeboot's pod");
                    switch
                        .to_kubeboot(
                            self.seen
                                .credentials
                                .clone()
                                .context("the member has no TLS")?,
                        )
                        .await?;
                }
            }
            Direction::Release => {
                note_custody(switch, Custody::Releasing).await?;
                info!("restarting etcd in kubeadm's pod");
                switch.to_kubeadm().await?;
            }
        }
        self.wait_until_back(switch, direction).await
    }

    async fn wait_until_back(&mut self, switch: &Switch, direction: Direction) -> Result<()> {
        let deadline = Instant::now() + self.seen.view.desired.restart_timeout;
        let mut last_uncrashed = Instant::now();
        let mut last_logged = Instant::now();
        loop {
            let container = switch.check_container(direction == Direction::Adopt).await;
            let has_container = container.is_ok();
            let lack = match self.look().await.and(container) {
                Ok(()) => self.what_is_lacking().await,
                Err(error) => Some(format!("{error:#}")),
            };
            let Some(lack) = lack else {
                return Ok(());
            };
            if last_logged.elapsed() > LOG_INTERVAL {
                info!("waiting: {lack}");
                last_logged = Instant::now();
            }
            // A container of the earlier manifest leaves its log behind, which proves no crash.
            let has_crashed = has_container && self.seen.view.exit_reason.is_some();
            if !has_crashed {
                last_uncrashed = Instant::now();
            }
            if Instant::now() > deadline || last_uncrashed.elapsed() > CRASH_TIMEOUT {
                bail!("{lack}");
            }
            sleep(POLL).await;
        }
    }

    async fn what_is_lacking(&self) -> Option<String> {
        let view = &self.seen.view;
        let own = view
            .status(view.me())
            .filter(|_| view.is_healthy(view.me()));
        if own.is_none_or(|status| status.member_id != self.note.record.member_id) {
            return Some(match &view.exit_reason {
                Some(line) => format!("etcd exited: {line}"),
                None => "etcd does not serve; see kubelet's log".to_owned(),
            });
        }
        match self.api_server.readiness().await {
            Readiness::NotReady(why) => Some(format!("the API server is not ready: {why}")),
            Readiness::Ready | Readiness::Absent => None,
        }
    }

    async fn finish(&mut self, switch: &mut Switch, direction: Direction) -> Result<()> {
        let record = &switch.note.record;
        let tell_cluster = || async {
            let cluster = ClusterNote::read(&self.api_server).await?;
            match direction {
                Direction::Adopt => cluster.note_adopted(record).await,
                Direction::Release => {
                    cluster
                        .note_released(record, members_with_agents(&self.seen))
                        .await
                }
            }
        };
        let told = tell_cluster.retry(ConstantBuilder::default()).await;
        told.context(
            "the member serves, but kubeadm's configuration is not updated; run this again",
        )?;
        if direction == Direction::Adopt {
            return note_custody(switch, Custody::Adopted).await;
        }
        switch.remove_our_files().await?;
        note_custody(switch, Custody::Released).await
    }
}

async fn note_custody(switch: &mut Switch, custody: Custody) -> Result<()> {
    switch.note.custody = custody;
    let note = switch.note.clone();
    switch
        .writer
        .blocking(move |writer| note.write(writer))
        .await
}
