//! Masters as kops sets them up: its CAs, its backup store and its static pods.

use super::manifest::{EntryPoint, ManagerPod, Volumes};
use crate::{
    fixtures::{Masters, cluster_spec, make_rsa_ca, mount_point, put_in_shared_store},
    lab::{Node, Output, eventually, usual_etcd},
};

const DROP_IN: &str = "lab.invalid/kubeboot-etcd-manager:test";
const REAL: &str = "lab.invalid/etcd-manager:test";
/// On every node.
pub const KEYS: &str = "/share/kops";

/// On metal the pods have no volume provider, which is all that the lab's real etcd-manager can do.
pub struct Kops {
    pub masters: Masters,
}

impl Kops {
    /// Masters with blank volumes, and a spec that asks for that many members of this version.
    pub fn new(masters: Masters, members: &str, version: &str) -> Self {
        let mut kops = Self { masters };
        kops.masters.add(members, members);
        make_keys(kops.masters.node("a"));
        for key in ["main", "events"] {
            kops.set_spec(key, members.split(',').count(), version);
        }
        for member in members.split(',') {
            kops.prepare(member);
        }
        kops
    }

    /// Does what nodeup does, but for the manifests. The client's files go where tests expect them.
    pub fn prepare(&self, member: &str) {
        let node = self.masters.node(member);
        node.sh(&format!(
            "mkdir -p /etc/kubernetes/pki/etcd; cd /etc/kubernetes/pki
             for key in main events; do mkdir -p etcd-manager-$key; cp {KEYS}/etcd-*-ca.* etcd-manager-$key; done
             cp {KEYS}/etcd-clients-ca.crt etcd/ca.crt; cp {KEYS}/apiserver-etcd-client.* ."
        ));
        let links = [
            "/etcd-manager=kubeboot",
            "/ko-app/etcd-manager=kubeboot",
            "/go-runner=kubeboot",
            "/bin/sh=dash",
        ];
        let agent = node.stripped_agent();
        let programs = [&agent, "/usr/bin/dash", "/usr/bin/mkfifo", "/usr/bin/tee"];
        node.import_image(DROP_IN, &[&programs[..], &links].concat());
        node.start_kubelet();
        if self.masters.labels().is_none() {
            self.mount(member, "/dev/main");
            node.write("/mnt/master-main/myid", format!("etcd-{member}"));
        }
    }

    /// Formats and mounts the volume of `main`, as etcd-manager does.
    pub fn mount(&self, member: &str, device: &str) {
        let path = self.volume(member);
        self.masters.node(member).sh(&format!(
            "mkfs.ext4 -q {device}; mkdir -p {path}; mount {device} {path}"
        ));
    }

    /// Where the volume of `main` is mounted.
    pub fn volume(&self, member: &str) -> String {
        mount_point(&self.masters.volume(member).id)
    }

    /// Where kops' URL for each cluster's backups starts.
    pub fn store(&self) -> &'static str {
        if self.masters.is_on_aws() {
            "s3://state/backups/etcd"
        } else {
            "file:///share/backups/etcd"
        }
    }

    /// `path` starts with the cluster's key.
    pub fn put(&self, path: &str, content: &str) {
        if self.masters.is_on_aws() {
            return self
                .masters
                .cloud()
                .put_object(&format!("state/backups/etcd/{path}"), content);
        }
        put_in_shared_store(&self.masters.lab, &format!("etcd/{path}"), content);
    }

    pub fn set_spec(&self, key: &str, count: usize, version: &str) {
        let spec = cluster_spec(count, version);
        self.put(&format!("{key}/control/etcd-cluster-spec"), &spec);
    }

    /// Gives kubelet the pod with our image, in place of any other.
    pub fn start_kubeboot(&self, member: &str, key: &str, entry_point: EntryPoint) {
        self.write_manifest(member, key, DROP_IN, entry_point);
    }

    pub fn import_real_manager(&self, member: &str, program: &str) {
        // etcd is there only to bring its libraries.
        let etcd = format!("{}/etcd", usual_etcd());
        self.masters
            .node(member)
            .import_image(REAL, &[program, &etcd]);
    }

    pub fn start_real_manager(&self, member: &str) {
        self.write_manifest(member, "main", REAL, EntryPoint::Direct);
    }

    fn write_manifest(&self, member: &str, key: &str, image: &str, entry_point: EntryPoint) {
        let node = self.masters.node(member);
        let store = format!("{}/{key}", self.store());
        let volumes = match self.masters.labels() {
            Some(labels) => {
                Volumes::Cloud(labels.cloud.clone(), labels.etcd_manager_flags(key, member))
            }
            None => Volumes::Mounted(node.ip()),
        };
        let pod = ManagerPod {
            key,
            image,
            entry_point,
            store,
            volumes,
        };
        let script =
            format!("cd /etc/kubernetes/manifests; cat >.new; mv .new etcd-{key}.manifest");
        node.run_with_input(&script, pod.manifest()).expect_code(0);
    }

    /// Takes the pod of `main` away, and waits until its etcd has ended.
    pub fn stop_pod(&self, member: &str) {
        let node = self.masters.node(member);
        node.sh("rm /etc/kubernetes/manifests/etcd-main.manifest");
        eventually("the pod has ended", || {
            node.run("! ctr -n k8s.io tasks ls -q | grep -Ff <(ctr -n k8s.io c ls -q 'labels.\"io.kubernetes.pod.name\"~=etcd-manager-main')")
        });
    }

    /// Runs `kubeboot` in the pod, as `kubectl exec` does.
    pub fn exec(&self, member: &str, key: &str, arguments: &str) -> Output {
        let filter = format!(
            "labels.\"io.kubernetes.container.name\"==etcd-manager,labels.\"io.kubernetes.pod.name\"~=etcd-manager-{key}"
        );
        self.masters.node(member).run(&format!(
            "id=$(ctr -n k8s.io tasks ls | awk '$3 == \"RUNNING\" {{ print $1 }}' | grep -Ff <(ctr -n k8s.io c ls -q '{filter}'))
             ctr -n k8s.io tasks exec --exec-id test-$$ $id kubeboot {arguments}"
        ))
    }

    /// Waits until the status of the agent of `main` holds these words.
    #[track_caller]
    pub fn wait_for_status(&self, member: &str, words: &str) -> Output {
        eventually(&format!("the status of {member} says {words:?}"), || {
            let status = self.exec(member, "main", "status");
            if status.says(words) {
                Ok(status)
            } else {
                Err(status.to_string())
            }
        })
    }

    #[track_caller]
    pub fn wait_until_converged(&self, members: &str, key: &str) {
        for member in members.split(',') {
            eventually(&format!("{key} has converged on {member}"), || {
                self.exec(member, key, "status")
            });
        }
    }
}

/// kops' three CAs, which are RSA, and the API server's certificate.
fn make_keys(node: &Node) {
    for name in ["manager", "peers", "clients"] {
        make_rsa_ca(node, &format!("{KEYS}/etcd-{name}-ca"));
    }
    issue(
        node,
        "clients",
        &format!("{KEYS}/apiserver-etcd-client"),
        "DNS:kube-apiserver",
    );
}

/// Makes `<stem>.crt` and `<stem>.key` under one of kops' CAs.
pub fn issue(node: &Node, ca: &str, stem: &str, names: &str) {
    node.sh(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 90 -subj /CN=lab \
           -CA {KEYS}/etcd-{ca}-ca.crt -CAkey {KEYS}/etcd-{ca}-ca.key -keyout {stem}.key -out {stem}.crt \
           -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth -addext subjectAltName={names}"
    ));
}
