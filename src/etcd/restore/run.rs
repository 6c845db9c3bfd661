//! The order of a restore's steps, and the journal that records them. Each can be done again.

use std::fs::File;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::{
    fencing,
    journal::{Journal, Source, Stage},
    monitor::Monitor,
    plan::{RestoreAction, RestorePlan},
    prepare::prepare,
    rebuild::{Rebuild, highest_revision},
    startup,
};
use crate::{
    etcd::{
        decide::{known_clusters, restored_record},
        disk::write,
        scratch::Scratch,
    },
    host::HostWriter,
    model::HostPath,
    static_pod::{KUBELET_CLEAN_UP, Runner},
};

/// A restore that has stopped nothing yet. It holds the lock that keeps any other off this member.
pub struct Prepared {
    run: RestoreRun,
    work: Work,
    _lock: File,
}

/// A [`RestoreAction`], with the scratch space of a rebuild.
enum Work {
    Rebuild(Box<Rebuild>, Box<Scratch>),
    Finish,
    Withdraw,
}

impl Prepared {
    /// Proves that the source restores, where that can be done beside the running member.
    pub(super) async fn new(
        plan: RestorePlan,
        monitor: Monitor,
        writer: HostWriter,
    ) -> Result<Self> {
        let lock_path = monitor.seen.layout.restore_lock();
        let _lock = writer
            .blocking(move |writer| writer.try_lock(&lock_path))
            .await?
            .context("another restore of this cluster is running on this master")?;
        let run = RestoreRun {
            monitor,
            writer,
            journal: plan.journal,
        };
        let work = match plan.action {
            RestoreAction::Withdraw => Work::Withdraw,
            RestoreAction::Finish => Work::Finish,
            RestoreAction::Rebuild(rebuild) => {
                let scratch = Scratch::acquire(&run.writer, &run.monitor.seen.layout).await?;
                if !run.prepares_after_fencing()
                    && let Err(error) = run.prepare(&rebuild, &scratch).await
                {
                    // The agent clears away what this cannot.
                    scratch.clear().await.ok();
                    return Err(error.context("nothing was stopped"));
                }
                Work::Rebuild(rebuild, Box::new(scratch))
            }
        };
        Ok(Self { run, work, _lock })
    }

    /// Returns when the cluster serves again. Progress is logged.
    pub async fn run(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.work, Work::Finish) {
            Work::Withdraw => return self.run.withdraw().await,
            Work::Finish => {}
            Work::Rebuild(rebuild, scratch) => {
                let replaced = self.run.replace_data(&rebuild, &scratch).await;
                replaced.and(scratch.clear().await)?;
            }
        }
        self.run.wait_for_cluster().await
    }

    /// Until this is called, the same command finishes this restore and starts no other.
    pub async fn close(mut self) -> Result<()> {
        match self.run.journal.stage {
            Stage::Withdrawn => Ok(()),
            _ => self.run.record_stage(Stage::Done).await,
        }
    }

    /// Leaves the cluster as it is.
    pub async fn abandon(self) {
        if let Work::Rebuild(_, scratch) = self.work {
            scratch.clear().await.ok();
        }
    }
}

/// A restore that is under way.
struct RestoreRun {
    monitor: Monitor,
    writer: HostWriter,
    journal: Journal,
}

impl RestoreRun {
    async fn record_stage(&mut self, stage: Stage) -> Result<()> {
        self.journal.stage = stage;
        self.journal.since = Timestamp::now();
        let journal = self.journal.clone();
        let layout = self.monitor.seen.layout.clone();
        self.writer
            .blocking(move |writer| journal.write(writer, &layout))
            .await
    }

    /// A member's own database can be read only once it has stopped. Any other source is proven to
    /// restore before any member stops.
    fn prepares_after_fencing(&self) -> bool {
        self.journal.source == Source::Recover
    }

