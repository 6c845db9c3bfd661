//! Reading the pod's files, its link and its log.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use super::render::{AUTHORITIES, CONFIG, IDENTITIES};
use crate::{
    etcd::disk::Layout,
    host::{Entry, Host},
    model::HostPath,
    static_pod::PodLog,
};

/// An etcd that has logged nothing for this long, and does not listen, has exited.
const QUIET: Duration = Duration::from_secs(2);

/// The pod's files as they are now.
#[derive(Default)]
pub struct Files {
    /// By name, of those in the pod's directory.
    pub texts: BTreeMap<&'static str, String>,
    pub manifest: Option<String>,
    pub inherited_manifest: Option<String>,
    pub link: Option<Entry>,
    pub linked_since_boot: bool,
    pub has_data_directory: bool,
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
        anyhow::Ok(
            host.read_up_to(path, 1 << 20)?
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        )
    };
    let mut texts = BTreeMap::new();
    for name in [CONFIG].into_iter().chain(AUTHORITIES).chain(IDENTITIES) {
        texts.extend(read(&layout.pod_files().join(name))?.map(|text| (name, text)));
    }
    Ok(Files {
        texts,
        manifest: read(&layout.manifest())?,
        inherited_manifest: read(&layout.inherited_manifest())?,
        link: host.entry(&layout.link())?,
        linked_since_boot: host.exists(&layout.link_stamp())?,
        has_data_directory: host.exists(&layout.data())?,
    })
}

/// Why an etcd that does not listen has exited, if it has run since its pod was linked.
pub fn exit_reason(host: &Host, layout: &Layout, seen_stopped: SystemTime) -> Option<String> {
    let (name, linked) = (
        layout.key.cluster_name(),
        host.modified(&layout.link_stamp())?,
    );
    let log = PodLog::read(host, &name, &name).filter(|log| log.written >= linked)?;
    log.fatal_line().or_else(|| {
        log.last_line()
            .filter(|_| log.written + QUIET <= seen_stopped)
    })
}
