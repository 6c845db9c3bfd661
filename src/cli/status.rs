//! `kubeboot status`, `history` and `doctor`.

use std::{path::Path, time::Duration};

use anyhow::Result;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Context, DONE, Usage,
    args::Output,
    output::{self, FORMAT_VERSION, print},
    usage,
};
use crate::{
    app,
    config::Fragment,
    doctor,
    host::Host,
    reconcile::{Finding, Report, Verdict, row},
    status::{self, Status, journal},
};

const POLL: Duration = Duration::from_millis(500);

/// Prints the agent's status. With `wait`, it first asks again until an agent answers that the node
/// has converged, or that time is up.
pub async fn status(context: &Context, wait: Option<Duration>) -> Result<u8> {
    let address = context.settings.status_address.ok_or(Usage(
        "--status-address is none, so there is no agent to ask".to_owned(),
    ))?;
    let deadline = Instant::now() + wait.unwrap_or_default();
    let status = loop {
        let status = status::fetch(address).await;
        let has_converged = matches!(&status, Ok(status) if status.result == Verdict::Converged);
        if has_converged || Instant::now() >= deadline {
            break status?;
        }
        sleep(POLL).await;
    };
    match context.output {
        Output::Json => print(serde_json::to_value(&status)?),
        Output::Text => print_status(&status),
    }
    Ok(status.result.exit_code())
}

fn print_status(status: &Status) {
    let mut rows = vec![row(["SUBJECT", "STATE", "FOR", "DETAIL"])];
    for dated in &status.conditions {
        let finding = &dated.finding;
        rows.push(vec![
            finding.subject.to_string(),
            finding.state.to_string(),
            output::age(dated.since),
            finding.detail.clone(),
        ]);
        if let Some(remedy) = finding.remedy() {
            rows.push(row(["", "", "", remedy]));
        }
    }
    for name in &status.stalled {
        let detail = "this loop has stopped making passes; restart the agent";
        rows.push(row([name, "stalled", "", detail]));
    }
    output::table(&rows);
}

/// Prints the journal.
pub fn history(host: &Host, format: Output) -> Result<u8> {
    let records = journal::read(host)?;
    if format == Output::Json {
        print(json!({"formatVersion": FORMAT_VERSION, "changes": records}));
        return Ok(DONE);
    }
    let mut rows = vec![row(["TIME", "SUBJECT", "CHANGE"])];
    for record in records {
        rows.push(vec![
            record.time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            record.subject.clone(),
            record.to_string(),
        ]);
    }
    output::table(&rows);
    Ok(DONE)
}

/// Checks the image at the rootfs, which need not have a config file.
pub fn doctor_offline(flags: Fragment, file: Option<&Path>, format: Output) -> Result<u8> {
    let host = app::open_host(&flags).map_err(usage)?;
    let has_config = file.is_some() || app::has_default_file(&host)?;
    let settings = if has_config {
        let (settings, _) = app::load(flags, file, false).map_err(usage)?;
        Some(settings)
    } else {
        None
    };
    let findings = doctor::of_image(&host, settings.as_ref());
    Ok(print_checks(format, findings))
}

/// Checks this machine, its credentials, and all that a dry run reads.
pub async fn doctor(context: &Context) -> Result<u8> {
    let mut findings = doctor::of_machine(&context.host, &context.settings);
    let (kubernetes, store, mut plan) = tokio::join!(
        doctor::in_kubernetes(&context.host, &context.settings),
        app::backup_store_problem(&context.settings, &context.host),
        app::plan(&context.settings, &context.host)
    );
    plan.conditions.extend(store);
    findings.extend(kubernetes);
    findings.extend(doctor::of_dry_run(plan.conditions));
    Ok(print_checks(context.output, findings))
}

fn print_checks(format: Output, findings: Vec<Finding>) -> u8 {
    let report = Report::from_findings(findings);
    match format {
        Output::Json => print(json!({
            "formatVersion": FORMAT_VERSION,
            "fine": report.exit_code() == 0,
            "conditions": report.conditions,
        })),
        Output::Text => print(report.table().trim_end()),
    }
    report.exit_code()
}
