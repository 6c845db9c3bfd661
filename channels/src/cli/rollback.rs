//! `rollback`, and `--auto-rollback` in a run that ends.

use crate::state::AddonId;
use crate::state::ledger::Ledger;
use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::args::{ApplyArgs, Output, RollbackArgs};
use super::connect::Connection;
use super::history::history_of;
use super::output::{self, Line};
use super::{apply, get};
use crate::api::{Reader, Writer};
use crate::health::Health;
use crate::observe::catalog::Catalog;
use crate::observe::cluster::Cluster;
use crate::observe::{Observation, held};
use crate::plan::memory::Memory;
use crate::plan::{self, Policy};
use crate::state::history::{History, Release, Rollback};
use crate::state::sheet::Entries;
use crate::sync::Members;
use crate::{Error, State, execute, subject};

/// For what the rollback prunes to go.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// `rollback`. It stores the decision, which binds every applier, and then applies it.
pub(super) async fn run(
    connection: &Connection,
    args: &RollbackArgs,
    output: Output,
) -> Result<ExitCode> {
    let name = &args.addon;
    let reader = Reader::new(&connection.client);
    let explain = |error| connection.explain(Error::of(error));
    let mut observation = get::observe_installed(connection, std::slice::from_ref(name)).await?;
    let members = Members::read(&reader).await.map_err(explain)?;
    observation
        .cluster
        .ledger
        .mind_old_appliers(members.has_old_applier);
    let ledger = &observation.cluster.ledger;
    let (id, history) = history_of(&observation, name)?;
    if let Some(why) = &ledger.must_share {
        bail!(
            "a rollback would not hold: {why}. Meanwhile, put the earlier entry back in the channel"
        );
    }
    ensure!(
        ledger.paused_until(name, Timestamp::now()).is_none(),
        "{name} is paused; first: channels resume {name}"
    );
    let newest = history.newest().context("it has no release")?;
    let release = choose(history, args)?;
    let decided = decide(&observation, id, history, release);
    if release.parts == 0 {
        // Only its channel has it, so there is nothing to do but to end the rollback.
        ensure!(
            release == newest,
            "the objects of {} are not stored; see channels history {name}",
            release.label()
        );
        if args.consent.is_given() {
            store(connection, id, ledger, &decided).await?;
        }
        let verb = if args.consent.is_given() {
            "is"
        } else {
            "with --yes, would be"
        };
        tracing::info!("{name} {verb} left to its channel again, and the next run applies that");
        output::report(&[], output);
        return Ok(ExitCode::SUCCESS);
    }
    let manifest = held::read(&reader, id, release)
        .await
        .map_err(anyhow::Error::msg)?;

    let plan = async || {
        let mut cluster = Cluster::read(&reader).await.map_err(explain)?;
        let current = cluster.ledger.histories.insert(id.clone(), decided.clone());
        let current = current
            .as_ref()
            .and_then(History::newest)
            .map(|it| it.number);
        ensure!(
            current == Some(newest.number),
            "a new release has come meanwhile: see channels history {name}"
        );
        let addon = held::stored_addon(
            id,
            &decided,
            release,
            &newest.record.channel,
            Ok(manifest.clone()),
        );
        let catalog = Catalog {
            addons: vec![addon],
            is_partial: true,
            ..Catalog::default()
        };
        let observation = Observation::read(
            &reader,
            catalog,
            cluster,
            connection.client.default_namespace(),
            true,
        )
        .await;
        let verdicts = plan::plan(
            &observation,
            &Memory::default(),
            &Policy::default(),
            Timestamp::now(),
        );
        Ok(subject::from_verdicts(verdicts, &Default::default(), None))
    };
    if !args.consent.is_given() {
        let mut lines = Vec::from_iter(
            plan()
                .await?
                .iter()
                .map(|subject| Line::with_diffs(subject, true)),
        );
        for line in &mut lines {
            // The plan is made as if the decision were stored.
            line.notes.retain(|note| !note.starts_with("rolled back"));
        }
        output::report(&lines, output);
        if output == Output::Text {
            output::print(&format!(
                "\nMust specify --yes to go to {}\n",
                release.label()
            ));
        }
        return Ok(ExitCode::SUCCESS);
    }
    store(connection, id, ledger, &decided).await?;
    let lines =
        apply::until_nothing_waits(connection, args.wait.timeout.unwrap_or(TIMEOUT), plan).await?;
    output::report(&lines, output);
    ensure!(
        lines.iter().all(|line| line.state <= State::Skipped),
        "the rollback is stored, but not applied in full; appliers keep trying"
    );
    if args.wait.wait {
        get::await_rollouts(connection, std::slice::from_ref(name), &args.wait).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The history once it is decided to run `release`. The newest is never again taken for a safe one to go back to.
fn decide(
    observation: &Observation,
    id: &AddonId,
    history: &History,
    release: &Release,
) -> History {
    let mut decided = history.clone();
    if history.held() == Some(release) {
        return decided;
    }
    let now = Timestamp::now();
    let health = observation
        .inventory(id)
        .map(|inventory| observation.health(inventory));
    if let Some(newest) = decided.releases.last_mut() {
        if newest.number != release.number {
            newest.outcome.fail(
                health
                    .as_ref()
                    .and_then(Health::failure)
                    .unwrap_or("the operator left it"),
                now,
            );
        }
        decided.rollback = Some(Rollback {
            from: newest.number,
            to: release.number,
            at: now,
            automatic: false,
        });
    }
    decided
}

fn choose<'a>(history: &'a History, args: &RollbackArgs) -> Result<&'a Release> {
    let see = format!("see channels history {}", args.addon);
    let Some(number) = args.to else {
        if let Some(held) = history.held() {
            tracing::info!(
                "it is rolled back to {} already; to go elsewhere, {see}, and use --to",
                held.label()
            );
            return Ok(held);
        }
        return history.last_healthy().with_context(|| {
            format!(
                "no earlier release is known to have been healthy; {see}, and name one with --to"
            )
        });
    };
    history
        .release(number)
        .with_context(|| format!("release {number} is not kept; {see}"))
}

