//! Reading the member's volume, its link and its pod's log.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};

use super::pod::{AUTHORITIES, CONFIG, IDENTITIES};
use crate::{
    etcd::{cluster::Disk, layout::Layout, record::Record},
    host::{Entry, Host},
    model::HostPath,
};

/// etcd creates a database of less than this before it has a log or any key.
const EMPTY_DATABASE: u64 = 128 << 10;
/// Room for a Go stack trace after the line that matters.
const LOG_TAIL: u64 = 32 << 10;
/// An etcd that has logged nothing for this long, and does not listen, has exited.
const QUIET: Duration = Duration::from_secs(2);

pub fn read_disk(host: &Host, layout: &Layout) -> Result<Disk> {
    // The record is written before etcd starts, so data is looked for first: the reverse could show data with no record.
    let has_files = host.list(&layout.data())?.is_some_and(|names| !names.is_empty());
    let record = Record::read(host, layout)?;
    // The log is recorded after it appears, so it is looked for last: the reverse could show it as lost.
    let has_log =
        host.list(&layout.data().join("member/wal"))?.unwrap_or_default().iter().any(|name| name.ends_with(".wal"));
    let has_data =
        has_log || host.metadata(&layout.database())?.is_some_and(|database| database.len() > EMPTY_DATABASE);
    // Finding nothing means something only if the volume was there throughout.
    ensure!(
        host.device_of(&layout.mount.path)? == Some(layout.mount.device),
        "the volume is no longer mounted at {}",
        layout.mount.path
    );
    Ok(Disk { record, has_files, has_log, has_data })
}

/// The pod's files as they are now.
#[derive(Default)]
pub struct Files {
    /// By name, of those in the pod's directory.
    pub texts: BTreeMap<&'static str, String>,
    pub manifest: Option<String>,
    pub link: Option<Entry>,
    pub linked_since_boot: bool,
    pub has_data_directory: bool,
    /// etcd has written its database since the manifest was last written.
    pub pod_has_written: bool,
}

impl Files {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.texts.get(name).map(String::as_str)
    }

    pub fn identities(&self) -> [Option<&str>; 2] {
        IDENTITIES.map(|name| self.text(name))
    }

    /// Whether the link leads to this manifest. One left by a volume that is gone does not.
    pub fn is_linked(&self, layout: &Layout) -> bool {
        self.link == Some(Entry::Symlink(layout.manifest().to_string()))
    }
}

pub fn read_files(host: &Host, layout: &Layout) -> Result<Files> {
    // Damage to a file that kubeboot writes is mended by writing it again.
    let read = |path: &HostPath| {
        anyhow::Ok(host.read_up_to(path, 1 << 20)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    };
    let mut texts = BTreeMap::new();
    for name in [CONFIG].into_iter().chain(AUTHORITIES).chain(IDENTITIES) {
        texts.extend(read(&layout.pod_files().join(name))?.map(|text| (name, text)));
    }
    Ok(Files {
        texts,
        manifest: read(&layout.manifest())?,
        link: host.entry(&layout.link())?,
        linked_since_boot: host.exists(&layout.link_stamp())?,
        has_data_directory: host.exists(&layout.data())?,
        pod_has_written: modified(host, &layout.database()) >= modified(host, &layout.manifest()),
    })
}

fn modified(host: &Host, path: &HostPath) -> Option<SystemTime> {
    host.metadata(path).ok()??.modified().ok()
}

/// Why an etcd that does not listen has exited, if it has run since its pod was linked.
pub fn last_words(host: &Host, layout: &Layout) -> Option<String> {
    let (pods, name) = (HostPath::new("/var/log/pods"), layout.key.cluster_name());
    let list = |directory: &HostPath| host.list(directory).ok().flatten().unwrap_or_default();
    let ours = list(&pods).into_iter().filter(|pod| pod.starts_with(&format!("kube-system_{name}-")));
    let logs = ours.map(|pod| pods.join(pod).join(&name)).flat_map(|directory| {
        list(&directory).into_iter().filter(|file| file.ends_with(".log")).map(move |file| directory.join(file))
    });
    let (written, log) = logs.filter_map(|log| Some((modified(host, &log)?, log))).max()?;
    if written < modified(host, &layout.link_stamp())? {
        return None;
    }
    telling_line(&host.read_end(&log, LOG_TAIL).ok()?, written.elapsed().is_ok_and(|age| age >= QUIET))
}

/// Each line of a container's log is `TIME STREAM FLAG TEXT`.
fn telling_line(log: &str, has_ended: bool) -> Option<String> {
    let lines: Vec<_> =
        log.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).filter(|text| !text.trim().is_empty()).collect();
    let is_fatal =
        |text: &&&str| [r#""level":"fatal""#, r#""level":"panic""#, "panic: "].iter().any(|mark| text.contains(mark));
    let text = lines.iter().find(is_fatal).or(lines.last().filter(|_| has_ended))?;
    // Without its timestamp, each crash of a loop reads the same and is logged once.
    let message = serde_json::from_str::<serde_json::Value>(text).ok().and_then(|entry| {
        let error = entry["error"].as_str().map(|error| format!(": {error}")).unwrap_or_default();
        Some(format!("{}{error}", entry["msg"].as_str()?))
    });
    Some(message.as_deref().unwrap_or(text).chars().filter(|c| !c.is_control()).take(400).collect())
}

#[cfg(test)]
mod tests {
    use super::telling_line;

    #[test]
    fn the_fatal_line_is_picked_out_of_a_log() {
        let log = "T stderr F {\"level\":\"info\",\"msg\":\"starting\"}\n\
                   T stderr F {\"level\":\"fatal\",\"ts\":1,\"msg\":\"discovery failed\",\"error\":\"no peers\"}\n\
                   T stderr F goroutine 1\n";
        assert_eq!(telling_line(log, false).unwrap(), "discovery failed: no peers");
        assert_eq!(telling_line("T stderr F no such flag\n", true).unwrap(), "no such flag");
        assert_eq!(telling_line("T stderr F starting\n", false), None);
    }
}