    async fn replace_data(&mut self, rebuild: &Rebuild, scratch: &Scratch) -> Result<()> {
        // The journal is written before any fence goes up, so that an undo can withdraw it.
        self.record_stage(self.journal.stage).await?;
        let stopped_at = match self.stop_old_cluster(rebuild, scratch).await {
            Ok(stopped_at) => stopped_at,
            Err(error) if self.journal.stage == Stage::Fencing => {
                return Err(self.call_off(error).await);
            }
            Err(error) => return Err(error),
        };
        let seen = &self.monitor.seen;
        if seen.layout.runner() == Runner::Kubelet && !seen.files.is_paused(&seen.layout) {
            sleep_until(stopped_at + KUBELET_CLEAN_UP).await;
        }
        self.install(rebuild, scratch.data()).await
    }

    async fn prepare(&self, rebuild: &Rebuild, scratch: &Scratch) -> Result<()> {
        let host = self.writer.host();
        let view = &self.monitor.seen.view;
        prepare(host, view, &self.journal.fence, rebuild, scratch).await
    }

    /// Raises the fence, and prepares the data if that had to wait. Gives the time by which our
    /// member had stopped.
    async fn stop_old_cluster(&mut self, rebuild: &Rebuild, scratch: &Scratch) -> Result<Instant> {
        let host = self.writer.host();
        let fence = &self.journal.fence;
        let stopped_at = fencing::raise(host, &mut self.monitor, fence, rebuild).await?;
        if self.prepares_after_fencing() {
            self.prepare(rebuild, scratch).await?;
        }
        Ok(stopped_at)
    }

    /// Withdraws the fence after `error`, and adds to that what has become of the cluster.
    async fn call_off(&mut self, error: anyhow::Error) -> anyhow::Error {
        let aftermath = match self.withdraw().await {
            Ok(()) => fencing::describe_aftermath(&mut self.monitor, &self.journal.fence).await,
            Err(failure) => format!("{failure:#}"),
        };
        error.context(aftermath)
    }

    async fn withdraw(&mut self) -> Result<()> {
        fencing::withdraw(&self.monitor.seen, &self.journal.fence).await?;
        self.record_stage(Stage::Withdrawn).await
    }

    /// Moves the old data aside, and puts `restored` in its place.
    async fn install(&mut self, rebuild: &Rebuild, restored: HostPath) -> Result<()> {
        self.monitor.refresh().await?;
        let view = self.monitor.seen.view.clone();
        let layout = self.monitor.seen.layout.clone();
        let fence = self.journal.fence.clone();
        let rival = fencing::reported_fences(&view).find(|other| other.epoch > fence.epoch);
        if let Some(rival) = rival {
            bail!(
                "{} on {} has overtaken this one",
                rival.purpose,
                rival.founder
            );
        }

        let aside = if view.disk.has_files {
            Some(layout.name_for_old_data(Timestamp::now()))
        } else {
            None
        };
        // If an interrupted run has moved the data aside already, keep its note of where to.
        if aside.is_some() || self.journal.stage == Stage::Fencing {
            self.journal.old_data = aside.clone();
            self.journal.old_revision = highest_revision(&view);
        }
        self.record_stage(Stage::Installing).await?;

        let mut supersedes = known_clusters(&view);
        supersedes.extend(&rebuild.supersedes);
        supersedes.remove(&fence.cluster_id);
        let record = restored_record(&view, &fence, rebuild.image.clone(), supersedes);
        self.writer
            .blocking(move |writer| {
                write::install_restored(writer, &layout, &record, &restored, aside.as_deref())
            })
            .await?;
        // The agent would notice by itself, but the API server is down until it does.
        self.monitor.refresh().await?;
        let seen = &self.monitor.seen;
        seen.peer_client.wake_own_agent(seen.view.own.clone()).await;
        Ok(())
    }

    async fn wait_for_cluster(&mut self) -> Result<()> {
        let id = self.journal.fence.cluster_id;
        startup::wait_until_serving(&mut self.monitor, id).await?;
        startup::wait_for_members(&mut self.monitor, id).await?;
        info!("cluster {id} serves again");
        Ok(())
    }
}
