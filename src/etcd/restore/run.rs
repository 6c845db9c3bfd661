//! The steps of a restore. Each can be done again.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::{
    journal::{Journal, Source, Stage},
    plan::{Rebuild, RestoreAction, RestoreSource, revision_of},
};
use crate::{
    etcd::{
        backup::archive::Damaged,
        decide::{known_clusters, restored_record},
        disk::{read_revision, write},
        observe::{Observation, Observer},
        scratch::{Scratch, ScratchSpec, wait_until_released},
        state::{FenceRequest, View},
    },
    host::HostWriter,
    model::{HostPath, MemberName, join, size},
    static_pod::KUBELET_CLEAN_UP,
};

/// etcd's advice for Kubernetes: more revisions than a cluster can have made unseen.
const REVISION_LEAP: i64 = 1_000_000_000;
const POLL: Duration = Duration::from_millis(200);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const START_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Run {
    pub observer: Observer,
    pub writer: HostWriter,
    pub seen: Observation,
    pub journal: Journal,
}

impl Run {
    pub async fn execute(mut self, action: RestoreAction) -> Result<()> {
        let lock = self.seen.layout.restore_lock();
        let _lock = self
            .writer
            .blocking(move |writer| writer.try_lock(&lock))
            .await?
            .context("another restore of this cluster is running on this master")?;
        match action {
            RestoreAction::Withdraw => return self.withdraw().await,
            RestoreAction::Finish => {}
            RestoreAction::Rebuild(rebuild) => {
                let scratch = Scratch::take(&self.writer, &self.seen.layout).await?;
                let rebuilt = self.rebuild(&rebuild, &scratch).await;
                rebuilt.and(scratch.clear().await)?;
            }
        }
        self.await_cluster().await
    }

    async fn record_stage(&mut self, stage: Stage) -> Result<()> {
        (self.journal.stage, self.journal.since) = (stage, Timestamp::now());
        let (journal, layout) = (self.journal.clone(), self.seen.layout.clone());
        self.writer
            .blocking(move |writer| journal.write(writer, &layout))
            .await
    }

    /// Looks again and again until `is_done`. False if that takes longer than `patience`.
    async fn poll_until(
        &mut self,
        timeout: Duration,
        mut is_done: impl FnMut(&View) -> bool,
    ) -> Result<bool> {
        let deadline = Instant::now() + timeout;
        loop {
            self.seen = self.observer.inspect().await?.0;
            if is_done(&self.seen.view) {
                return Ok(true);
            } else if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(POLL).await;
        }
    }

    async fn rebuild(&mut self, rebuild: &Rebuild, scratch: &Scratch) -> Result<()> {
        // A member's own database can be read only once it has stopped. Anything else is proven before any does.
        let is_own_data = self.journal.source == Source::Recover;
        if !is_own_data {
            self.prepare(rebuild, scratch)
                .await
                .context("nothing was stopped")?;
        }
        self.record_stage(self.journal.stage).await?;
        let fenced = async {
            let stopped_at = self.fence(rebuild).await?;
            if is_own_data {
                self.prepare(rebuild, scratch).await?;
            }
            anyhow::Ok(stopped_at)
        };
        match fenced.await {
            Ok(stopped_at) => sleep_until(stopped_at + KUBELET_CLEAN_UP).await,
            Err(error) if self.journal.stage == Stage::Fencing => {
                return Err(match self.withdraw().await {
                    Ok(()) => error.context(self.describe_aftermath().await),
                    Err(other) => error.context(format!("{other:#}")),
                });
            }
            Err(error) => return Err(error),
        }
        self.install(rebuild, scratch.data()).await
    }

    /// What has become of the cluster, now that this restore is called off.
    async fn describe_aftermath(&mut self) -> String {
        let old_clusters = known_clusters(&self.seen.view);
        if self.poll_until(Duration::ZERO, |_| true).await.is_err() {
            return "this restore is called off".to_owned();
        }
        let view = &self.seen.view;
        let mut fences = view
            .all_reports()
            .filter_map(|report| report.fence.as_ref());
        if let Some(rival) = fences.find(|fence| fence.token != self.journal.fence.token) {
            return format!(
                "this restore is called off, but {} on {} is replacing the cluster",
                rival.purpose, rival.founder
            );
        }
        let is_replaced = view
            .all_reports()
            .any(|report| report.data.epoch() >= self.journal.fence.epoch);
        if is_replaced || !known_clusters(view).is_subset(&old_clusters) {
            return "this restore is called off, but another has replaced the cluster".to_owned();
        }
        "the restore is called off, and the cluster is as it was".to_owned()
    }

