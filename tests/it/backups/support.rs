//! What an operator types, and a client for what etcdctl cannot do.

use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use serde_json::Value;

use crate::fixtures::*;
use crate::lab::{Etcd, Lab, Node, Output, eventually};

/// Where `with_directory_store` keeps the backups of `main`.
pub const MAIN_BACKUPS: &str = "/share/backups/main";
pub const FILLER: &str = "/mnt/master-main/filler";

/// Where [`new_identity`] keeps the operator's private key.
pub const IDENTITY: &str = "/share/identity.txt";

/// Makes an identity with the stock tool, and gives its recipient.
pub fn new_identity(node: &Node, path: &str) -> String {
    node.sh(&format!(
        "age-keygen -o {path} 2>/dev/null; age-keygen -y {path}"
    ))
}

/// Like `with_directory_store`, and changes are stored each second.
pub fn with_brisk_stream() -> Masters {
    with_directory_store().with("etcdBackupChangeInterval", "1s")
}

/// The spans that `backup list` shows, oldest first.
#[track_caller]
pub fn spans(node: &Node) -> Vec<Value> {
    let listing = node
        .run("kubeboot backup list main -o json")
        .expect_code(0)
        .json();
    listing["spans"].as_array().unwrap().clone()
}

/// Waits until the stream has all that the node's etcd has now. Gives that revision.
#[track_caller]
pub fn wait_until_stored(node: &Node) -> i64 {
    let revision = revision(&node.etcd(Etcd::MAIN));
    eventually(&format!("revision {revision} is stored"), || {
        spans(node)
            .last()
            .is_some_and(|span| span["to"]["revision"].as_i64() >= Some(revision))
    });
    revision
}

/// The files of the stream in a directory store, oldest first.
pub fn pieces(node: &Node) -> Vec<String> {
    // `ls` would fail on a piece that retention deletes just then.
    node.sh(&format!(
        "shopt -s failglob; printf '%s\\n' {MAIN_BACKUPS}/changes/*/*"
    ))
    .lines()
    .map(str::to_owned)
    .collect()
}

/// Every key and value, as `key=value`, with spaces between.
#[track_caller]
pub fn contents(etcd: &Etcd) -> String {
    let listing = etcd.etcdctl("get '' --prefix").text();
    let lines = Vec::from_iter(listing.lines());
    Vec::from_iter(lines.chunks(2).map(|pair| pair.join("="))).join(" ")
}

pub fn with_directory_store() -> Masters {
    Masters::on(Platform::Metal).with("etcdBackupStore", "file:///share/backups")
}

/// Runs master a alone, until its first backup is verified.
pub fn single(mut masters: Masters) -> Masters {
    masters.add("a", "a");
    let masters = masters.running();
    wait_for_verified_backup(&masters);
    masters
}

pub fn wait_for_verified_backup(masters: &Masters) {
    masters.wait_for_log(&["backup/main: ok", "the newest verified is"]);
}

/// Gives the new backup's name.
#[track_caller]
pub fn back_up(node: &Node) -> String {
    node.sh("kubeboot backup create main")
}

/// Gives the backup's name, and a later revision at which etcd holds only `kept=1`.
pub fn back_up_in_two_parts_and_change(node: &Node) -> (String, i64) {
    let etcd = node.etcd(Etcd::MAIN);
    put_noise(node, "noise", 9).expect_code(0);
    let name = back_up(node);
    etcd.etcdctl("del --prefix noise").expect_code(0);
    etcd.put("kept", "1");
    let wanted = revision(&etcd);
    etcd.put("lost", "1");
    wait_until_stored(node);
    (name, wanted)
}

/// Oldest first.
#[track_caller]
pub fn list(node: &Node) -> Vec<Value> {
    let listing = node
        .run("kubeboot backup list main -o json")
        .expect_code(0)
        .json();
    listing["backups"].as_array().unwrap().clone()
}

#[track_caller]
pub fn names(node: &Node) -> Vec<String> {
    list(node)
        .iter()
        .map(|backup| backup["name"].as_str().unwrap().to_owned())
        .collect()
}

