//! Printing results and logs.

use std::{
    fmt::Display,
    io::{IsTerminal, Write, stderr, stdout},
};

use serde_json::json;
use tracing_subscriber::EnvFilter;

use super::args::Output;
use crate::reconcile::{Change, Report};

/// Of the JSON that commands other than `plan` print.
pub const FORMAT_VERSION: u32 = 1;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(result: impl Display) {
    writeln!(stdout(), "{result:#}").ok();
}

pub fn complain(error: &anyhow::Error) {
    writeln!(stderr(), "kubeboot: {error:#}").ok();
}

/// Prints a report, and gives its exit code.
pub fn report(output: Output, report: &Report) -> u8 {
    match output {
        Output::Text => print(report),
        Output::Json => print(report.to_json()),
    }
    report.exit_code()
}

/// Prints what a command has done or, in a dry run, would do.
pub fn changes(output: Output, dry_run: bool, changes: &[Change]) {
    if output == Output::Json {
        return print(json!({"formatVersion": FORMAT_VERSION, "dryRun": dry_run, "actions": changes}));
    }
    for Change { summary, reason, then, .. } in changes {
        print(format_args!("{}: {summary} ({reason})", if dry_run { "would" } else { "done" }));
        if let Some(next) = then {
            print(format_args!("then: {next}"));
        }
    }
}

pub fn size(bytes: u64) -> String {
    let (shift, unit) =
        [(30, "GiB"), (20, "MiB")].into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((10, "KiB"));
    format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift))
}

/// Columns as wide as their widest cell.
pub fn table(rows: &[Vec<String>]) {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    for row in rows {
        let cells: String =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column))).collect();
        print(cells.trim_end());
    }
}

/// Libraries are silent unless RUST_LOG asks for them: some log requests, and all log each retry.
pub fn start_logging(verbosity: u8) {
    let ours = if verbosity >= 4 { "kubeboot=debug,channels=debug" } else { "kubeboot=info,channels=info" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(ours));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    logger.with_writer(stderr).with_ansi(stderr().is_terminal()).try_init().ok();
}
