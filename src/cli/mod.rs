//! The commands. Results go to standard output, and logs to standard error.

mod args;
mod backup;
mod etcd;
mod output;
mod pki;
mod run;
mod volume;

use std::{process::ExitCode, sync::Arc};

use anyhow::{Result, ensure};
use args::{BackupCommand, Cli, Command, Confirm, EtcdCommand, Output, PkiCommand, RunArgs, VolumeCommand};

use crate::{
    app::{self, Survey},
    config::{self, Settings},
    etcd::Request,
};

const DONE: u8 = 0;
const FAILED: u8 = 1;
/// Also "could not tell".
const BAD_USAGE: u8 = 2;

/// Marks an error as one of usage or configuration.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// What every command is given.
struct Context {
    settings: Arc<Settings>,
    output: Output,
    dry_run: bool,
}

pub async fn main() -> ExitCode {
    let cli = Cli::from_environment();
    let cannot_tell = matches!(cli.command, Some(Command::Etcd(EtcdCommand::SafeToStop)));
    ExitCode::from(dispatch(cli).await.unwrap_or_else(|error| {
        output::complain(&error);
        if cannot_tell || error.is::<Usage>() { BAD_USAGE } else { FAILED }
    }))
}

async fn dispatch(Cli { command, run, config: file, dry_run, output, settings }: Cli) -> Result<u8> {
    let usage = |error: anyhow::Error| Usage(format!("{error:#}"));
    // It must work on a laptop, which has no config.
    if let Some(Command::Pki(PkiCommand::Init { directory })) = &command {
        return pki::init(config::open_host(&settings).map_err(usage)?, directory, dry_run, output).await;
    }
    let needs_cloud = !matches!(command, Some(Command::Backup(BackupCommand::List { .. })));
    let settings = Arc::new(config::load(settings, file.as_deref(), needs_cloud).map_err(usage)?);
    output::start_logging(settings.verbosity);
    let context = Context { settings, output, dry_run };
    match command.unwrap_or(Command::Run(RunArgs::default())) {
        Command::Run(after) if !dry_run => {
            run::run(&context, RunArgs { once: after.once.or(run.once), timeout: after.timeout.or(run.timeout) }).await
        }
        Command::Run(_) | Command::Plan => Ok(output::report(output, &app::plan(&context.settings).await)),
        Command::Etcd(EtcdCommand::Members { key }) => etcd::members(&context, key).await,
        Command::Etcd(EtcdCommand::Env { key }) => etcd::env(&context, key).await,
        Command::Etcd(EtcdCommand::SafeToStop) => etcd::safe_to_stop(&context).await,
        Command::Etcd(EtcdCommand::Found { key, gone, confirm }) => etcd::found(&context, key, &gone, &confirm).await,
        Command::Etcd(EtcdCommand::Recover { key, gone, accept_older, confirm }) => {
            backup::rebuild(&context, &context.survey().await?, &key, Request::Recover { gone, accept_older }, &confirm)
                .await
        }
        Command::Backup(BackupCommand::Create { key }) => backup::create(&context, key).await,
        Command::Backup(BackupCommand::List { key }) => backup::list(&context, key).await,
        Command::Backup(BackupCommand::Verify { key, name }) => backup::verify(&context, key, name).await,
        Command::Backup(BackupCommand::Restore { key, name, confirm, .. }) => {
            backup::restore(&context, key, name, &confirm).await
        }
        Command::Volume(VolumeCommand::Format { id, confirm }) => volume::format(&context, &id, &confirm).await,
        Command::Pki(PkiCommand::Export { directory } | PkiCommand::Init { directory }) => {
            pki::export(&context, &directory).await
        }
    }
}

impl Context {
    /// Looks at this master's volumes and CAs.
    async fn survey(&self) -> Result<Survey> {
        ensure!(
            self.settings.master,
            Usage("this command is for a master: pass --master, or set `master` in the config file".to_owned())
        );
        Survey::take(&self.settings).await
    }

    /// A dry run needs no confirmation, but refuses a wrong one.
    fn check(&self, Confirm { confirm }: &Confirm, survey: &Survey) -> Result<()> {
        let cluster = &survey.wiring.cluster;
        match confirm {
            Some(named) if named != cluster => {
                Err(Usage(format!("--confirm names {named}, but this node belongs to {cluster}; nothing was changed"))
                    .into())
            }
            None if !self.dry_run => {
                Err(Usage(format!("nothing was changed; to go ahead, add --confirm {cluster}")).into())
            }
            _ => Ok(()),
        }
    }
}