pub fn edit_record(node: &Node, backup: &str, edit: impl FnOnce(&mut Value)) {
    let path = format!("{MAIN_BACKUPS}/{backup}/_kubeboot.json");
    let mut record = serde_json::from_str(&node.read(&path)).unwrap();
    edit(&mut record);
    node.write(&path, record.to_string());
}

pub fn restore_command(what: &str) -> String {
    format!("kubeboot backup restore main {what} --confirm {CLUSTER}")
}

pub fn restore(node: &Node, what: &str) -> Output {
    node.run(&restore_command(what))
}

/// Kills a restore at once when it logs `words`.
#[track_caller]
pub fn kill_restore_at(node: &Node, what: &str, words: &str) {
    interrupt_restore(node, what, words, "kill -KILL $pid").expect_code(137);
}

/// Runs `script`, with the restore's process ID in `$pid`, when the restore logs `words`.
pub fn interrupt_restore(node: &Node, what: &str, words: &str, script: &str) -> Output {
    node.run(&format!(
        r#"exec 3< <(exec {} 2>&1)
           pid=$!
           while read -ru 3 line; do echo "$line"; if [[ $line == *'{words}'* ]]; then {script}; fi; done
           wait $pid"#,
        restore_command(what)
    ))
}

#[track_caller]
pub fn revision(etcd: &Etcd) -> i64 {
    etcd.status().unwrap()["header"]["revision"]
        .as_i64()
        .unwrap()
}

/// The data directories that were moved aside on a master.
pub fn old_data(masters: &Masters, member: &str) -> Vec<String> {
    let found = masters.node(member).sh(&format!(
        "compgen -G '{}.old-*' || true",
        masters.data_dir(member)
    ));
    found.lines().map(str::to_owned).collect()
}

#[track_caller]
pub fn wait_until_scratch_is_gone(masters: &Masters, member: &str) {
    let scratch = mount_point(&masters.volume(member).id) + "/kubeboot/etcd/main/scratch";
    let script = format!("[[ ! -e {scratch} ]] && ! ls /etc/kubernetes/manifests | grep scratch");
    eventually("the scratch space and its pod are gone", || {
        masters.node(member).run(&script)
    });
}

/// Fills `count` keys under `prefix` with 1 MB each of what does not compress.
#[track_caller]
pub fn put_noise(node: &Node, prefix: &str, count: usize) -> Output {
    node.run(&format!(
        r#"eval "$(kubeboot etcd env main)"
           for n in $(seq {count}); do head -c 1000000 /dev/urandom | etcdctl put {prefix}$n >/dev/null; done"#
    ))
}

/// Leaves this many MiB free on the volume, until `FILLER` is removed.
pub fn fill_volume(node: &Node, free: u64) {
    node.sh(&format!(
        "fallocate -l $(($(df -m --output=avail /mnt/master-main | tail -1) - {free}))M {FILLER}"
    ));
}

/// A runtime whose connections are made on the lab's network.
pub struct Runtime {
    pub handle: tokio::runtime::Handle,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl Runtime {
    pub fn on(lab: &Lab) -> Self {
        let (send, receive) = std::sync::mpsc::channel();
        let (_stop, stopped) = tokio::sync::oneshot::channel();
        lab.spawn_on_network(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            send.send(runtime.handle().clone()).unwrap();
            runtime.block_on(stopped).ok();
        });
        Self {
            handle: receive.recv().unwrap(),
            _stop,
        }
    }

    pub fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        futures::executor::block_on(self.handle.spawn(work)).unwrap()
    }

    pub fn etcd_client(&self, masters: &Masters, member: &str) -> Client {
        let node = masters.node(member);
        let client = "/etc/kubernetes/pki/apiserver-etcd-client";
        let tls = TlsOptions::new()
            .domain_name(host_name(member))
            .ca_certificate(Certificate::from_pem(node.read(&format!("{CA}.crt"))))
            .identity(Identity::from_pem(
                node.read(&format!("{client}.crt")),
                node.read(&format!("{client}.key")),
            ));
        let options = ConnectOptions::new()
            .with_tls(tls)
            .with_connect_timeout(Duration::from_secs(30));
        self.run(Client::connect(
            [format!("https://{}:{}", node.ip(), Etcd::MAIN)],
            Some(options),
        ))
        .unwrap()
    }
}
