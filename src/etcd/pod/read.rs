//! Reading the pod's files, its link and its log.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use super::render::{CLIENT_FILES, CONFIG, PAUSED, PEER_FILES, can_stay};
use crate::{
    etcd::disk::{Layout, child_exit_note},
    host::{Entry, Host},
    model::HostPath,
    static_pod::{PodLog, Runner},
};

/// An etcd that has logged nothing for this long, and does not listen, has exited.
const QUIET: Duration = Duration::from_secs(2);
const FILE_LIMIT: u64 = 1 << 20;
/// The files in the pod's directory.
const NAMES: [&str; 5] = [
    CONFIG,
    CLIENT_FILES.authorities,
    PEER_FILES.authorities,
    CLIENT_FILES.identity,
    PEER_FILES.identity,
];

/// The pod's files as they are now.
#[derive(Default)]
pub struct Files {
    /// The files in the pod's directory, by name.
    pub texts: BTreeMap<&'static str, String>,
    pub manifest: Option<String>,
    /// The copy of protokube's manifest.
    pub inherited_manifest: Option<String>,
    /// Whatever has the link's name in kubelet's directory.
    pub link: Option<Entry>,
    pub linked_since_boot: bool,
    pub has_data_directory: bool,
}

impl Files {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.texts.get(name).map(String::as_str)
    }

    /// Whether the link leads to this manifest. One left by a volume that is gone does not.
    pub fn is_linked(&self, layout: &Layout) -> bool {
        self.link == Some(Entry::Symlink(layout.manifest().to_string()))
    }

    /// Whether kubelet has a pod whose process can be stopped and started while the pod stays.
    pub fn pod_can_stay(&self, layout: &Layout) -> bool {
        let manifest = self.manifest.as_deref();
        self.is_linked(layout) && manifest.is_some_and(|manifest| can_stay(manifest, layout))
    }

    /// Whether the pod is there, and its etcd is kept from starting.
    pub fn is_paused(&self, layout: &Layout) -> bool {
        self.text(CONFIG) == Some(PAUSED) && self.pod_can_stay(layout)
    }

    /// Whether kubelet can start etcd.
    pub fn may_start(&self, layout: &Layout) -> bool {
        self.is_linked(layout) && !self.is_paused(layout)
    }
}

pub fn read_files(host: &Host, layout: &Layout) -> Result<Files> {
    let mut texts = BTreeMap::new();
    for name in NAMES {
        if let Some(text) = read(host, &layout.pod_files().join(name))? {
            texts.insert(name, text);
        }
    }
    Ok(Files {
        texts,
        manifest: read(host, &layout.manifest())?,
        inherited_manifest: read(host, &layout.inherited_manifest())?,
        link: host.entry(&layout.link())?,
        linked_since_boot: host.exists(&layout.link_stamp())?,
        has_data_directory: host.exists(&layout.data())?,
    })
}

/// Bytes that are not text are no error, since a damaged file is mended by writing it again.
fn read(host: &Host, path: &HostPath) -> Result<Option<String>> {
    let bytes = host.read_up_to(path, FILE_LIMIT)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Why an etcd that does not listen has exited, if it has run since its pod was linked.
pub fn exit_reason(host: &Host, layout: &Layout, seen_stopped: SystemTime) -> Option<String> {
    let name = layout.key.cluster_name();
    let linked = host.modified(&layout.link_stamp())?;
    if layout.runner() == Runner::Agent {
        let note = child_exit_note(&layout.key);
        return host
            .read_text(&note)
            .ok()?
            .filter(|_| host.modified(&note) >= Some(linked));
    }
    let log = PodLog::read(host, "kube-system", &name, &name)?;
    if log.written < linked {
        return None;
    }
    if let Some(line) = log.fatal_line() {
        return Some(line);
    }
    if log.written + QUIET > seen_stopped {
        return None;
    }
    log.last_line()
}
