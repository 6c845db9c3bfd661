//! `kubeboot run`.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::{Context, DONE, FAILED, Usage, args::RunArgs, output};
use crate::{
    app::{Agent, until_converged},
    model::join,
};

const ONCE_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn run(context: &Context, RunArgs { once, timeout }: RunArgs) -> Result<u8> {
    let once = once.unwrap_or(false);
    ensure!(
        once || timeout.is_none(),
        Usage("--timeout needs --once".to_owned())
    );
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let (fatal, minor): (Vec<_>, Vec<_>) = context
        .host
        .container_faults()?
        .into_iter()
        .partition(|fault| fault.is_fatal);
    minor
        .iter()
        .for_each(|fault| warn!("{}: {}", fault.problem, fault.fix));
    ensure!(
        fatal.is_empty(),
        Usage(join(
            fatal
                .iter()
                .map(|fault| format!("{}: {}", fault.problem, fault.fix)),
            "; "
        ))
    );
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

    let report = tokio::select! {
        report = until_converged(&agent, timeout.map_or(ONCE_TIMEOUT, |limit| limit.0)), if once => Some(report),
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
    };
    if report.is_none() {
        info!("stopping once any format or restart has ended; etcd keeps running");
    }
    agent.stop().await;
    Ok(report.map_or(if once { FAILED } else { DONE }, |report| {
        output::report(context.output, &report)
    }))
}
