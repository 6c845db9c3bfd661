//! `kubeboot history` and `doctor`.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Context, DONE,
    args::Output,
    output::{self, FORMAT_VERSION, print},
    usage,
};
use crate::{
    app,
    config::Fragment,
    doctor,
    host::{Host, blocking},
    reconcile::{Report, row},
    status::journal,
};

/// Prints the journal.
pub fn history(host: &Host, format: Output) -> Result<u8> {
    if format == Output::Json {
        print(history_document(host)?);
        return Ok(DONE);
    }
    let mut rows = vec![row(["TIME", "SUBJECT", "CHANGE"])];
    for record in journal::read(host)? {
        rows.push(vec![
            record.time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            record.subject.clone(),
            record.to_string(),
        ]);
    }
    output::table(&rows);
    Ok(DONE)
}

pub fn history_document(host: &Host) -> Result<Value> {
    Ok(json!({"formatVersion": FORMAT_VERSION, "changes": journal::read(host)?}))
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
    Ok(print_checks(format, &Report::from_findings(findings)))
}

pub async fn doctor(context: &Context) -> Result<u8> {
    Ok(print_checks(context.output, &examine(context).await?))
}

/// Checks this machine, its credentials, and all that a dry run reads.
pub async fn examine(context: &Context) -> Result<Report> {
    let (host, settings) = (context.host.clone(), context.settings.clone());
    let mut findings = blocking(move || Ok(doctor::of_machine(&host, &settings))).await?;
    let (kubernetes, store, mut plan) = tokio::join!(
        doctor::in_kubernetes(&context.host, &context.settings),
        app::backup_store_problem(&context.settings, &context.host),
        app::plan(&context.settings, &context.host)
    );
    plan.conditions.extend(store);
    findings.extend(kubernetes);
    findings.extend(doctor::of_dry_run(plan.conditions));
    Ok(Report::from_findings(findings))
}

pub fn checks_document(report: &Report) -> Value {
    json!({
        "formatVersion": FORMAT_VERSION,
        "fine": report.exit_code() == 0,
        "conditions": report.conditions,
    })
}

fn print_checks(format: Output, report: &Report) -> u8 {
    match format {
        Output::Json => print(checks_document(report)),
        Output::Text => print(report.table().trim_end()),
    }
    report.exit_code()
}
