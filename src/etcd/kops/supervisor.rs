//! Does for one member what kubelet does elsewhere: runs its etcd for as long as its pod is linked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    etcd::{
        client::hand_over_leadership,
        disk::{child_exit_note, child_pod},
        observe::Observation,
        pod::child::invocation,
    },
    host::{HostWriter, PUBLIC},
    model::ClusterKey,
    reconcile::Subject,
    static_pod::Child,
};

/// How often the link is looked at. A command may remove it too, so it must be polled.
const POLL_WHILE_STOPPED: Duration = Duration::from_millis(20);
const POLL_WHILE_RUNNING: Duration = Duration::from_millis(250);
/// The pause after an exit doubles up to the second, and starts over after a run that long.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Well within the 30 s that kubelet gives a pod to stop.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(8);

/// The parent of one member's etcd.
pub struct Supervisor {
    writer: HostWriter,
    key: ClusterKey,
    /// The pod's own `ETCD_*` variables.
    variables: BTreeMap<String, String>,
    observations: watch::Receiver<BTreeMap<ClusterKey, Arc<Observation>>>,
    /// It outlasts the controller, which stops before etcd does.
    last_seen: Option<Arc<Observation>>,
    stop: CancellationToken,
}

impl Supervisor {
    /// Forgets the link of an earlier agent, whose etcd has ended with it. The controller then asks
    /// the other members before etcd starts, as it does after a boot.
    pub async fn new(
        writer: HostWriter,
        key: ClusterKey,
        variables: BTreeMap<String, String>,
        observations: watch::Receiver<BTreeMap<ClusterKey, Arc<Observation>>>,
        stop: CancellationToken,
    ) -> Result<Self> {
        let pod = child_pod(&key);
        let forget = move |writer: &HostWriter| {
            pod.unlink(writer)?;
            pod.stamp.iter().try_for_each(|stamp| writer.remove(stamp))
        };
        writer.blocking(forget).await?;
        Ok(Self {
            writer,
            key,
            variables,
            observations,
            last_seen: None,
            stop,
        })
    }

    /// Returns when the agent stops, and etcd has ended.
    pub async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        while !self.stop.is_cancelled() {
            let Some(manifest) = self.linked_manifest().await.unwrap_or_default() else {
                sleep(POLL_WHILE_STOPPED).await;
                continue;
            };
            let started = Instant::now();
            let reason = match self.run_etcd(&manifest).await {
                Ok(None) => continue,
                Ok(Some(reason)) => reason,
                Err(error) => format!("{error:#}"),
            };
            self.note_exit(reason).await;
            if started.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            // A new manifest is tried at once.
            timeout(pause, self.wait_for_change(&manifest)).await.ok();
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn linked_manifest(&self) -> Result<Option<String>> {
        let link = child_pod(&self.key).link;
        self.writer
            .blocking(move |writer| writer.host().read_text(&link))
            .await
    }

    /// Gives the reason if etcd exits by itself.
    async fn run_etcd(&mut self, manifest: &str) -> Result<Option<String>> {
        let (text, variables) = (manifest.to_owned(), self.variables.clone());
        let command = self
            .writer
            .blocking(move |writer| invocation(writer.host(), &text, &variables));
        // A volume that hangs must not keep the agent from ending.
        let command = self.stop.run_until_cancelled(command).await;
        let command = command.context("the agent is stopping")??;
        let mut etcd = Child::start(&self.writer, &command, |line| info!("etcd: {line}"))?;
        tokio::select! {
            () = etcd.ended() => return Ok(Some(etcd.exit().await?.reason)),
            () = self.wait_for_change(manifest) => {}
        }
        if self.stop.is_cancelled() {
            self.hand_over().await;
        }
        etcd.stop().await;
        Ok(None)
    }

    /// Completes when the agent stops, or the link no longer leads to this manifest.
    async fn wait_for_change(&mut self, manifest: &str) {
        while self
            .stop
            .run_until_cancelled(sleep(POLL_WHILE_RUNNING))
            .await
            .is_some()
        {
            if let Some(seen) = self.observations.borrow().get(&self.key) {
                self.last_seen = Some(seen.clone());
            }
            // A failed read is no reason to stop etcd.
            if let Ok(linked) = self.linked_manifest().await
                && linked.as_deref() != Some(manifest)
            {
                return;
            }
        }
    }

    async fn hand_over(&self) {
        let Some(seen) = &self.last_seen else {
            return;
        };
        let subject = Subject::Etcd(self.key.clone());
        let moved = timeout(
            HAND_OVER_TIMEOUT,
            hand_over_leadership(&seen.view, &seen.endpoints),
        )
        .await;
        match moved.context("timed out").flatten() {
            Ok(Some(successor)) => info!("{subject}: moved the leadership to {successor}"),
            Ok(None) => {}
            Err(error) => {
                warn!("{subject}: stopping without handing the leadership over: {error:#}")
            }
        }
    }

    async fn note_exit(&self, reason: String) {
        let path = child_exit_note(&self.key);
        let write = move |writer: &HostWriter| writer.write(&path, reason.as_bytes(), PUBLIC);
        if let Err(error) = self.writer.blocking(write).await {
            warn!("cannot note why etcd exited: {error:#}");
        }
    }
}
