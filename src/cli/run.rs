//! `kubeboot run`.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::{Context, DONE, FAILED, Usage, args::RunArgs, output};
use crate::{
    app::{Agent, until_converged},
    host::Host,
};

const ONCE_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs the agent until a signal comes or, with `--once`, until the node has converged.
pub async fn run(context: &Context, RunArgs { once, timeout }: RunArgs) -> Result<u8> {
    let once = once.unwrap_or(false);
    ensure!(
        once || timeout.is_none(),
        Usage("--timeout needs --once".to_owned())
    );
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    check_container(&context.host)?;
    let agent = Agent::start(context.settings.clone(), context.host.clone())?;
    let role = if context.settings.master {
        "a master"
    } else {
        "a worker"
    };
    info!(
        "kubeboot {} is running as {role}",
        env!("CARGO_PKG_VERSION")
    );

    let limit = timeout.map_or(ONCE_TIMEOUT, |limit| limit.0);
    let report = tokio::select! {
        report = until_converged(&agent, limit), if once => Some(report),
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
    };
    if report.is_none() && context.settings.etcd.kops.is_some() {
        info!("stopping, and handing etcd's leadership over first");
    } else if report.is_none() {
        info!("stopping once any format or restart has ended; etcd keeps running");
    }
    agent.stop().await;
    Ok(match report {
        Some(report) => output::report(context.output, &report),
        None if once => FAILED,
        None => DONE,
    })
}

/// Refuses a container in which the agent cannot work, and warns of lesser faults.
fn check_container(host: &Host) -> Result<()> {
    let mut fatal = Vec::new();
    for fault in host.container_faults()? {
        let message = format!("{}: {}", fault.problem, fault.fix);
        if fault.is_fatal {
            fatal.push(message);
        } else {
            warn!("{message}");
        }
    }
    ensure!(fatal.is_empty(), Usage(fatal.join("; ")));
    Ok(())
}
