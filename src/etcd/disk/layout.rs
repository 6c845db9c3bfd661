//! Where one member's files are.

use anyhow::Result;

use crate::{
    etcd::state::{Origin, Record},
    host::Host,
    model::{ClusterKey, HostPath, Mount},
    static_pod::{MANIFESTS, Runner, StaticPod},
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

/// The pod of a member that the agent runs as its child. kubelet never sees it.
pub fn child_pod(key: &ClusterKey) -> StaticPod {
    StaticPod {
        program: "etcd",
        app: key.cluster_name(),
        manifest: HostPath::new(RUN).join(format!("child-{key}.manifest")),
        link: HostPath::new(RUN).join(format!("child-{key}.link")),
        stamp: Some(link_stamp(key)),
        runner: Runner::Agent,
    }
}

/// Holds the line with which that child last exited.
pub fn child_exit_note(key: &ClusterKey) -> HostPath {
    HostPath::new(RUN).join(format!("child-{key}.exit"))
}

/// kubeadm's manifest of etcd.
pub fn kubeadm_manifest() -> HostPath {
    HostPath::new(MANIFESTS).join("etcd.yaml")
}

fn data_name(key: &ClusterKey) -> String {
    if key.is_main() {
        "data".to_owned()
    } else {
        format!("data-{key}")
    }
}

/// The paths of one member, on its volume and on the root disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub mount: Mount,
    pub key: ClusterKey,
    /// The program whose conventions the member keeps to.
    pub origin: Option<Origin>,
    data: HostPath,
}

impl Layout {
    /// For a member of a cluster that kubeboot founded. [`Self::holding`] suits any member.
    pub fn new(mount: &Mount, key: &ClusterKey) -> Self {
        Self {
            mount: mount.clone(),
            key: key.clone(),
            origin: None,
            data: mount.path.join(DATA_PARENT).join(data_name(key)),
        }
    }

    /// For a volume in kops' pod. Until it has a record, the data of any token counts as its data.
    pub fn in_kops_pod(mount: &Mount, key: &ClusterKey) -> Self {
        Self {
            origin: Some(Origin::EtcdManager),
            data: mount.path.join("data"),
            ..Self::new(mount, key)
        }
    }

    /// The paths for the member that `record` describes.
    pub fn holding(&self, record: Option<&Record>) -> Self {
        match record.and_then(|record| record.adoption.as_ref()) {
            Some(adoption) => Self {
                origin: Some(adoption.origin),
                data: self.mount.path.join(adoption.data_directory.as_str()),
                ..self.clone()
            },
            None if self.runner() == Runner::Agent => Self::in_kops_pod(&self.mount, &self.key),
            None => Self::new(&self.mount, &self.key),
        }
    }

    /// Like `holding`, and finds the data of a member that has been put in etcd-manager's trashcan.
    pub fn locate(&self, host: &Host, record: Option<&Record>) -> Result<Self> {
        let mut layout = self.holding(record);
        if let Some(record) = record
            && layout.origin == Some(Origin::EtcdManager)
            && !host.exists(&layout.data)?
            && host.exists(&layout.retired_data(record))?
        {
            layout.data = layout.retired_data(record);
        }
        Ok(layout)
    }

    pub fn runner(&self) -> Runner {
        match self.origin {
            Some(Origin::EtcdManager) => Runner::Agent,
            Some(Origin::Kubeadm) | None => Runner::Kubelet,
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

    pub fn departures(&self) -> HostPath {
        self.home().join("departures.yaml")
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
            runner: self.runner(),
        }
    }

    /// The API server that reads the scratch etcd. No image of kubeboot's has that program.
    pub fn scratch_api_pod(&self) -> StaticPod {
        let key = &self.key;
        StaticPod {
            program: "kube-apiserver",
            app: format!("kubeboot-scratch-api-{key}"),
            manifest: HostPath::new(RUN).join(format!("scratch-api-{key}.manifest")),
            link: HostPath::new(MANIFESTS).join(format!("kubeboot-scratch-api-{key}.manifest")),
            stamp: None,
            runner: Runner::Kubelet,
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

    /// Where data is kept that has been moved aside.
    pub fn old_data_parent(&self) -> HostPath {
        match self.origin {
            Some(Origin::EtcdManager) => self.mount.path.join("data-trashcan"),
            Some(Origin::Kubeadm) | None => self.mount.path.join(DATA_PARENT),
        }
    }

    /// Where a member's data goes once etcd-manager must no longer find it.
    pub fn retired_data(&self, record: &Record) -> HostPath {
        self.old_data_parent()
            .join(format!("member-{}", record.member_id))
    }

    /// Whether etcd's data directory is the volume itself, as kubeadm's is when it stays in place.
    pub fn is_in_place(&self) -> bool {
        self.data == self.mount.path
    }

    pub fn name_for_old_data(&self, now: jiff::Timestamp) -> String {
        format!(
            "{}.old-{}",
            data_name(&self.key),
            now.strftime("%Y%m%dT%H%M%SZ")
        )
    }

    pub fn data(&self) -> HostPath {
        self.data.clone()
    }

    pub fn database(&self) -> HostPath {
        self.data().join(DATABASE)
    }

    pub fn manifest(&self) -> HostPath {
        if self.runner() == Runner::Agent {
            return child_pod(&self.key).manifest;
        }
        self.mount.path.join(format!(
            "k8s.io/manifests/{}.manifest",
            self.key.cluster_name()
        ))
    }

    /// A symlink to the manifest, so that etcd cannot start without its volume.
    pub fn link(&self) -> HostPath {
        match self.origin {
            None => HostPath::new(MANIFESTS).join(format!("{}.manifest", self.key.cluster_name())),
            // Under any other name, kubelet would stop our pod on seeing kubeadm's file go.
            Some(Origin::Kubeadm) => kubeadm_manifest(),
            Some(Origin::EtcdManager) => child_pod(&self.key).link,
        }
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
            runner: self.runner(),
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
