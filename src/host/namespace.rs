//! Running commands and system calls in the host's mount namespace.

use std::{
    fs::File,
    io::ErrorKind,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, bail};
use nix::{
    fcntl::{OFlag, openat},
    sched::{CloneFlags, setns, unshare},
    sys::{
        memfd::{MFdFlags, memfd_create},
        stat::Mode,
    },
};
use procfs_core::{FromBufRead, process::Status};

use super::{Host, files::end_of};
use crate::model::{HostPath, join};

/// Service managers and containers often leave the `sbin` directories out of PATH.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The capability that mounting takes.
pub const CAP_SYS_ADMIN: u32 = 21;
const CAP_SYS_RESOURCE: u32 = 24;
const OUTPUT_LIMIT: u64 = 64 << 10;

/// How a host tool ended, and the end of what it printed.
pub struct Output {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Fails, quoting the end of the command's output, unless its exit code is among `good`.
    pub fn expect(self, good: &[i32]) -> Result<Self> {
        if self.code.is_some_and(|code| good.contains(&code)) {
            return Ok(self);
        }
        let lines: Vec<_> = self
            .stdout
            .lines()
            .chain(self.stderr.lines())
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        let ending = match self.code {
            Some(code) => format!("exited with {code}"),
            None => "was killed".to_owned(),
        };
        let last_lines = join(&lines[lines.len().saturating_sub(5)..], " ");
        bail!("`{}` {ending}: {last_lines}", self.command)
    }
}

impl Host {
    /// Runs `work` in the host's mount namespace.
    pub(super) fn in_host_namespace<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        if !self.containerized {
            return work();
        }
        let advice = "cannot enter the host's mount namespace; the container must be privileged, \
                      with the host's / at the rootfs";
        // The namespace file is a magic link, which `open` refuses to follow.
        let directory = self
            .open(&HostPath::new("/proc/1/ns"), OFlag::O_DIRECTORY)
            .context(advice)?;
        let namespace =
            openat(&directory, "mnt", OFlag::O_CLOEXEC, Mode::empty()).context(advice)?;
        // setns needs a thread with filesystem attributes of its own, and that thread must not be
        // reused.
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                unshare(CloneFlags::CLONE_FS)
                    .and_then(|()| setns(&namespace, CloneFlags::CLONE_NEWNS))
                    .context(advice)?;
                work()
            });
            thread
                .join()
                .map_err(|_| anyhow!("the host namespace thread panicked"))?
        })
    }

    /// Runs a host tool to its end. `inherit` stays open for as long as the tool lives.
    pub(super) fn run(
        &self,
        program: &str,
        arguments: &[&str],
        inherit: Option<&File>,
    ) -> Result<Output> {
        self.run_keeping(program, arguments, inherit, OUTPUT_LIMIT)
    }

    fn run_keeping(
        &self,
        program: &str,
        arguments: &[&str],
        inherit: Option<&File>,
        stdout_limit: u64,
    ) -> Result<Output> {
        // Unlike pipes, memory files keep working if the agent dies first.
        let capture = || memfd_create("output", MFdFlags::MFD_CLOEXEC).map(File::from);
        let mut stdout = capture()?;
        let mut stderr = capture()?;
        let stdin = match inherit {
            Some(file) => Stdio::from(file.try_clone()?),
            None => Stdio::null(),
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .env("PATH", search_path())
            .env("LC_ALL", "C")
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            // Ctrl-C reaches the whole foreground group, and must not cut a mkfs short.
            .process_group(0);
        let status = self.in_host_namespace(move || match command.status() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{program} is not installed on the host")
            }
            status => status.with_context(|| format!("cannot run {program}")),
        })?;
        Ok(Output {
            command: format!("{program} {}", arguments.join(" ")),
            code: status.code(),
            stdout: end_of(&mut stdout, stdout_limit)?,
            stderr: end_of(&mut stderr, OUTPUT_LIMIT)?,
        })
    }

    /// Runs a host tool that changes nothing.
    pub fn query(&self, program: &str, arguments: &[&str]) -> Result<Output> {
        self.run(program, arguments, None)
    }

    /// Like `query`, and keeps the last `limit` bytes of a long output.
    pub fn query_end(&self, program: &str, arguments: &[&str], limit: u64) -> Result<Output> {
        self.run_keeping(program, arguments, None, limit)
    }

    /// Whether this process may grow a mounted ext4, which takes CAP_SYS_RESOURCE.
    pub fn can_grow_mounted_ext4(&self) -> Result<bool> {
        self.has_capability(CAP_SYS_RESOURCE)
    }

    /// Whether this process has the capability with this number in its effective set.
    pub fn has_capability(&self, number: u32) -> Result<bool> {
        let text = std::fs::read("/proc/self/status").context("cannot read /proc/self/status")?;
        let status = Status::from_buf_read(&text[..]).context("cannot parse /proc/self/status")?;
        Ok(status.capeff & (1 << number) != 0)
    }
}

/// Our own PATH, and then the system's.
fn search_path() -> String {
    match std::env::var("PATH") {
        Ok(path) if !path.is_empty() => format!("{path}:{SYSTEM_PATH}"),
        _ => SYSTEM_PATH.to_owned(),
    }
}

impl super::HostWriter {
    /// Runs a host tool that changes something.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<Output> {
        self.host.run(program, arguments, None)
    }

    /// Like `run`. The tool keeps the lock even if the agent dies, so no second one runs beside it.
    pub fn run_holding(&self, lock: &File, program: &str, arguments: &[&str]) -> Result<Output> {
        self.host.run(program, arguments, Some(lock))
    }
}
