//! `apply channel` run once, its preview, and `diff channel`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::args::{ApplyArgs, Channels, Output};
use super::connect::Connection;
use super::output::{self, Line};
use super::{EXIT_UNKNOWN, get, rollback};
use crate::api::Writer;
use crate::plan::Condition;
use crate::source::open_regular;
use crate::{Planner, Progress, State, Subject, execute};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const PASS_INTERVAL: Duration = Duration::from_millis(500);

/// A planner set up as the flags say.
pub(super) fn planner(args: &Channels) -> Planner {
    let mut planner = Planner::new([&args.channels[..], &args.filename].concat(), open_regular);
    planner.library.check_hashes = !args.no_verify;
    planner.policy.prune_unverified = args.prune_unverified;
    planner.policy.prune_data = args.prune_data;
    planner
}

async fn preview(connection: &Connection, channels: &Channels, brief: bool) -> Result<Vec<Line>> {
    let mut planner = planner(channels);
    planner.library.wait_for_all = true;
    planner.policy.crd_timeout = DEFAULT_TIMEOUT;
    let subjects = planner
        .plan(&connection.client)
        .await
        .map_err(|error| connection.explain(error))?;
    Ok(subjects
        .iter()
        .map(|subject| Line::with_diffs(subject, brief))
        .collect())
}

/// `diff channel`. Exits 0 for no difference, 1 for some, and 2 if it cannot tell.
pub(super) async fn diff(
    connection: &Connection,
    channels: &Channels,
    output: Output,
) -> Result<ExitCode> {
    let lines = preview(connection, channels, false).await?;
    output::report(&lines, output);
    let differs = lines
        .iter()
        .any(|line| line.is_pending() || line.state == State::Waiting);
    if differs {
        return Ok(ExitCode::FAILURE);
    }
    if lines.iter().any(|line| line.state > State::Skipped) {
        return Ok(EXIT_UNKNOWN.into());
    }
    Ok(ExitCode::SUCCESS)
}

