//! `history`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::json;

use super::args::Output;
use super::connect::Connection;
use super::{get, output};
use crate::health::Health;
use crate::observe::Observation;
use crate::state::AddonId;
use crate::state::history::{History, Outcome, Release};

/// Fails unless the addon has a release in its history.
pub(super) fn history_of<'a>(
    observation: &'a Observation,
    addon: &str,
) -> Result<(&'a AddonId, &'a History)> {
    let ledger = &observation.cluster.ledger;
    if let Some(problem) = ledger.unreadable.get(addon) {
        bail!("{problem}");
    }
    let mut histories = ledger.histories.iter();
    match histories.find(|(id, history)| id.name == addon && history.newest().is_some()) {
        Some(found) => Ok(found),
        None => bail!(
            "{addon} has no history yet; that begins when this program applies its channel, with no applier of release 0.1.0 running"
        ),
    }
}

pub(super) async fn show(connection: &Connection, addon: &str, output: Output) -> Result<ExitCode> {
    let observation = get::observe_installed(connection, &[addon.to_owned()]).await?;
    let (id, history) = history_of(&observation, addon)?;
    let inventory = observation.inventory(id);
    let mut rows = vec![
        ["RELEASE", "CAME", "VERSION", "OUTCOME", "DETAIL"]
            .map(String::from)
            .to_vec(),
    ];
    let mut listed = Vec::new();
    for release in &history.releases {
        let is_current = history.running() == Some(release);
        // Only a running applier stores how a release fares before it is replaced.
        let live = inventory.filter(|it| is_current && release.is_installed(it));
        let (outcome, detail) = match live {
            Some(inventory) => of_health(&observation.health(inventory)),
            None => of_stored(release),
        };
        let rolled_back = history
            .rollback
            .as_ref()
            .filter(|it| it.from == release.number && it.to != it.from);
        let mut remarks = Vec::from_iter(Some(detail.clone()).filter(|it| !it.is_empty()));
        remarks.extend(rolled_back.map(|it| format!("rolled back to {} at {:.0}", it.to, it.at)));
        remarks.extend(
            (release.applied && release.parts == 0).then(|| "its objects are not stored".into()),
        );
        rows.push(vec![
            format!(
                "{}{}",
                release.number,
                if is_current { " (current)" } else { "" }
            ),
            format!("{:.0}", release.came),
            release.record.label(),
            outcome.into(),
            remarks.join("; "),
        ]);
        listed.push(json!({
            "number": release.number,
            "came": release.came,
            "record": release.record,
            "current": is_current,
            "stored": release.parts > 0,
            "outcome": outcome,
            "detail": detail,
        }));
    }
    match output {
        Output::Json => {
            output::print_json(&json!({"releases": listed, "rollback": history.rollback}))
        }
        Output::Text => output::print(&output::table(&rows)),
    }
    Ok(ExitCode::SUCCESS)
}

fn of_health(health: &Health) -> (&'static str, String) {
    let word = if health.failure().is_some() {
        "failed"
    } else {
        health.word()
    };
    (word, health.detail().into())
}

fn of_stored(release: &Release) -> (&'static str, String) {
    match &release.outcome {
        Outcome::Healthy { .. } => ("healthy", String::new()),
        Outcome::Failed { reason, .. } => ("failed", reason.clone()),
        Outcome::Unknown if release.applied => ("unknown", "it was not seen to roll out".into()),
        Outcome::Unknown => ("failed", "it has not been applied in full".into()),
    }
}