    /// Leaves the new cluster's data in the scratch space, having seen an etcd serve it.
    async fn prepare(&self, rebuild: &Rebuild, scratch: &Scratch) -> Result<()> {
        let source = match &rebuild.source {
            RestoreSource::Backup(backup_store, backup) => {
                info!(
                    "downloading backup {} ({}), and checking its hashes",
                    backup.name,
                    size(backup.size_bytes)
                );
                scratch.fetch(backup_store, backup).await?
            }
            RestoreSource::Database(path) => path.clone(),
        };
        let read = source.clone();
        let revision = self
            .writer
            .blocking(move |writer| Ok(read_revision(writer.host(), &read)))
            .await?
            .or(rebuild.revision)
            .unwrap_or(0);
        let is_backup = matches!(rebuild.source, RestoreSource::Backup(..));
        if let Some(recorded) = rebuild
            .revision
            .filter(|recorded| is_backup && revision < *recorded)
        {
            bail!(Damaged(format!(
                "it ends at revision {revision}, and {recorded} was recorded"
            )));
        }
        let (view, bump) = (
            &self.seen.view,
            REVISION_LEAP
                + rebuild
                    .highest_revision
                    .saturating_sub(revision)
                    .clamp(0, i64::MAX / 2),
        );
        let scratch_spec = ScratchSpec {
            image: rebuild.image.clone(),
            source,
            has_hash: is_backup,
            name: view.own.addressing.key.etcd_name(view.me()),
            peer_url: view.own.addressing.peer_url(view.me()),
            token: self.journal.fence.token.clone(),
            bump: Some(bump),
        };
        info!(
            "restoring revision {revision} into {}, and trying it out",
            scratch.data()
        );
        let restored = scratch.serve(&scratch_spec).await?;
        let (status, (new_revision, keys)) =
            (restored.status().await?, restored.count_keys(None).await?);
        ensure!(
            status.cluster_id == self.journal.fence.cluster_id,
            "the restored cluster has the unexpected ID {}",
            status.cluster_id
        );
        ensure!(
            new_revision > rebuild.highest_revision,
            "the restored revision, {new_revision}, is not past {}",
            rebuild.highest_revision
        );
        info!("it serves {keys} keys, at revision {new_revision}");
        scratch.stop().await
    }

    /// Sends a request to these members' agents. Gives those that granted it, and why the others did not.
    async fn ask(
        &self,
        members: Vec<MemberName>,
        request: &FenceRequest,
    ) -> (BTreeSet<MemberName>, Vec<String>) {
        let Observation {
            peer_client,
            endpoints,
            ..
        } = &self.seen;
        let one = async |member: MemberName| match endpoints.get(&member) {
            Some(etcd) => peer_client
                .fence(&member, etcd.address.ip(), request)
                .await
                .map(|()| member.clone())
                .map_err(|why| format!("{member}: {why}")),
            None => Err(format!("{member}: its address is unknown")),
        };
        let answers = join_all(members.into_iter().map(one)).await;
        (
            answers.iter().flatten().cloned().collect(),
            answers.into_iter().filter_map(Result::err).collect(),
        )
    }

    /// Stops enough members. Ours goes last, so that its data, which an undo goes back to, misses as little as it can.
    async fn fence(&mut self, rebuild: &Rebuild) -> Result<Instant> {
        let (me, request) = (
            self.seen.view.me().clone(),
            FenceRequest::Raise(self.journal.fence.clone()),
        );
        let before = self.seen.view.clone();
        let others: Vec<_> = before
            .etcds
            .keys()
            .filter(|member| **member != me)
            .cloned()
            .collect();
        let (mut fenced, refusals) = self.ask(others, &request).await;
        fenced.insert(me.clone());
        ensure!(
            rebuild.is_enough(&before, &fenced),
            "too few agents agreed to stop: {}",
            refusals.join("; ")
        );
        info!("stopping etcd on {}", join(&fenced, ", "));

        let stopped = |view: &View| {
            fenced
                .iter()
                .filter(|member| view.is_stopped(member) || **member == me)
                .cloned()
                .collect()
        };
        self.poll_until(STOP_TIMEOUT, |view| {
            rebuild.is_enough(&before, &stopped(view))
        })
        .await?;
        let (_, refusals) = self.ask(vec![me.clone()], &request).await;
        ensure!(refusals.is_empty(), "{}", refusals.join("; "));
        let all_stopped = self
            .poll_until(STOP_TIMEOUT, |view| {
                view.is_stopped(&me)
                    && !view.pod_is_linked
                    && rebuild.is_enough(&before, &stopped(view))
            })
            .await?;
        ensure!(
            all_stopped,
            "too few members have stopped; is kubelet running on each? {}",
            self.seen.view.describe(&fenced)
        );
        wait_until_released(self.writer.host(), self.seen.layout.database()).await?;
        Ok(Instant::now())
    }

