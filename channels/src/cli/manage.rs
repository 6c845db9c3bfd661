//! `pause`, `resume`, `delete addon` and `pack`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::args::{Output, PackArgs};
use super::connect::Connection;
use super::output::{self, Line};
use super::{apply, get};
use crate::api::{Reader, Writer};
use crate::plan::{self, Policy, memory};
use crate::state::encode;
use crate::state::ledger::{Pause, pause_key};
use crate::{State, execute, pack, subject};

/// Pods have 30 s to end, unless they ask for more.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// Pauses an addon for `duration`, or with none, resumes it.
pub(super) async fn pause(
    connection: &Connection,
    addon: &str,
    duration: Option<Duration>,
    dry_run: bool,
) -> Result<ExitCode> {
    let observation = get::observe_named(connection, &[addon.to_owned()]).await?;
    // A pause outlasts the removal of its addon.
    if observation
        .cluster
        .ledger
        .paused_until(addon, Timestamp::now())
        .is_none()
    {
        get::check_installed(&observation, &[addon.to_owned()])?;
    }
    if let Some(problem) = observation.cluster.ledger.unreadable.get(addon) {
        bail!("{problem}");
    }
    let until = duration.map(|duration| memory::after(Timestamp::now(), duration));
    if !dry_run {
        let pause = until.map(|until| encode(&Pause::until(until)));
        let changes = [(pause_key(addon), pause)].into();
        let writer = Writer::new(&connection.client);
        let written = execute::write_ledger(&writer, changes).await;
        writer.end_exemptions(&[]).await?;
        written.map_err(anyhow::Error::msg)?;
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
    let policy = Policy {
        prune_data,
        ..Policy::default()
    };
    let plan = async || {
        let names = [addon.to_owned()];
        let mut observation = get::observe_installed(connection, &names).await?;
        observation
            .find_users(&Reader::new(&connection.client))
            .await;
        let installed = observation.installed(&names);
        let verdicts = installed
            .iter()
            .map(|found| plan::removal(&observation, found.id, &policy))
            .collect();
        Ok(subject::from_verdicts(verdicts, &Default::default(), None))
    };
    let lines = if yes {
        apply::until_nothing_waits(connection, REMOVAL_TIMEOUT, plan).await?
    } else {
        plan()
            .await?
            .iter()
            .map(|subject| Line::with_diffs(subject, true))
            .collect()
    };
    output::report(&lines, output);
    ensure!(
        lines
            .iter()
            .all(|line| line.state <= State::Pending || (!yes && line.state == State::Waiting)),
        "{addon} was not removed"
    );
    if !yes && output == Output::Text {
        output::print("\nMust specify --yes to delete\n");
    }
    Ok(ExitCode::SUCCESS)
}

/// `pack`.
pub(super) fn pack(args: &PackArgs, output: Output) -> Result<ExitCode> {
    let request = pack::Request {
        addon: &args.addon,
        id: args.id.as_deref(),
        kubernetes_version: args.kubernetes_version.as_deref(),
    };
    let packed = pack::pack(&request, &args.from, &args.into, args.dry_run)?;
    if output == Output::Json {
        output::print_json(&packed);
        return Ok(ExitCode::SUCCESS);
    }
    let verb = match (packed.changed, args.dry_run) {
        (false, _) => "already has",
        (true, true) => "would have",
        (true, false) => "now has",
    };
    output::print(&format!(
        "{} {verb} {}{} at {}: {} objects\n",
        args.into.display(),
        if packed.is_new { "a new entry, " } else { "" },
        args.addon,
        packed.manifest,
        packed.objects
    ));
    Ok(ExitCode::SUCCESS)
}
