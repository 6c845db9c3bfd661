//! `pause`, `resume` and `delete addon`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::args::Output;
use super::connect::Connection;
use super::output::{self, Line};
use super::{apply, get};
use crate::api::Writer;
use crate::plan::{self, Policy, memory};
use crate::state::{Pause, encode, pause_key};
use crate::{State, execute, subject};

/// Pauses an addon for `duration`, or with none, resumes it.
pub(super) async fn pause(
    connection: &Connection,
    addon: &str,
    duration: Option<Duration>,
    dry_run: bool,
) -> Result<ExitCode> {
    let observation = get::observe_installed(connection, &[addon.to_owned()]).await?;
    if let Some(problem) = observation.cluster.ledger.unreadable.get(addon) {
        bail!("{problem}");
    }
    let until = duration.map(|duration| memory::after(Timestamp::now(), duration));
    if !dry_run {
        let pause = until.map(|until| encode(&Pause::until(until)));
        let changes = [(pause_key(addon), pause)].into();
        execute::write_ledger(&Writer::new(&connection.client), changes)
            .await
            .map_err(anyhow::Error::msg)?;
    }
    let verb = if dry_run { "would be" } else { "is" };
    output::print(&match until {
        Some(until) => {
            format!("{addon} {verb} paused until {until:.0}: neither updated nor repaired\n")
        }
        None => format!("{addon} {verb} updated and repaired again\n"),
    });
    Ok(ExitCode::SUCCESS)
}

/// `delete addon`. Without `yes`, it only shows what it would delete.
pub(super) async fn delete(
    connection: &Connection,
    addon: &str,
    yes: bool,
    prune_data: bool,
    output: Output,
) -> Result<ExitCode> {
    let names = [addon.to_owned()];
    let observation = get::observe_installed(connection, &names).await?;
    let policy = Policy {
        prune_data,
        ..Policy::default()
    };
    let verdicts = observation
        .installed(&names)
        .iter()
        .map(|found| plan::removal(&observation, found.id, &policy))
        .collect();
    let subjects = subject::from_verdicts(verdicts, &Default::default(), None);
    let lines = if yes {
        apply::carry_out(connection, &subjects).await
    } else {
        subjects
            .iter()
            .map(|subject| Line::with_diffs(subject, true))
            .collect()
    };
    output::report(&lines, output);
    ensure!(
        lines.iter().all(|line| line.state <= State::Pending),
        "{addon} was not removed"
    );
    if !yes && output == Output::Text {
        output::print("\nMust specify --yes to delete\n");
    }
    Ok(ExitCode::SUCCESS)
}