    async fn withdraw(&mut self) -> Result<()> {
        let view = &self.seen.view;
        let holds_it = |member: &MemberName| {
            view.report(member).is_some_and(|report| {
                report
                    .fence
                    .as_ref()
                    .is_some_and(|fence| fence.token == self.journal.fence.token)
            })
        };
        let request = FenceRequest::Withdraw {
            token: self.journal.fence.token.clone(),
        };
        let (freed, refusals) = self
            .ask(view.etcds.keys().cloned().collect(), &request)
            .await;
        ensure!(
            view.etcds
                .keys()
                .all(|member| freed.contains(member) || !holds_it(member)),
            "some members are still stopped; run `kubeboot backup restore --undo` again: {}",
            refusals.join("; ")
        );
        if !refusals.is_empty() {
            warn!(
                "if one of these turns out to be stopped, run `kubeboot backup restore --undo` again: {}",
                refusals.join("; ")
            );
        }
        self.record_stage(Stage::Withdrawn).await
    }

    async fn install(&mut self, rebuild: &Rebuild, restored: HostPath) -> Result<()> {
        self.poll_until(Duration::ZERO, |_| true).await?;
        let (view, layout, fence) = (
            self.seen.view.clone(),
            self.seen.layout.clone(),
            self.journal.fence.clone(),
        );
        if let Some(rival) = view
            .all_reports()
            .filter_map(|report| report.fence.as_ref())
            .find(|other| other.epoch > fence.epoch)
        {
            bail!(
                "{} on {} has overtaken this one",
                rival.purpose,
                rival.founder
            );
        }
        let aside = view
            .disk
            .has_files
            .then(|| layout.name_for_old_data(Timestamp::now()));
        if aside.is_some() || self.journal.stage == Stage::Fencing {
            self.journal.old_data = aside.clone();
            self.journal.old_revision = view
                .etcds
                .keys()
                .filter_map(|member| revision_of(&view, member))
                .max();
        }
        self.record_stage(Stage::Installing).await?;

        let supersedes = rebuild
            .supersedes
            .union(&known_clusters(&view))
            .copied()
            .filter(|id| *id != fence.cluster_id)
            .collect();
        let record = restored_record(&view, &fence, rebuild.image.clone(), supersedes);
        self.writer
            .blocking(move |writer| {
                write::install_restored(writer, &layout, &record, &restored, aside.as_deref())
            })
            .await
    }

    async fn await_cluster(&mut self) -> Result<()> {
        let id = self.journal.fence.cluster_id;
        info!(
            "starting cluster {id}; beside an API server that has lost its etcd, kubelet can take two minutes over that"
        );
        let serves = |view: &View| {
            view.is_healthy(view.me())
                && view
                    .quorum
                    .as_ref()
                    .is_some_and(|quorum| quorum.cluster_id == id)
        };
        if !self.poll_until(START_TIMEOUT, serves).await? {
            let why = self
                .seen
                .view
                .exit_reason
                .clone()
                .unwrap_or_else(|| self.seen.view.describe([self.seen.view.me()]));
            return Err(anyhow!(
                "the restored cluster does not serve yet ({why}); run this again to go on waiting"
            ));
        }
        let mut awaited = Vec::new();
        let all_joined = |view: &View| {
            let absent: Vec<_> = view
                .own
                .members
                .iter()
                .filter(|member| view.report(member).is_some() && !view.is_healthy(member))
                .cloned()
                .collect();
            if !absent.is_empty() && absent != awaited {
                info!(
                    "the cluster serves; waiting for {} to join",
                    join(&absent, " and ")
                );
            }
            awaited = absent;
            awaited.is_empty() && serves(view)
        };
        if !self.poll_until(START_TIMEOUT, all_joined).await? {
            warn!("not every member has joined yet; their agents go on trying");
        }
        self.record_stage(Stage::Done).await?;
        info!("cluster {id} serves again");
        Ok(())
    }
}
