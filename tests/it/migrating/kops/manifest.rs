//! The static pod that kops gives a master for each etcd cluster.

use serde_json::{Value, json};

use crate::{fixtures::CLUSTER, lab::Cloud};

/// The lab's lines of etcd, and the versions that each is mounted as. kops too mounts one program
/// under every patch number. A real etcd-manager asks for the last in a restore.
const BUNDLED: [(&str, &[&str]); 2] = [
    ("3.4", &["3.4.23"]),
    ("3.5", &["3.5.16", "3.5.17", "3.5.30"]),
];

/// The lab's `SSL_CERT_FILE`, as the container sees it.
const LAB_CAS: &str = "/rootfs/share/ca-certificates.crt";

/// How a release of kops starts the program.
#[derive(Clone, Copy)]
pub enum EntryPoint {
    /// Until 1.32.
    Shell,
    /// 1.33 and 1.34.
    ShellKoApp,
    GoRunner,
    /// The lab's build of the real one has neither a shell nor go-runner.
    Direct,
}

/// Where the pod gets its volume.
pub enum Volumes {
    /// There is no volume provider, and this is the node's address.
    Mounted(String),
    /// A cloud, with kops' flags for it.
    Cloud(Cloud, String),
}

/// All that differs between such pods.
pub struct ManagerPod<'a> {
    pub key: &'a str,
    pub image: &'a str,
    pub entry_point: EntryPoint,
    pub store: String,
    pub volumes: Volumes,
}

impl ManagerPod<'_> {
    fn flags(&self) -> Vec<String> {
        let key = self.key;
        let (name, offset) = if key == "main" {
            ("etcd", 0)
        } else {
            ("etcd-events", 1)
        };
        let mut flags = format!(
            "--backup-store={} --client-urls=https://__name__:{} --cluster-name={name} --containerized=true \
             --dns-suffix=.internal.{CLUSTER} --grpc-port={} --peer-urls=https://__name__:{} \
             --quarantine-client-urls=https://__name__:{} --v=6",
            self.store,
            4001 + offset,
            3996 + offset,
            2380 + offset,
            3994 + offset,
        );
        flags += &match &self.volumes {
            Volumes::Mounted(address) => {
                format!(" --address={address} --data-dir=/rootfs/mnt/master-{key}")
            }
            Volumes::Cloud(_, flags) => format!(" --discovery-poll-interval=5s {flags}"),
        };
        flags.split(' ').map(str::to_owned).collect()
    }

    fn command(&self) -> Vec<String> {
        let words = |words: &[&str]| Vec::from_iter(words.iter().map(|it| it.to_string()));
        let in_shell = |program: &str| {
            let flags = self.flags().join(" ");
            let script = format!(
                "mkfifo /tmp/pipe; (tee -a /var/log/etcd.log < /tmp/pipe & ) ; exec {program} {flags} > /tmp/pipe 2>&1"
            );
            words(&["/bin/sh", "-c", &script])
        };
        let start = match self.entry_point {
            EntryPoint::Shell => return in_shell("/etcd-manager"),
            EntryPoint::ShellKoApp => return in_shell("/ko-app/etcd-manager"),
            EntryPoint::GoRunner => words(&[
                "/go-runner",
                "--log-file=/var/log/etcd.log",
                "--also-stdout",
                "/ko-app/etcd-manager",
            ]),
            EntryPoint::Direct => words(&["/usr/local/bin/etcd-manager"]),
        };
        [start, self.flags()].concat()
    }

    /// What the node has, and where the container sees it.
    fn mounts(&self) -> Vec<(String, String, &'static str)> {
        let key = self.key;
        let log = if key == "main" {
            "etcd".to_owned()
        } else {
            format!("etcd-{key}")
        };
        let mut mounts = vec![
            ("/".into(), "/rootfs".into(), "Directory"),
            ("/run".into(), "/run".into(), "Directory"),
            (
                format!("/etc/kubernetes/pki/etcd-manager-{key}"),
                "/etc/kubernetes/pki/etcd-manager".into(),
                "Directory",
            ),
            (
                format!("/var/log/{log}.log"),
                "/var/log/etcd.log".into(),
                "FileOrCreate",
            ),
        ];
        for (line, versions) in BUNDLED {
            for version in versions {
                mounts.push((
                    format!("/opt/tools/etcd-{line}"),
                    format!("/opt/etcd-v{version}"),
                    "Directory",
                ));
            }
        }
        if self.store.starts_with("file:") {
            mounts.push((
                "/share/backups".into(),
                "/share/backups".into(),
                "Directory",
            ));
        }
        if matches!(self.volumes, Volumes::Mounted(_)) {
            mounts.push((
                "/share/discovery".into(),
                "/tmp/discovery".into(),
                "DirectoryOrCreate",
            ));
        }
        mounts
    }

    fn variables(&self) -> Vec<Value> {
        let mut variables = vec![
            ("ETCD_MANAGER_DAILY_BACKUPS_RETENTION", "90d"),
            ("ETCD_QUOTA_BACKEND_BYTES", "209715200"),
            ("AWS_REGION", "us-east-1"),
        ];
        let of_lab = match &self.volumes {
            Volumes::Mounted(_) => [("AWS_EC2_METADATA_DISABLED".into(), "true".into())].into(),
            Volumes::Cloud(cloud, _) => cloud.lab.variables(),
        };
        for (name, value) in &of_lab {
            let is_path = name == "SSL_CERT_FILE";
            variables.push((name, if is_path { LAB_CAS } else { value }));
        }
        variables
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect()
    }

    pub fn manifest(&self) -> String {
        let name = format!("etcd-manager-{}", self.key);
        let mut mounts = Vec::new();
        let mut volumes = Vec::new();
        for (index, (source, target, kind)) in self.mounts().into_iter().enumerate() {
            mounts.push(json!({"name": format!("v{index}"), "mountPath": target}));
            volumes.push(
                json!({"name": format!("v{index}"), "hostPath": {"path": source, "type": kind}}),
            );
        }
        let container = json!({
            "name": "etcd-manager",
            "image": self.image,
            "command": self.command(),
            "env": self.variables(),
            "securityContext": {"privileged": true},
            "volumeMounts": mounts,
        });
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "kube-system", "labels": {"k8s-app": name}},
            "spec": {"hostNetwork": true, "hostPID": true, "containers": [container], "volumes": volumes},
        });
        pod.to_string()
    }
}
