//! The `channels` program.

mod apply;
mod args;
mod connect;
mod daemon;
mod get;
mod history;
mod manage;
mod output;
mod readiness;
mod rollback;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use args::{Apply, Cli, Command, Delete, Diff, Get};
use clap::Parser;
use connect::Connector;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Bad usage or configuration; for `diff`, also "could not tell".
const EXIT_UNKNOWN: u8 = 2;

/// The whole of the `channels` program. It is no part of the library's interface.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    log_to_stderr(cli.global.v);
    let is_diff = matches!(cli.command, Command::Diff(_));
    // The API server is the bottleneck: more threads would only cost memory.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(2)
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // A file that never answers must not keep the program alive.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        if is_diff || error.is::<connect::BadKubeconfig>() {
            EXIT_UNKNOWN.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

/// The program's command line, for its manual page.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

async fn run(Cli { command, global }: Cli) -> Result<ExitCode> {
    let connector = Connector::new(&global);
    let output = global.output;
    match command {
        Command::Apply(Apply::Channel(args)) => {
            match args.interval.filter(|interval| !interval.is_zero()) {
                Some(interval) => daemon::run(&connector, &args, interval).await,
                None => apply::once(&connector.connect().await?, &args, output).await,
            }
        }
        Command::Diff(Diff::Channel(channels)) => {
            apply::diff(&connector.connect().await?, &channels, output).await
        }
        Command::Get(Get::Addons { names, wait }) => {
            get::addons(&connector.connect().await?, &names, &wait, output).await
        }
        Command::Delete(Delete::Addon {
            addon,
            consent,
            prune_data,
        }) => {
            manage::delete(
                &connector.connect().await?,
                &addon,
                consent.is_given(),
                prune_data,
                output,
            )
            .await
        }
        Command::History { addon } => {
            history::show(&connector.connect().await?, &addon, output).await
        }
        Command::Rollback(args) => rollback::run(&connector.connect().await?, &args, output).await,
        Command::Pack(args) => manage::pack(&args, output),
        Command::Pause {
            addon,
            duration,
            dry_run,
        } => manage::pause(&connector.connect().await?, &addon, Some(duration), dry_run).await,
        Command::Resume { addon, dry_run } => {
            manage::pause(&connector.connect().await?, &addon, None, dry_run).await
        }
    }
}

/// Only our own logs: those of libraries may quote requests.
fn log_to_stderr(verbosity: u8) {
    let level = match verbosity {
        0..4 => Level::INFO,
        4..6 => Level::DEBUG,
        6.. => Level::TRACE,
    };
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry()
        .with(format.with_target(false))
        .with(Targets::new().with_target("channels", level))
        .init();
}
