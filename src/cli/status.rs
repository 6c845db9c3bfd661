//! `kubeboot status`, `history` and `doctor`.

use std::{path::Path, time::Duration};

use anyhow::Result;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Context, DONE, Usage,
    args::Output,
    output::{self, FORMAT_VERSION, print},
};
use crate::{
    app,
    config::Fragment,
    doctor,
    host::Host,
    reconcile::{Finding, Report, Verdict},
    status::{self, Status, journal},
};

const POLL: Duration = Duration::from_millis(500);

/// With `wait`, asks again until the node has converged or that time is up, and waits for an agent too.
pub async fn status(context: &Context, wait: Option<Duration>) -> Result<u8> {
    let address = context.settings.status_address.ok_or(Usage(
        "--status-address is none, so there is no agent to ask".to_owned(),
    ))?;
    let deadline = Instant::now() + wait.unwrap_or_default();
    let status = loop {
        let status = status::fetch(address).await;
        if status
            .as_ref()
            .is_ok_and(|status| status.result == Verdict::Converged)
            || Instant::now() >= deadline
        {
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
    let mut rows = vec![
        ["SUBJECT", "STATE", "FOR", "DETAIL"]
            .map(String::from)
            .to_vec(),
    ];
    for dated in &status.conditions {
        let Finding {
            subject,
            state,
            detail,
            ..
        } = dated.finding.clone();
        let remedy = dated.finding.remedy().map(str::to_owned);
        rows.push(vec![
            subject.to_string(),
            state.to_string(),
            output::age(dated.since),
            detail,
        ]);
        rows.extend(remedy.map(|remedy| vec![String::new(), String::new(), String::new(), remedy]));
    }
    rows.extend(status.stalled.iter().map(|name| {
        [
            name,
            "stalled",
            "",
            "this loop has stopped making passes; restart the agent",
        ]
        .map(String::from)
        .to_vec()
    }));
    output::table(&rows);
}

pub fn history(host: &Host, format: Output) -> Result<u8> {
    let records = journal::read(host)?;
    if format == Output::Json {
        print(json!({"formatVersion": FORMAT_VERSION, "changes": records}));
        return Ok(DONE);
    }
    let mut rows = vec![["TIME", "SUBJECT", "CHANGE"].map(String::from).to_vec()];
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

pub fn doctor_offline(flags: Fragment, file: Option<&Path>, format: Output) -> Result<u8> {
    let usage = |error: anyhow::Error| Usage(format!("{error:#}"));
    let host = app::open_host(&flags).map_err(usage)?;
    let has_config = file.is_some() || app::has_default_file(&host)?;
    let settings = has_config
        .then(|| app::load(flags, file, false))
        .transpose()
        .map_err(usage)?;
    Ok(print_checks(
        format,
        doctor::of_image(&host, settings.as_ref().map(|(settings, _)| settings)),
    ))
}

pub async fn doctor(context: &Context) -> Result<u8> {
    let mut findings = doctor::of_machine(&context.host, &context.settings);
    let (kubernetes, plan) = tokio::join!(
        doctor::in_kubernetes(&context.host, &context.settings),
        app::plan(&context.settings, &context.host)
    );
    findings.extend(kubernetes);
    findings.extend(doctor::of_dry_run(plan.conditions));
    Ok(print_checks(context.output, findings))
}

fn print_checks(format: Output, findings: Vec<Finding>) -> u8 {
    let report = Report::from_findings(findings);
    match format {
        Output::Json => print(
            json!({"formatVersion": FORMAT_VERSION, "fine": report.exit_code() == 0, "conditions": report.conditions}),
        ),
        Output::Text => print(report.table().trim_end()),
    }
    report.exit_code()
}
