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
use super::{EXIT_UNKNOWN, get};
use crate::api::Writer;
use crate::plan::Condition;
use crate::source::open_regular;
use crate::{Planner, Progress, State, Subject, execute};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const PASS_INTERVAL: Duration = Duration::from_millis(500);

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

pub(super) async fn diff(
    connection: &Connection,
    channels: &Channels,
    output: Output,
) -> Result<ExitCode> {
    let lines = preview(connection, channels, false).await?;
    output::report(&lines, output);
    Ok(
        if lines.iter().any(|line| {
            !line.steps.is_empty() || matches!(line.state, State::Pending | State::Waiting)
        }) {
            ExitCode::FAILURE
        } else if lines.iter().any(|line| line.state > State::Skipped) {
            EXIT_UNKNOWN.into()
        } else {
            ExitCode::SUCCESS
        },
    )
}

pub(super) async fn once(
    connection: &Connection,
    args: &ApplyArgs,
    output: Output,
) -> Result<ExitCode> {
    let applying = args.consent.is_given();
    let labelled = label_node(connection, args).await;
    let lines = if applying {
        converge(connection, args).await?
    } else {
        preview(connection, &args.channels, true).await?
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
        if !applying
            && lines
                .iter()
                .any(|line| !line.steps.is_empty() || line.state == State::Pending)
        {
            output::print("\nMust specify --yes to update\n");
        } else if lines
            .iter()
            .all(|line| line.state <= State::Skipped && !line.changed)
        {
            output::print("No update required\n");
        }
    }
    labelled?;
    anyhow::ensure!(bad.is_empty(), "not applied: {}", bad.join(", "));
    if applying && args.wait.wait {
        let current = lines.iter().filter(|line| line.state == State::Current);
        let names: Vec<_> = current
            .filter_map(|line| line.subject.strip_prefix("addon/"))
            .map(String::from)
            .collect();
        if !names.is_empty() {
            get::await_rollouts(connection, &names, &args.wait).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Before the addons, so that those meant for the control plane can be scheduled at once.
pub(super) async fn label_node(connection: &Connection, args: &ApplyArgs) -> Result<()> {
    let Some(node) = args
        .node_name
        .as_ref()
        .filter(|name| !name.is_empty() && args.consent.is_given())
    else {
        return Ok(());
    };
    let labels: Vec<_> = args
        .node_labels
        .iter()
        .filter(|(key, _)| !key.is_empty())
        .cloned()
        .collect();
    execute::label_control_plane(&Writer::new(&connection.client), node, &labels)
        .await
        .with_context(|| format!("labelling Node {node}"))
}

/// One pass, and more only while something waits.
async fn converge(connection: &Connection, args: &ApplyArgs) -> Result<Vec<Line>> {
    let timeout = args.wait.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let mut planner = planner(&args.channels);
    planner.policy.crd_timeout = timeout;
    planner.shows_diffs = false;
    let mut deadline = None;
    let mut earlier = BTreeMap::<String, Line>::new();
    loop {
        let is_last = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let subjects = planner
            .plan(&connection.client)
            .await
            .map_err(|error| connection.explain(error))?;
        let mut lines = carry_out(connection, &subjects).await;
        for line in &mut lines {
            let before = earlier.remove(&line.subject);
            if line.state == State::Waiting
                && before
                    .as_ref()
                    .is_none_or(|before| before.detail != line.detail)
            {
                tracing::info!("{}: waiting {}", line.subject, line.detail);
            }
            if let Some(before) = before.filter(|before| before.changed && !line.changed) {
                line.changed = true;
                if (before.state, line.state) == (State::Current, State::Current) {
                    line.detail = before.detail;
                }
            }
        }
        if is_last || lines.iter().all(|line| line.state != State::Waiting) {
            return Ok(lines);
        }
        earlier = lines
            .into_iter()
            .map(|line| (line.subject.clone(), line))
            .collect();
        deadline.get_or_insert(Instant::now() + timeout);
        sleep(PASS_INTERVAL).await;
    }
}

/// Executes all the work, and says how each subject stands afterwards.
pub(super) async fn carry_out(connection: &Connection, subjects: &[Subject]) -> Vec<Line> {
    let one = async |subject: &Subject| {
        let line = Line::of(subject);
        let Some(work) = &subject.work else {
            return line;
        };
        match work.start(&connection.client).await {
            Ok(Progress::Running(_)) => Line {
                state: State::Waiting,
                detail: Condition::Applying.to_string(),
                ..line
            },
            Err(error) => Line {
                state: State::Failed,
                detail: error.to_string(),
                ..line
            },
            Ok(Progress::Done) => {
                let state = subject.outlook;
                let detail = if state == State::Current {
                    format!("{} ({})", work.summary(), work.reason())
                } else {
                    line.detail
                };
                Line {
                    state,
                    detail,
                    changed: true,
                    ..line
                }
            }
        }
    };
    join_all(subjects.iter().map(one)).await
}
