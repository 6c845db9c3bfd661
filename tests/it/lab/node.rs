//! One machine of the lab.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Api, Etcd, Lab, Output, Process, User, usual_etcd};

/// Ends a command that hangs, so that it fails one test and not the run.
const COMMAND_TIMEOUT: &str = "120";

/// One of the lab's two releases.
#[derive(Clone, Copy)]
pub enum Kubernetes {
    Current,
    /// The minor version before. Only `make test-full` installs it.
    Previous,
}

/// A machine of the lab. `kubeboot`, `channels`, `kubectl` and `etcdctl` are on its PATH, after
/// `/root/bin`.
#[derive(Clone)]
pub struct Node {
    pub(super) lab: Lab,
    pub number: u8,
}

impl Node {
    pub(super) fn new(lab: &Lab, number: u8) -> Self {
        let lab = lab.clone();
        Self { lab, number }
    }

    pub fn name(&self) -> String {
        format!("n{}", self.number)
    }

    pub fn ip(&self) -> String {
        format!("10.77.0.{}", self.number)
    }

    pub fn ipv6(&self) -> String {
        format!("fd77::{}", self.number)
    }

    /// Boots it again, with the disks that are plugged in and with no daemon running.
    pub fn boot(&self) {
        self.script("boot", &[]);
    }

    /// Kills every process. Files and plugged disks stay.
    pub fn power_off(&self) {
        self.script("power-off", &[]);
    }

    /// Stops every process, and any command given to it.
    pub fn freeze(&self) {
        self.script("freeze", &[]);
    }

    /// Freezes it until the returned thread ends.
    pub fn freeze_for(&self, period: Duration) -> JoinHandle<()> {
        self.freeze();
        let node = self.clone();
        thread::spawn(move || {
            thread::sleep(period);
            node.script("thaw", &[]);
        })
    }

    /// Powers it off, unplugs its disks and forgets its files.
    pub fn destroy(&self) {
        self.script("destroy", &[]);
    }

    /// Drops all traffic between the two, until `heal` or a reboot of this node.
    pub fn partition_from(&self, other: &Node) {
        self.script("partition", &[&other.number.to_string()]);
    }

    pub fn heal(&self) {
        self.script("heal", &[]);
    }

    /// Runs a bash script, which stops at its first failing command.
    pub fn run(&self, script: &str) -> Output {
        self.run_with_input(script, "")
    }

    pub fn run_with_input(&self, script: &str, input: impl AsRef<[u8]>) -> Output {
        let words = ["timeout", "-k5", COMMAND_TIMEOUT, "bash", "-ec", script];
        Output::of(&mut self.command(&words), input.as_ref())
    }