/// `apply channel` without `--interval`.
pub(super) async fn once(
    connection: &Connection,
    args: &ApplyArgs,
    output: Output,
) -> Result<ExitCode> {
    let applying = args.consent.is_given();
    let labelled = label_node(connection, args).await;
    let (lines, rolled_out) = match (applying, args.auto_rollback) {
        (true, true) => rollback::apply_and_watch(connection, args).await?,
        (true, false) => (converge(connection, args).await?, Ok(())),
        (false, _) => (preview(connection, &args.channels, true).await?, Ok(())),
    };
    output::report(&lines, output);

    let is_bad = |line: &&Line| {
        if applying {
            line.state > State::Skipped
        } else {
            line.state == State::Failed
        }
    };
    let bad: Vec<_> = lines
        .iter()
        .filter(is_bad)
        .map(|line| line.subject.as_str())
        .collect();
    if output == Output::Text {
        if !applying && lines.iter().any(Line::is_pending) {
            output::print("\nMust specify --yes to update\n");
        } else if lines
            .iter()
            .all(|line| line.state <= State::Skipped && !line.changed)
        {
            output::print("No update required\n");
        }
    }
    labelled?;
    rolled_out?;
    anyhow::ensure!(bad.is_empty(), "not applied: {}", bad.join(", "));
    if applying && args.wait.wait && !args.auto_rollback {
        let current = lines.iter().filter(|line| line.state == State::Current);
        let names: Vec<_> = current
            .filter_map(|line| line.subject.strip_prefix("addon/"))
            .map(String::from)
            .collect();
        if !names.is_empty() {
            get::await_rollouts(connection, &names, &args.wait).await?;
        }
        // What the old pods used may be free to go by now.
        if lines.iter().any(|line| line.prunes_later) {
            converge(connection, args).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Labels the Node that `--node-name` names. This comes before the addons, so that those meant for
/// the control plane can be scheduled at once.
pub(super) async fn label_node(connection: &Connection, args: &ApplyArgs) -> Result<()> {
    let node = args.node_name.as_deref().unwrap_or_default();
    if node.is_empty() || !args.consent.is_given() {
        return Ok(());
    }
    let labels: Vec<_> = args
        .node_labels
        .iter()
        .filter(|(key, _)| !key.is_empty())
        .cloned()
        .collect();
    let writer = Writer::new(&connection.client);
    let labelled = execute::label_control_plane(&writer, node, &labels).await;
    writer.end_exemptions(&[]).await?;
    labelled.with_context(|| format!("labelling Node {node}"))
}

pub(super) fn one_off_planner(args: &ApplyArgs) -> Planner {
    let mut planner = planner(&args.channels);
    planner.policy.crd_timeout = args.wait.timeout.unwrap_or(DEFAULT_TIMEOUT);
    planner.shows_diffs = false;
    planner
}

async fn converge(connection: &Connection, args: &ApplyArgs) -> Result<Vec<Line>> {
    let mut planner = one_off_planner(args);
    // An addon may wait for another's rollout.
    let usual = if args.wait.wait {
        get::DEFAULT_TIMEOUT
    } else {
        DEFAULT_TIMEOUT
    };
    let plan = async || {
        planner
            .plan(&connection.client)
            .await
            .map_err(|error| connection.explain(error))
    };
    until_nothing_waits(connection, args.wait.timeout.unwrap_or(usual), plan).await
}

/// One pass, and more only while something waits.
pub(super) async fn until_nothing_waits(
    connection: &Connection,
    timeout: Duration,
    mut plan: impl AsyncFnMut() -> Result<Vec<Subject>>,
) -> Result<Vec<Line>> {
    let mut deadline = None;
    let mut earlier = Vec::new();
    loop {
        let is_last = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut lines = carry_out(connection, &plan().await?).await;
        follow_up(&mut lines, earlier);
        if is_last || lines.iter().all(|line| line.state != State::Waiting) {
            return Ok(lines);
        }
        earlier = lines;
        deadline.get_or_insert(Instant::now() + timeout);
        sleep(PASS_INTERVAL).await;
    }
}

/// Logs a new reason to wait, and carries over what an earlier pass did to the same subject.
pub(super) fn follow_up(lines: &mut [Line], earlier: Vec<Line>) {
    let mut earlier =
        BTreeMap::from_iter(earlier.into_iter().map(|line| (line.subject.clone(), line)));
    for line in lines {
        let before = earlier.remove(&line.subject);
        follow_up_one(line, before);
    }
}

fn follow_up_one(line: &mut Line, before: Option<Line>) {
    let is_news = before
        .as_ref()
        .is_none_or(|before| before.detail != line.detail);
    if line.state == State::Waiting && is_news {
        tracing::info!("{}: waiting {}", line.subject, line.detail);
    }
    if let Some(before) = before
        && before.changed
        && !line.changed
    {
        line.changed = true;
        if before.state == State::Current && line.state == State::Current {
            line.detail = before.detail;
        }
    }
}

/// Executes all the work, and says how each subject stands afterwards.
pub(super) async fn carry_out(connection: &Connection, subjects: &[Subject]) -> Vec<Line> {
    join_all(
        subjects
            .iter()
            .map(|subject| carry_out_one(connection, subject)),
    )
    .await
}

async fn carry_out_one(connection: &Connection, subject: &Subject) -> Line {
    let mut line = Line::of(subject);
    let Some(work) = &subject.work else {
        return line;
    };
    match work.start(&connection.client).await {
        Ok(Progress::Running(_)) => {
            line.state = State::Waiting;
            line.detail = Condition::Applying.to_string();
        }
        Ok(Progress::Done) => {
            line.state = subject.outlook;
            line.changed = true;
            if line.state == State::Current {
                line.detail = format!("{} ({})", work.summary(), work.reason());
            }
        }
        Err(error) => {
            line.state = State::Failed;
            line.detail = error.to_string();
        }
    }
    line
}
