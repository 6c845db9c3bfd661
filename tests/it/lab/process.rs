//! Commands that run in the background.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Node, eventually, eventually_within};

/// A background command on a node, such as the agent. It is killed when dropped.
pub struct Process {
    node: Node,
    /// The `nsenter` that waits for it outside the node.
    parent: Child,
    pid_file: String,
    log: PathBuf,
}

impl Process {
    pub(super) fn spawn(node: &Node, command: &str) -> Self {
        static SPAWNED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("process-{:03}", SPAWNED.fetch_add(1, Ordering::Relaxed));
        let log = node.log_dir().join(format!("{name}.log"));
        let output = File::create(&log).unwrap();
        let pid_file = format!("/run/{name}.pid");
        let script = format!("echo $$ >{pid_file}; exec {command}");
        let parent = node
            .command(&["bash", "-c", &script])
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        let node = node.clone();
        Self {
            node,
            parent,
            pid_file,
            log,
        }
    }

    /// Both output streams so far.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Waits for a line that holds all of `parts`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, parts: &[&str]) -> String {
        eventually(&format!("a log line holds {parts:?}"), || {
            let matches = |line: &&str| parts.iter().all(|part| line.contains(part));
            self.logs().lines().find(matches).map(str::to_owned)
        })
    }

    pub fn is_running(&mut self) -> bool {
        self.parent.try_wait().unwrap().is_none()
    }

    /// Sends a signal such as `TERM` or `HUP`, to this process alone.
    #[track_caller]
    pub fn signal(&self, signal: &str) {
        self.node.sh(&self.signal_script(signal));
    }

    /// Waits for its end. `None` if a signal caused that.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        eventually("the process has ended", || self.parent.try_wait().unwrap()).code()
    }

    /// Waits for exit code 0 from a command that takes longer than `wait` allows.
    #[track_caller]
    pub fn expect_success_within(&mut self, deadline: Duration) {
        eventually_within(deadline, "the process has ended", || !self.is_running());
        assert_eq!(self.wait(), Some(0), "{}", self.logs());
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> Option<i32> {
        self.signal("TERM");
        self.wait()
    }

    /// Sends SIGKILL and waits.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal("KILL");
        self.wait();
    }

    fn signal_script(&self, signal: &str) -> String {
        let file = &self.pid_file;
        format!(
            "for _ in {{1..500}}; do [[ -s {file} ]] && break; sleep 0.02; done; kill -{signal} $(<{file})"
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() && self.node.run(&self.signal_script("KILL")).succeeded() {
            // nsenter stops when its child does, and then would never end.
            let _ = kill(Pid::from_raw(self.parent.id() as i32), Signal::SIGCONT);
            // One that writes to a frozen filesystem ends only as the lab goes down.
            let deadline = Instant::now() + Duration::from_secs(20);
            while self.is_running() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }
}
