//! Where one member's files are.

use crate::{
    model::{ClusterKey, HostPath, Mount},
    static_pod::{MANIFESTS, StaticPod},
};

/// These three are relative to the volume.
pub const SPECS: &str = "k8s.io/etcd";
pub const RECORDS: &str = "kubeboot/etcd";
pub const DATA_PARENT: &str = "var/etcd";
/// Under any data directory.
pub const DATABASE: &str = "member/snap/db";
const RUN: &str = "/run/kubeboot";

/// [`Layout::link_stamp`], for a member whose volume may not be mounted.
pub fn link_stamp(key: &ClusterKey) -> HostPath {
    HostPath::new(RUN).join(format!("linked-{key}"))
}

/// The paths of one member, on its volume and on the root disk.
#[derive(Clone, Debug)]
pub struct Layout {
    pub mount: Mount,
    pub key: ClusterKey,
}

impl Layout {
    pub fn new(mount: &Mount, key: &ClusterKey) -> Self {
        Self {
            mount: mount.clone(),
            key: key.clone(),
        }
    }

    pub fn spec(&self) -> HostPath {
        self.mount
            .path
            .join(SPECS)
            .join(format!("{}.yaml", self.key))
    }

    /// kubeboot's own files for this member.
    pub fn home(&self) -> HostPath {
        self.mount.path.join(RECORDS).join(&self.key)
    }

    pub fn record(&self) -> HostPath {
        self.home().join("record.yaml")
    }

    pub fn provenance(&self) -> HostPath {
        self.home().join("provenance.yaml")
    }

    /// An operator's consent that the member starts without asking its peers.
    ///
    /// It is in /run, so that no copy of the disk has it.
    pub fn start_confirmation(&self) -> HostPath {
        HostPath::new(RUN).join(format!("start-{}", self.key))
    }

    pub fn fences(&self) -> HostPath {
        self.home().join("fences.yaml")
    }

    pub fn restore_journal(&self) -> HostPath {
        self.home().join("restore.yaml")
    }

    /// A copy of protokube's manifest, to go back to if ours fails.
    pub fn inherited_manifest(&self) -> HostPath {
        self.home().join("protokube.manifest")
    }

    pub fn scratch(&self) -> HostPath {
        self.home().join("scratch")
    }

    /// The pod that restores a snapshot. Its manifest is in /run, so that a reboot ends it.
    pub fn scratch_pod(&self) -> StaticPod {
        let key = &self.key;
        StaticPod {
            program: "etcd",
            app: format!("kubeboot-scratch-{key}"),
            manifest: HostPath::new(RUN).join(format!("scratch-{key}.manifest")),
            link: HostPath::new(MANIFESTS).join(format!("kubeboot-scratch-{key}.manifest")),
            stamp: None,
        }
    }

    pub fn scratch_lock(&self) -> HostPath {
        HostPath::new(RUN).join(format!("scratch-{}.lock", self.key))
    }

    pub fn restore_lock(&self) -> HostPath {
        HostPath::new(RUN).join(format!("restore-{}.lock", self.key))
    }

    /// What the pod sees as /etc/etcd: its configuration and certificates, and no CA key.
    pub fn pod_files(&self) -> HostPath {
        self.home().join("pod")
    }

    fn data_name(&self) -> String {
        if self.key.is_main() {
            "data".to_owned()
        } else {
            format!("data-{}", self.key)
        }
    }

    pub fn name_for_old_data(&self, now: jiff::Timestamp) -> String {
        format!(
            "{}.old-{}",
            self.data_name(),
            now.strftime("%Y%m%dT%H%M%SZ")
        )
    }

    pub fn data(&self) -> HostPath {
        self.mount.path.join(DATA_PARENT).join(self.data_name())
    }

    pub fn database(&self) -> HostPath {
        self.data().join(DATABASE)
    }

    pub fn manifest(&self) -> HostPath {
        self.mount.path.join(format!(
            "k8s.io/manifests/{}.manifest",
            self.key.cluster_name()
        ))
    }

    /// A symlink to the manifest, so that etcd cannot start without its volume.
    pub fn link(&self) -> HostPath {
        HostPath::new(MANIFESTS).join(format!("{}.manifest", self.key.cluster_name()))
    }

    /// Exists once the link has been made since the machine booted.
    pub fn link_stamp(&self) -> HostPath {
        link_stamp(&self.key)
    }

    /// The member's own pod.
    pub fn pod(&self) -> StaticPod {
        StaticPod {
            program: "etcd",
            app: self.key.cluster_name(),
            manifest: self.manifest(),
            link: self.link(),
            stamp: Some(self.link_stamp()),
        }
    }

    /// For tests: cluster `main` on a directory.
    #[cfg(test)]
    pub fn sample(path: &str, device: u64) -> Self {
        use crate::model::{Filesystem, LocalVolume, Source};

        let path = HostPath::new(path);
        let volume = LocalVolume {
            id: "main".parse().unwrap(),
            source: Source::Directory(path.clone()),
            filesystem: Filesystem::Ext4,
            claims: [].into(),
        };
        Self::new(
            &Mount {
                volume,
                path,
                device,
            },
            &"main".parse().unwrap(),
        )
    }
}
