//! Views for the table tests to vary, and a plan as text.

use std::time::Duration;

use jiff::Timestamp;

use super::plan;
use crate::{
    control_plane::{
        cluster_record::{CLUSTER_PHASES, ClusterRecord},
        files::Files,
        keys::{self, Keys, Offer, Pair, Role},
        kubeadm_config::KubeadmConfig,
        paths::Component,
        progress::{FORMAT_VERSION, Progress},
        view::{ClusterState, ComponentState, Etcd, View},
    },
    cri::PodContainer,
    model::{HostPath, KubernetesVersion, LocalVolume, MemberName, Mount, Source},
    reconcile::Action,
    x509::generate_key,
};

pub const DAY: Duration = Duration::from_secs(86_400);

pub fn member(name: &str) -> MemberName {
    name.parse().unwrap()
}

pub fn version(text: &str) -> KubernetesVersion {
    text.parse().unwrap()
}

pub fn new_keys() -> Keys {
    let pair = || Pair {
        public: fastrand::u64(..).to_string(),
        private: generate_key().unwrap(),
    };
    Role::ALL.map(|role| (role, pair())).into()
}

pub fn offer(keys: Keys) -> Offer {
    Offer {
        keys,
        is_empty: true,
        kubernetes_version: None,
    }
}

/// Member a, of three that have just founded etcd. Nobody has any key.
pub fn blank() -> View {
    let path = HostPath::new("/mnt/main");
    let volume = LocalVolume {
        id: "main".parse().unwrap(),
        source: Source::Directory(path.clone()),
        filesystem: Default::default(),
        claims: [].into(),
    };
    let mount = Mount {
        volume,
        path,
        device: 1,
    };
    View {
        me: member("a"),
        config: KubeadmConfig::default(),
        events_urls: Vec::new(),
        wanted_version: None,
        kubeadm: Ok(version("1.34.3")),
        files: Files {
            volumes: vec![(mount, Keys::new())],
            ..Files::default()
        },
        etcd: Etcd {
            founders: Some(["a", "b", "c"].map(member).into()),
            is_empty: true,
            signing_ca: None,
            is_at_rest: true,
            has_backup_store: true,
            backup: None,
        },
        store: None,
        offers: ["b", "c"]
            .map(|it| (member(it), Ok(offer(Keys::new()))))
            .into(),
        components: [].into(),
        has_kubelet: true,
        others: [].into(),
        cluster: Err("refused".to_owned()),
        reads: Ok(()),
        record_unchanged: Duration::ZERO,
        api_down: Duration::ZERO,
        now: Timestamp::UNIX_EPOCH,
    }
}

/// Member a at rest on 1.33.4, with a newer kubeadm.
pub fn serving() -> View {
    let mut view = blank();
    let keys = new_keys();
    view.offers.clear();
    view.others = ["b", "c"].map(|it| (member(it), Ok(()))).into();
    view.files.host_keys = keys.clone();
    view.files.volumes[0].1 = keys.clone();
    view.files.volume_version = Some(version("1.33.4"));
    view.files.expiries = vec![(HostPath::new("/a.crt"), Some(view.now + 300 * DAY))];
    view.files.kubelet_is_final = true;
    view.files.progress = Some(Progress {
        format_version: FORMAT_VERSION,
        kubernetes_version: version("1.33.4"),
        config: view.config.digest(),
        kubelet_config: view.config.kubelet_digest(),
        fixed_settings: view.config.fixed_settings(),
        events_urls: Vec::new(),
        etcd_cas: Vec::new(),
        rollout: None,
        failed_upgrade: None,
    });
    for component in Component::ALL {
        let container = PodContainer {
            id: "old".to_owned(),
            is_running: true,
            has_exited: false,
            termination_message_path: None,
        };
        let state = ComponentState {
            pod: Some("old".to_owned()),
            container: Some(container),
            health: Ok(()),
        };
        view.components.insert(component, state);
        view.files.manifests.insert(component, "old".to_owned());
    }
    view.cluster = Ok(ClusterState {
        record: ClusterRecord {
            resource_version: Some("1".to_owned()),
            keys: Some(keys::fingerprint(&keys)),
            done: CLUSTER_PHASES.map(str::to_owned).into(),
            turn: None,
        },
        version: Some(version("1.33.4")),
        via: ([10, 0, 0, 1], 6443).into(),
    });
    view
}

/// A change to a view, and how the first line of its plan must start.
pub type Case = (fn(&mut View), &'static str);

/// The summary of each action, and then each condition.
pub fn lines(view: &View) -> Vec<String> {
    let plan = plan(view).unwrap();
    let actions = plan.actions.iter().map(|(_, it)| it.describe().summary);
    let conditions = plan.conditions.iter().map(|(_, it)| it.to_string());
    actions.chain(conditions).collect()
}

#[track_caller]
pub fn check(start: impl Fn() -> View, cases: &[Case]) {
    for (index, (vary, expected)) in cases.iter().enumerate() {
        let mut view = start();
        vary(&mut view);
        let lines = lines(&view);
        assert!(lines[0].starts_with(expected), "case {index}: {lines:#?}");
    }
}
