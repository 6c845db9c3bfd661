//! `get addons`, and waiting for rollouts.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::args::{Output, Wait};
use super::connect::Connection;
use super::output;
use crate::Error;
use crate::api::Reader;
use crate::health::Health;
use crate::observe::Observation;
use crate::observe::installed::Installed;
use crate::state::Record;

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Looks up the addons with these names, or all. Fails if one of `names` is not installed.
pub(super) async fn observe_installed(
    connection: &Connection,
    names: &[String],
) -> Result<Observation> {
    let observation = observe_named(connection, names).await?;
    check_installed(&observation, names)?;
    Ok(observation)
}

pub(super) async fn observe_named(
    connection: &Connection,
    names: &[String],
) -> Result<Observation> {
    let observation = Observation::of_installed(&Reader::new(&connection.client), names).await;
    observation.map_err(|error| connection.explain(Error::of(error)))
}

pub(super) fn check_installed(observation: &Observation, names: &[String]) -> Result<()> {
    let known: Vec<_> = observation
        .installed(&[])
        .iter()
        .map(|addon| addon.id.name.clone())
        .collect();
    match names.iter().find(|name| !known.contains(name)) {
        Some(name) if known.is_empty() => bail!("no addon {name} is installed, nor any other"),
        Some(name) => bail!(
            "no addon {name} is installed; there are: {}",
            known.join(", ")
        ),
        None => Ok(()),
    }
}

/// `get addons`. It prints them even if waiting for them failed.
pub(super) async fn addons(
    connection: &Connection,
    names: &[String],
    wait: &Wait,
    output: Output,
) -> Result<ExitCode> {
    let waited = if wait.wait {
        await_rollouts(connection, names, wait).await
    } else {
        Ok(())
    };
    let observation = observe_installed(connection, names).await?;
    let addons = observation.installed(names);
    let paused = |addon: &Installed| {
        observation
            .cluster
            .ledger
            .paused_until(&addon.id.name, Timestamp::now())
    };
    match output {
        Output::Json => {
            let listed: Vec<_> = addons
                .iter()
                .map(|addon| as_json(addon, paused(addon)))
                .collect();
            output::print_json(&json!({"addons": listed}));
        }
        Output::Text if addons.is_empty() => output::print("No managed addons found\n"),
        Output::Text => {
            let mut rows = vec![
                ["NAMESPACE", "NAME", "VERSION", "DRIFT", "HEALTH", "CHANNEL"]
                    .map(String::from)
                    .to_vec(),
            ];
            rows.extend(addons.iter().map(as_row));
            let remarks: String = addons
                .iter()
                .flat_map(|addon| remarks(addon, paused(addon)))
                .collect();
            output::print(&format!(
                "{}{}{remarks}",
                output::table(&rows),
                if remarks.is_empty() { "" } else { "\n" }
            ));
        }
    }
    waited.map(|()| ExitCode::SUCCESS)
}

fn as_json(addon: &Installed, paused_until: Option<Timestamp>) -> serde_json::Value {
    json!({
        "name": addon.id.name,
        "namespace": addon.id.namespace,
        "installed": addon.record,
        "drift": addon.drift,
        "health": addon.health.word(),
        "healthDetail": addon.health.detail(),
        "pausedUntil": paused_until, "rolledBackTo": addon.held.map(|release| release.number),
    })
}

fn as_row(addon: &Installed) -> Vec<String> {
    let drift = match addon.drift.as_deref() {
        None => "unknown".into(),
        Some([]) => "none".into(),
        Some([_]) => "1 object".into(),
        Some(objects) => format!("{} objects", objects.len()),
    };
    let version = addon.record.map_or("-".into(), Record::label);
    let channel = addon.record.map_or("-", |record| &record.channel);
    vec![
        addon.id.namespace.clone(),
        addon.id.name.clone(),
        version,
        drift,
        addon.health.word().into(),
        channel.into(),
    ]
}

fn remarks(addon: &Installed, paused_until: Option<Timestamp>) -> Vec<String> {
    let name = &addon.id.name;
    let mut remarks = Vec::new();
    if let Some(until) = paused_until {
        remarks.push(format!("{name}: paused until {until:.0}\n"));
    }
    if let Some(held) = addon.held {
        remarks.push(format!("{name}: rolled back to {}\n", held.label()));
    }
    for drift in addon.drift.iter().flatten() {
        remarks.push(format!("{name}: {drift}\n"));
    }
    let health = addon.health.detail();
    if !health.is_empty() {
        remarks.push(format!("{name}: {health}\n"));
    }
    remarks
}

/// Logs each change in an addon's health, until all are healthy.
pub(super) async fn await_rollouts(
    connection: &Connection,
    names: &[String],
    wait: &Wait,
) -> Result<()> {
    let timeout = wait.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let deadline = Instant::now() + timeout;
    let mut logged = HashMap::new();
    loop {
        let observation = observe_installed(connection, names).await?;
        let addons = observation.installed(names);
        let unready: Vec<_> = addons
            .iter()
            .filter(|addon| addon.health != Health::Healthy)
            .collect();
        for Installed { id, health, .. } in &addons {
            if logged.insert((*id).clone(), health.clone()).as_ref() != Some(health) {
                let progress = format!(
                    "[{}/{}] {}: {}",
                    addons.len() - unready.len(),
                    addons.len(),
                    id.name,
                    health.word()
                );
                tracing::info!(
                    "{}",
                    format!("{progress}: {}", health.detail()).trim_end_matches([':', ' '])
                );
            }
        }
        if let Some(stalled) = unready
            .iter()
            .find(|addon| matches!(addon.health, Health::Stalled(_)))
        {
            bail!(
                "{} has stopped rolling out: {}",
                stalled.id.name,
                stalled.health.detail()
            );
        }
        if unready.is_empty() {
            return Ok(());
        }
        if Instant::now() >= deadline {
            let details: Vec<_> = unready
                .iter()
                .map(|addon| format!("{} ({})", addon.id.name, addon.health.detail()))
                .collect();
            bail!(
                "not rolled out after {}: {}",
                humantime::format_duration(timeout),
                details.join(", ")
            );
        }
        sleep(POLL_INTERVAL).await;
    }
}
