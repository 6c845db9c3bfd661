//! The project `kops` on the real servers, as its owner sees it through curl.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::fixtures::{CLUSTER, CONFIG};
use crate::lab::{Lab, Node, Tags, Volume, eventually, usual_etcd_image};

pub const KEYSTONE: &str = "https://10.77.0.254:5000/v3";
pub const PASSWORD: &str = "kops-password";
/// The node from which the owner calls.
const DESK: u8 = 20;

/// Every command in its lab has the `OS_…` variables of the user `kops`.
pub struct Project {
    pub lab: Lab,
    pub id: String,
    pub user_id: String,
    desk: Node,
}

impl Project {
    /// Starts Keystone in `lab`, with `swift` or `cinder`.
    pub fn start(lab: &Lab, service: &str) -> Self {
        let started = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/lab"))
            .args(["openstack", service])
            .env("LAB_DIR", lab.share().parent().unwrap())
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&started.stderr);
        assert!(started.status.success(), "{complaint}");
        let desk = lab.boot(DESK);
        let issued = desk.run(&log_in("kops")).expect_code(0).json();
        let id = |kind: &str| text(&issued["token"][kind]["id"]);
        Self {
            lab: lab.clone(),
            id: id("project"),
            user_id: id("user"),
            desk,
        }
    }

    /// A call that must succeed, as `kops` or `admin`. Each has a project of that name.
    #[track_caller]
    pub fn call_as(&self, user: &str, method: &str, url: &str, body: Value) -> Value {
        let data = if body.is_null() { "" } else { "--json @-" };
        let options = format!("-X {method} {data} -H 'OpenStack-API-Version: volume 3.44'");
        let reply = self.curl(user, &options, url, &body.to_string());
        serde_json::from_str(&reply).unwrap_or_default()
    }

    /// Makes a container in Swift, or an object if `path` goes on past the container's name.
    #[track_caller]
    pub fn put(&self, path: &str, content: &str) {
        let url = format!("https://10.77.0.254:8080/v1/AUTH_{}/{path}", self.id);
        self.curl("kops", "-X PUT --data-binary @-", &url, content);
    }

    #[track_caller]
    fn curl(&self, user: &str, options: &str, url: &str, input: &str) -> String {
        let script = format!(
            "token=$({} -o /dev/null -w '%header{{x-subject-token}}')
             curl -sS --fail-with-body -H \"X-Auth-Token: $token\" {options} '{url}'",
            log_in(user)
        );
        self.desk.run_with_input(&script, input).text()
    }

    #[track_caller]
    pub fn cinder(&self, method: &str, path: &str, body: Value) -> Value {
        let url = format!("https://10.77.0.254:8776/v3/{}/{path}", self.id);
        self.call_as("kops", method, &url, body)
    }

    /// A blank volume of `main`, for a member list such as `a/a,b,c`.
    pub fn volume(&self, spec: &str) -> Volume {
        self.volume_with(spec, json!({}))
    }

    /// `fields` replace those that kops would send.
    pub fn volume_with(&self, spec: &str, fields: Value) -> Volume {
        let (member, _) = spec.split_once('/').unwrap();
        let name = format!("{member}.etcd-main.{CLUSTER}");
        let mut volume = json!({"name": name, "size": 1, "metadata": kops_metadata(spec)});
        let fields = fields.as_object().unwrap().clone();
        volume.as_object_mut().unwrap().extend(fields);
        let id = self.create("volume", volume);
        let disk = self.lab.disk(&id);
        Volume { id, disk }
    }

    /// Makes a `volume` or a `snapshot`, waits until it is available, and returns its ID.
    pub fn create(&self, kind: &str, fields: Value) -> String {
        let created = self.cinder("POST", &format!("{kind}s"), json!({kind: fields}));
        let id = text(&created[kind]["id"]);
        eventually(&format!("{kind} {id} is available"), || {
            self.cinder("GET", &format!("{kind}s/{id}"), Value::Null)[kind]["status"] == "available"
        });
        id
    }

    pub fn show(&self, volume: &Volume) -> Value {
        self.cinder("GET", &format!("volumes/{}", volume.id), Value::Null)["volume"].take()
    }

    pub fn metadata(&self, volume: &Volume) -> Tags {
        serde_json::from_value(self.show(volume)["metadata"].take()).unwrap()
    }

    /// A node with a config file. The agent learns the rest from the cloud.
    pub fn boot_master(&self, number: u8) -> Node {
        let node = self.lab.boot(number);
        let image = usual_etcd_image();
        let config =
            format!("cloud: openstack\nmaster: true\nkubeconfig: none\netcdImage: {image}\n");
        node.write(CONFIG, config);
        node
    }

    /// How many of the node's requests to `service` have a line with `part` in its log.
    pub fn requests(&self, service: &str, node: &Node, part: &str) -> usize {
        let log = self.lab.share().with_file_name(format!("{service}.log"));
        let start = format!("{} ", node.ip());
        let matches = |line: &&str| line.starts_with(&start) && line.contains(part);
        let log = fs::read_to_string(log).unwrap();
        log.lines().filter(matches).count()
    }
}

pub fn kops_metadata(spec: &str) -> Tags {
    let pairs = [
        ("KubernetesCluster", CLUSTER),
        ("k8s.io/role/control-plane", "1"),
        ("k8s.io/role/master", "1"),
        ("k8s.io/etcd/main", spec),
    ];
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn log_in(name: &str) -> String {
    let domain = json!({"id": "default"});
    let user = json!({"name": name, "domain": domain, "password": format!("{name}-password")});
    let request = json!({"auth": {
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"name": name, "domain": domain}},
    }});
    format!("curl -sS --fail-with-body --json '{request}' {KEYSTONE}/auth/tokens")
}