    /// The trimmed output of a script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).text()
    }

    /// Starts one command, given in shell words, in the background. Use `env` to set variables.
    pub fn spawn(&self, command: &str) -> Process {
        Process::spawn(self, command)
    }

    /// Writes a file in place, creating its directory.
    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let script = format!("mkdir -p \"$(dirname '{path}')\"; cat >'{path}'");
        self.run_with_input(&script, content).expect_code(0);
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        self.run(&format!("cat '{path}'")).expect_code(0).stdout
    }

    /// True of a dangling symlink too.
    pub fn exists(&self, path: &str) -> bool {
        let script = format!("if [[ -e '{path}' || -L '{path}' ]]; then echo yes; fi");
        self.sh(&script) == "yes"
    }

    /// The body of a page on the node's loopback. It starts no process, and so suits a tight loop.
    pub fn fetch(&self, port: u16, path: &'static str) -> io::Result<String> {
        let request = move || {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            let mut reply = String::new();
            stream.set_read_timeout(Some(Duration::from_secs(30)))?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            stream.read_to_string(&mut reply)?;
            Ok(reply
                .split_once("\r\n\r\n")
                .unwrap_or_default()
                .1
                .to_owned())
        };
        let pid_file = format!("{}/pid", self.name());
        if !self.lab.dir().join(&pid_file).exists() {
            return Err(io::Error::other("the node is off"));
        }
        self.lab
            .spawn_on_network_of(&pid_file, request)
            .join()
            .unwrap()
    }

    /// Gives it what a node image for kubeadm holds. A second call replaces kubeadm and kubelet.
    pub fn bake(&self, kubernetes: Kubernetes) {
        match kubernetes {
            Kubernetes::Current => self.script("bake", &[]),
            Kubernetes::Previous => self.script("bake", &["previous"]),
        }
    }

    /// Starts containerd and a kubelet that runs static pods only.
    pub fn start_kubelet(&self) {
        self.script("kubelet", &[]);
    }

    /// Starts containerd and a kubelet that registers with `api`, whether or not that is up yet.
    pub fn start_kubelet_for(&self, api: &Api) {
        let path = "/etc/kubernetes/kubelet.conf";
        self.write(path, api.kubeconfig(User::Kubelet(self.number)));
        self.script("kubelet", &["--kubeconfig", path]);
    }

    /// The API server that runs on this node, or will.
    pub fn api(&self) -> Api {
        Api::on(self)
    }

    /// Starts kube-apiserver on this node's `main` and `events` clusters, and waits until it is
    /// ready.
    pub fn start_api_server(&self) -> Api {
        self.script("api-server", &[]);
        self.api()
    }

    /// Starts kube-apiserver on a throwaway etcd, and waits until it is ready.
    pub fn start_standalone_api_server(&self) -> Api {
        self.script("api-server", &["standalone"]);
        self.api()
    }

    /// Starts BIND with an empty `zone`, and returns the path, on every node, of the key that may
    /// update it.
    pub fn start_name_server(&self, zone: &str) -> &'static str {
        self.script("name-server", &[zone]);
        "/share/tsig.key"
    }

    /// A client of the etcd on this node's `port`, with the API server's certificate.
    pub fn etcd(&self, port: u16) -> Etcd {
        Etcd::new(self, port)
    }

    /// Imports the usual etcd under this name, with /usr/local/bin/true to tell it by.
    pub fn import_etcd_image(&self, name: &str) {
        let programs = ["etcd", "etcdctl", "etcdutl"].map(|it| format!("{}/{it}", usual_etcd()));
        let mut arguments = vec![name, "/usr/bin/true"];
        arguments.extend(programs.iter().map(String::as_str));
        self.script("image", &arguments);
    }

    /// Imports an image that holds only the agent and its libraries, and returns its name.
    pub fn import_agent_image(&self) -> &'static str {
        let name = "lab.invalid/kubeboot:test";
        self.import_image(name, &[&self.stripped_agent()]);
        name
    }

    /// Imports an image of these programs of this machine. `PATH=NAME` makes a link to one of them.
    pub fn import_image(&self, name: &str, contents: &[&str]) {
        self.script("image", &[&[name], contents].concat());
    }

    /// The path, on this machine, of a copy of the agent that is small enough for an image.
    pub fn stripped_agent(&self) -> String {
        let stripped = self.lab.share().join("kubeboot");
        if !stripped.exists() {
            let mut strip = Command::new("strip");
            strip.arg(self.lab.dir().join("bin/kubeboot")).arg("-o");
            Output::of(strip.arg(&stripped), b"").expect_code(0);
        }
        stripped.to_str().unwrap().to_owned()
    }

    /// Copies `/var/log` to a directory of this machine, as far as it can. The node may be off.
    pub fn copy_logs(&self, target: &Path) {
        fs::create_dir_all(target).ok();
        Output::of(
            Command::new("cp")
                .arg("-rT")
                .arg(self.log_dir())
                .arg(target),
            b"",
        );
    }

    /// Where this machine sees the node's `/var/log`.
    pub fn log_dir(&self) -> PathBuf {
        self.lab.dir().join(self.name()).join("root/var/log")
    }

    pub(super) fn command(&self, words: &[&str]) -> Command {
        let mut command = self.lab.command(&["on", &self.number.to_string()]);
        command.args(words);
        command
    }

    #[track_caller]
    pub(super) fn script(&self, step: &str, arguments: &[&str]) {
        let number = self.number.to_string();
        self.lab.script(&[&[step, &number], arguments].concat());
    }
}
