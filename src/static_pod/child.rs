//! A program that runs as this process's child, where there is no kubelet to give it to.

use std::time::Duration;

use anyhow::Result;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::log::{is_fatal, message};
use crate::host::{HostWriter, Invocation, Process};

/// etcd waits seconds for its clients' watches to end, which they never do. It loses nothing that
/// it has acknowledged by being killed.
const GRACE: Duration = Duration::from_secs(1);
/// A longer line is logged in parts.
const LINE_LIMIT: u64 = 64 << 10;

/// A running program. It is killed when this is dropped.
pub struct Child {
    process: Process,
    /// Ends with the line that best says why the program exited.
    output: AbortOnDropHandle<Option<String>>,
}

/// How a child ended by itself.
pub struct Exit {
    pub succeeded: bool,
    pub reason: String,
}

impl Child {
    /// Each line that it prints is given to `log`.
    pub fn start(writer: &HostWriter, invocation: &Invocation, log: fn(&str)) -> Result<Self> {
        let (process, output) = writer.spawn(invocation)?;
        let output = AbortOnDropHandle::new(tokio::spawn(follow(output, log)));
        Ok(Self { process, output })
    }

    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    /// Completes when it has exited. It is cancel safe.
    pub async fn ended(&mut self) {
        self.process.wait().await.ok();
    }

    /// Waits until it has exited.
    pub async fn exit(mut self) -> Result<Exit> {
        let status = self.process.wait().await?;
        let line = self.output.await.ok().flatten();
        Ok(Exit {
            succeeded: status.success(),
            reason: line.unwrap_or(status.to_string()),
        })
    }

    /// Returns once it is gone.
    pub async fn stop(mut self) {
        self.process.terminate();
        if timeout(GRACE, self.ended()).await.is_err() {
            self.process.kill();
            self.ended().await;
        }
    }
}

/// Gives the first fatal line, since what follows it is its consequence, or else the last line.
async fn follow(output: impl AsyncRead + Unpin, log: fn(&str)) -> Option<String> {
    let mut output = BufReader::new(output);
    let mut fatal = None;
    let mut last = None;
    loop {
        let mut bytes = Vec::new();
        let read = (&mut output)
            .take(LINE_LIMIT)
            .read_until(b'\n', &mut bytes)
            .await;
        if read.unwrap_or(0) == 0 {
            return fatal.or(last).map(|line: String| message(&line));
        }
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        log(&line);
        if fatal.is_none() && is_fatal(&line) {
            fatal = Some(line);
        } else if !line.is_empty() {
            last = Some(line);
        }
    }
}
