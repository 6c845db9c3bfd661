//! Restoring and serving a snapshot with child processes, in kops' pod.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;
use tracing::debug;

use super::{
    POLL, failure,
    pod::{self, ScratchSpec},
};
use crate::{
    etcd::{client::Endpoint, disk::Layout, pod::child::program_in},
    host::{HostWriter, Invocation, PUBLIC},
    static_pod::Child,
};

/// Holds the process ID of the scratch etcd, which outlives a command that is killed.
const PID_FILE: &str = "etcd.pid";

/// Gives the scratch etcd once it answers at `endpoint`.
pub async fn serve(
    writer: &HostWriter,
    layout: &Layout,
    spec: &ScratchSpec,
    endpoint: &Endpoint,
    limit: Duration,
) -> Result<Child> {
    let scratch = writer.host().own_path(&layout.scratch())?;
    let source = writer.host().own_path(&spec.source)?;
    let start = |mut words: Vec<String>| {
        words[0] = program_in(&spec.image, &words[0])?;
        let invocation = Invocation {
            words,
            variables: [].into(),
            directory: Some(scratch.clone()),
        };
        Child::start(writer, &invocation, |line| debug!("scratch: {line}"))
    };
    let restore_and_serve = async {
        let restored = start(pod::restore_command(spec, &source, &scratch))?
            .exit()
            .await?;
        if !restored.succeeded {
            return Err(failure(restored.reason));
        }
        let mut etcd = start(pod::serve_command(
            &spec.name,
            endpoint.address.port(),
            &scratch,
        ))?;
        let id = etcd.id().unwrap_or_default().to_string();
        let path = layout.scratch().join(PID_FILE);
        writer
            .blocking(move |writer| writer.write(&path, id.as_bytes(), PUBLIC))
            .await?;
        while endpoint.status().await.is_err() {
            tokio::select! {
                () = sleep(POLL) => {}
                () = etcd.ended() => return Err(failure(etcd.exit().await?.reason)),
            }
        }
        Ok(etcd)
    };
    let served = tokio::time::timeout(limit, restore_and_serve).await;
    served.context("the scratch etcd did not come up in time")?
}

/// Ends a scratch etcd that another process has started and left behind.
pub fn kill_orphan(writer: &HostWriter, layout: &Layout) -> Result<()> {
    let noted = writer.host().read_text(&layout.scratch().join(PID_FILE))?;
    if let Some(id) = noted.and_then(|text| text.parse().ok()) {
        let scratch = writer.host().own_path(&layout.scratch())?;
        writer.kill_orphan(id, &pod::data_flag(&scratch));
    }
    Ok(())
}
