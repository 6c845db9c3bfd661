//! `apply channel --interval`: keeps running, as one of the cluster's appliers.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::args::ApplyArgs;
use super::connect::{Connection, Connector};
use super::output::Line;
use super::{apply, readiness};
use crate::{Planner, State};

const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// The pauses after passes that leave something undone.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(LONGEST_RETRY)
    .without_max_times();
/// Events come in bursts: one pass serves them all.
const SETTLE: Duration = Duration::from_millis(50);
/// The kubeconfig is read again this often, for rotated certificates.
const RECONNECT: Duration = Duration::from_secs(60);

/// Plans and applies until SIGTERM or SIGINT, at least once in each `interval`.
pub(super) async fn run(
    connector: &Connector,
    args: &ApplyArgs,
    interval: Duration,
) -> Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let (readiness, server) = readiness::serve(args.readiness_address).await?;

    let mut planner = apply::planner(&args.channels);
    planner.shows_diffs = false;
    planner.policy.auto_rollback = args.auto_rollback;
    if let Some(timeout) = args.wait.timeout {
        planner.policy.crd_timeout = timeout;
    }
    let membership = args
        .consent
        .is_given()
        .then(|| planner.join(&identity(args)));
    let until_stopped = async {
        match membership {
            Some(membership) => membership.run(stop).await,
            None => stop.await,
        }
    };
    let mut daemon = Daemon {
        connector,
        args,
        planner,
        connection: None,
        logged: HashMap::new(),
    };
    let passes = async {
        let mut retries = RETRIES.build();
        loop {
            let problems = daemon.pass().await;
            let pause = if problems.is_empty() {
                retries = RETRIES.build();
                interval
            } else {
                retries.next().unwrap_or(LONGEST_RETRY).min(interval)
            };
            readiness.send_replace(problems);
            tokio::select! {
                () = sleep(pause) => {}
                () = daemon.planner.triggered() => sleep(SETTLE).await,
            }
        }
    };
    tokio::select! { () = until_stopped => {}, () = passes => {}, () = server => {} }
    Ok(ExitCode::SUCCESS)
}

/// Our name in the election: the node's, or else the host's and the process ID.
fn identity(args: &ApplyArgs) -> String {
    if let Some(node) = &args.node_name
        && !node.is_empty()
    {
        return format!("channels/{node}");
    }
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("channels/{}/{}", host.trim(), std::process::id())
}

/// What the daemon keeps between passes.
struct Daemon<'a> {
    connector: &'a Connector,
    args: &'a ApplyArgs,
    planner: Planner,
    connection: Option<(Connection, Instant)>,
    /// What was last logged about each subject, so that only news is logged.
    logged: HashMap<String, String>,
}

impl Daemon<'_> {
    /// Returns what keeps us from being ready.
    async fn pass(&mut self) -> Vec<String> {
        let lines = self.lines().await.unwrap_or_else(|error| {
            self.connection = None;
            vec![Line::failure("addons", &error)]
        });
        let earlier = std::mem::take(&mut self.logged);
        let mut problems = Vec::new();
        for line in lines {
            let notes: String = line.notes.iter().map(|note| format!("; {note}")).collect();
            let text = format!("{}: {}: {}{notes}", line.subject, line.word(), line.detail);
            let is_news = line.changed || earlier.get(&line.subject) != Some(&text);
            match line.state {
                State::Failed | State::Unknown if is_news => tracing::warn!("{text}"),
                _ if is_news => tracing::info!("{text}"),
                _ => {}
            }
            if line.state > State::Pending {
                problems.push(text.clone());
            }
            self.logged.insert(line.subject, text);
        }
        problems
    }

    async fn lines(&mut self) -> Result<Vec<Line>> {
        self.connection
            .take_if(|(_, since)| since.elapsed() >= RECONNECT);
        let current = match self.connection.take() {
            Some(current) => current,
            None => (self.connector.connect().await?, Instant::now()),
        };
        let (connection, _) = self.connection.insert(current);
        let labelled = apply::label_node(connection, self.args).await;
        let subjects = self
            .planner
            .plan(&connection.client)
            .await
            .map_err(|error| connection.explain(error))?;
        let mut lines = if self.args.consent.is_given() {
            apply::carry_out(connection, &subjects).await
        } else {
            subjects.iter().map(Line::of).collect()
        };
        if let Err(error) = labelled {
            lines.push(Line::failure("node", &error));
        }
        Ok(lines)
    }
}