async fn store(
    connection: &Connection,
    id: &AddonId,
    ledger: &Ledger,
    decided: &History,
) -> Result<()> {
    let writer = Writer::new(&connection.client);
    let entries = Entries {
        history: Some(decided),
        rollback: decided.rollback.as_ref(),
        inventory: None,
    };
    let written = execute::write_sheet(&writer, id, ledger.storage(id), &entries).await;
    writer.end_exemptions(&[]).await?;
    written.map_err(anyhow::Error::msg)
}

/// Applies, and keeps planning until every addon is healthy or refused. The second result fails if one is
/// not, or has been rolled back meanwhile.
pub(super) async fn apply_and_watch(
    connection: &Connection,
    args: &ApplyArgs,
) -> Result<(Vec<Line>, Result<()>)> {
    let timeout = args.wait.timeout.unwrap_or(get::DEFAULT_TIMEOUT);
    let deadline = Instant::now() + timeout;
    let mut planner = apply::one_off_planner(args);
    planner.policy.tracks_outcomes = true;
    planner.policy.auto_rollback = true;
    let mut rolled_back = BTreeSet::new();
    let mut earlier = Vec::new();
    loop {
        let subjects = planner
            .plan(&connection.client)
            .await
            .map_err(|error| connection.explain(error))?;
        let mut lines = apply::carry_out(connection, &subjects).await;
        apply::follow_up(&mut lines, earlier);
        let mut unready = Vec::new();
        for (subject, line) in subjects.iter().zip(&lines) {
            if subject
                .work
                .as_ref()
                .is_some_and(|work| work.action() == "rollback")
            {
                tracing::warn!("{}: {}", line.subject, line.detail);
                rolled_back.insert(line.subject.clone());
            }
            // An addon that depends on one that is rolled back would wait for ever.
            let is_waiting = line.state == State::Waiting && rolled_back.is_empty();
            let why = match &subject.health {
                _ if line.state == State::Failed => continue,
                Some(health) if *health != Health::Healthy => health.detail(),
                _ if is_waiting || subject.work.is_some() => &line.detail,
                _ => continue,
            };
            unready.push(format!("{} ({why})", line.subject));
        }
        if unready.is_empty() || Instant::now() >= deadline {
            return Ok((lines, judge(rolled_back, &unready, timeout)));
        }
        earlier = lines;
        sleep(POLL_INTERVAL).await;
    }
}

fn judge(rolled_back: BTreeSet<String>, unready: &[String], timeout: Duration) -> Result<()> {
    ensure!(
        rolled_back.is_empty(),
        "rolled back: {}",
        Vec::from_iter(rolled_back).join(", ")
    );
    ensure!(
        unready.is_empty(),
        "not rolled out after {}: {}",
        humantime::format_duration(timeout),
        unready.join(", ")
    );
    Ok(())
}
