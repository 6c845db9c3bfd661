//! Programs that run beside this one, in its own namespaces.

use std::{
    collections::BTreeMap,
    io,
    process::{ExitStatus, Stdio},
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    net::unix::pipe::Receiver,
    process::{Child, Command},
};

use super::HostWriter;

/// A command, with paths as this process sees them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Invocation {
    /// The program, and then its arguments.
    pub words: Vec<String>,
    /// It inherits no others.
    pub variables: BTreeMap<String, String>,
    pub directory: Option<String>,
}

/// A running child. It is killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn id(&self) -> Option<u32> {
        self.0.id()
    }

    /// It is cancel safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.0.wait().await
    }

    pub fn terminate(&self) {
        if let Some(id) = self.id() {
            signal(id, Signal::SIGTERM);
        }
    }

    pub fn kill(&mut self) {
        self.0.start_kill().ok();
    }
}

fn signal(id: u32, signal: Signal) {
    if let Ok(id @ 1..) = i32::try_from(id) {
        kill(Pid::from_raw(id), signal).ok();
    }
}

impl HostWriter {
    /// Starts it, and gives both of its output streams as one.
    pub fn spawn(&self, invocation: &Invocation) -> Result<(Process, Receiver)> {
        let (program, arguments) = invocation.words.split_first().context("no program")?;
        let (output, input) = io::pipe()?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(&invocation.variables)
            .current_dir(invocation.directory.as_deref().unwrap_or("/"))
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input)
            // A signal for our whole group must leave the order of stopping to us.
            .process_group(0)
            .kill_on_drop(true);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        Ok((Process(child), Receiver::from_owned_fd(output.into())?))
    }

    /// Kills a child that an earlier kubeboot has left behind. IDs are reused, so it must still have
    /// this argument.
    pub fn kill_orphan(&self, id: u32, argument: &str) {
        let line = std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
        if line
            .split(|byte| *byte == 0)
            .any(|word| word == argument.as_bytes())
        {
            signal(id, Signal::SIGKILL);
        }
    }
}
