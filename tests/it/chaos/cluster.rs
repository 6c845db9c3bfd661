//! The three masters of one life, with their name server, their backup store and their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::schedule::{LEARNER_TIMEOUT, MEMBERS};
use crate::fixtures::{Masters, Platform};
use crate::lab::Node;

const ZONE: &str = "example.com";
const NAME_SERVER: u8 = 20;
/// On metal the store is behind a symlink to this directory of /share.
pub const STORE: &str = "mounted";
/// Steps that only a long fault calls for, and how their reasons begin. The tally shows that a campaign reached them.
pub const LAST_RESORTS: [(&str, &str); 2] =
    [("takeovers from a silent leader's agent", "(work is waiting, and"), ("learners evicted", "(the learner ")];

pub enum Names {
    Hosts,
    Bind(Node),
    Route53,
}

pub struct Cluster {
    pub masters: Masters,
    pub platform: Platform,
    pub names: Names,
    pub off: BTreeSet<&'static str>,
    /// The threads that will thaw them.
    pub frozen: BTreeMap<&'static str, JoinHandle<()>>,
    /// How often the agents have given each of the `LAST_RESORTS` as a reason.
    pub last_resorts: [usize; 2],
    /// Where the logs are kept if a round fails.
    evidence: PathBuf,
    /// How far each agent's log has been read.
    read: BTreeMap<PathBuf, u64>,
}

impl Cluster {
    /// Starts kubelet and the agent on three blank masters, and does not wait for them.
    pub fn start(platform: Platform, has_zone: bool, evidence: &Path) -> Self {
        let masters = Masters::on(platform).with("syncInterval", "3s").with("etcdBackupInterval", "5s");
        let masters = masters.with("etcdLearnerTimeout", LEARNER_TIMEOUT).three();
        let (masters, names) = match (has_zone, platform) {
            (false, _) => (masters, Names::Hosts),
            (true, Platform::Aws) => {
                masters.cloud().create_zone(ZONE, true);
                (masters.with("dnsZoneName", ZONE), Names::Route53)
            }
            (true, Platform::Metal) => {
                let server = masters.lab.boot(NAME_SERVER);
                let masters = masters.with("dns", "rfc2136").with("dnsServer", server.ip());
                (masters.with("dnsTsigKeyFile", server.start_name_server(ZONE)), Names::Bind(server))
            }
        };
        let store = if platform == Platform::Aws { "s3://state/backups" } else { "file:///share/store/backups" };
        let (masters, evidence) = (masters.with("etcdBackupStore", store), evidence.to_owned());
        let (off, frozen, last_resorts, read) = Default::default();
        let mut cluster = Self { masters, platform, names, off, frozen, last_resorts, evidence, read };
        fs::create_dir(cluster.masters.lab.share().join(STORE)).unwrap();
        cluster.point_store_at(STORE);
        MEMBERS.into_iter().for_each(|member| cluster.start_master(member));
        cluster
    }

    /// On a node that has just booted.
    pub fn start_master(&mut self, member: &str) {
        if let Names::Bind(server) = &self.names {
            self.masters.node(member).write("/etc/resolv.conf", format!("nameserver {}\n", server.ip()));
        }
        self.masters.start(member);
        self.off.remove(member);
    }

    pub fn point_store_at(&self, directory: &str) {
        let share = self.masters.lab.share();
        symlink(directory, share.join("store.new")).unwrap();
        fs::rename(share.join("store.new"), share.join("store")).unwrap();
    }

    pub fn is_frozen(&self, member: &str) -> bool {
        self.frozen.get(member).is_some_and(|thaw| !thaw.is_finished())
    }

    pub fn takes_commands(&self, member: &str) -> bool {
        !self.off.contains(member) && !self.is_frozen(member)
    }

    /// The whole lines that any agent, dead or alive, has logged since the last call.
    pub fn news(&mut self) -> String {
        let mut news = Vec::new();
        let logs = MEMBERS.iter().flat_map(|member| fs::read_dir(self.masters.node(member).log_dir()).unwrap());
        for log in logs.flatten().filter(|log| log.file_name().to_string_lossy().starts_with("process-")) {
            let (read, mut file) = (self.read.entry(log.path()).or_default(), File::open(log.path()).unwrap());
            let mut added = Vec::new();
            file.seek(SeekFrom::Start(*read)).and_then(|_| file.read_to_end(&mut added)).unwrap();
            added.truncate(added.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
            *read += added.len() as u64;
            news.extend(added);
        }
        let news = String::from_utf8_lossy(&news).into_owned();
        for (count, (_, reason)) in self.last_resorts.iter_mut().zip(LAST_RESORTS) {
            *count += news.matches(reason).count();
        }
        news
    }

    /// As `<member>.1` for its first node, and so on.
    pub fn keep_logs_of(&self, member: &str) {
        let mut places = (1..).map(|count| self.evidence.join(format!("{member}.{count}")));
        self.masters.node(member).copy_logs(&places.find(|place| !place.exists()).unwrap());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            MEMBERS.into_iter().for_each(|member| self.keep_logs_of(member));
            fs::copy(self.masters.lab.cloud_log(), self.evidence.join("cloud.log")).ok();
        }
        for thaw in std::mem::take(&mut self.frozen).into_values() {
            thaw.join().ok();
        }
    }
}
