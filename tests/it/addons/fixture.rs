//! One API server for all addon tests, lent to one test at a time.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde_json::Value;

pub use super::background::relayed;
pub use super::content::*;
use crate::lab::{Api, Lab, Node, Output, Request, User, eventually};

/// One node with an API server.
pub struct Cluster {
    pub lab: Lab,
    pub node: Node,
    pub api: Api,
}

impl Cluster {
    pub fn fresh() -> Self {
        let lab = Lab::new();
        Self::on(lab.boot(1), lab)
    }

    pub fn on(node: Node, lab: Lab) -> Self {
        let api = node.start_standalone_api_server();
        for (name, user) in [
            ("agent", User::Agent),
            ("reader", User::Reader),
            ("limited", User::Limited),
        ] {
            node.write(&format!("/root/{name}.conf"), api.kubeconfig(user));
        }
        Self { lab, node, api }
    }

    pub fn channels(&self, arguments: &str) -> Output {
        self.node
            .run(&format!("KUBECONFIG=/root/agent.conf channels {arguments}"))
    }

    /// What `action` sent other than reads. Dry runs count.
    pub fn writes_during(&self, action: impl FnOnce()) -> Vec<Request> {
        let before = self.api.requests().len();
        action();
        let mut requests = self.api.requests().split_off(before);
        requests.retain(|request| !["get", "list", "watch"].contains(&request.verb.as_str()));
        requests
    }
}

/// Addons' objects are applied, as another field manager.
pub fn is_about_the_inventory(write: &Request) -> bool {
    let rest = write.uri.strip_prefix("/api/v1/namespaces/kube-system/");
    rest.is_some_and(|rest| {
        (rest.starts_with("configmaps") || rest.starts_with("secrets"))
            && rest.ends_with("?fieldManager=channels")
    })
}

pub const LEDGER: &str = "/api/v1/namespaces/kube-system/configmaps/channels-inventory";

static SHARED: LazyLock<Mutex<Cluster>> = LazyLock::new(|| Mutex::new(Cluster::fresh()));

/// A test's turn on the shared cluster. Its namespace, directory and main addon all have one name.
pub struct Scene {
    cluster: Box<dyn Deref<Target = Cluster>>,
    pub name: String,
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Scene {
    pub fn new() -> Self {
        Self::on(Box::new(
            SHARED.lock().unwrap_or_else(PoisonError::into_inner),
        ))
    }

    /// On a cluster of its own, for a test that would disturb the others.
    pub fn alone() -> Self {
        Self::on(Box::new(Box::new(Cluster::fresh())))
    }

    /// The same, with a controller manager, a scheduler and a kubelet.
    pub fn with_pods() -> Self {
        let scene = Self::alone();
        scene.api.start_controller_manager();
        scene.api.start_scheduler();
        scene
            .node
            .import_image("lab.invalid/crash:1", &["/usr/bin/false"]);
        scene.node.start_kubelet_for(&scene.api);
        scene
    }

    fn on(cluster: Box<dyn Deref<Target = Cluster>>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let scene = Self {
            cluster,
            name: format!("s{:03}", COUNT.fetch_add(1, Ordering::Relaxed)),
        };
        scene.send(
            "POST",
            "/api/v1/namespaces",
            r#"{"metadata": {"name": "NS"}}"#,
        );
        scene
    }

    /// Puts the scene's name for NS, but not in a long run of base64, which has those letters by chance.
    pub fn fill(&self, text: &str) -> String {
        let is_base64 = |letter: char| letter.is_ascii_alphanumeric() || "+/".contains(letter);
        let fill = |run: &str| {
            if run.len() > 200 {
                run.to_owned()
            } else {
                run.replace("NS", &self.name)
            }
        };
        text.split_inclusive(|letter| !is_base64(letter))
            .map(fill)
            .collect()
    }

    /// Writes `/srv/NS/channel.yaml`, and each manifest beside it under its addon's name.
    pub fn publish(&self, addons: &[Addon]) {
        let mut channel = "kind: Addons\nspec:\n  addons:\n".to_owned();
        for Addon {
            suffix,
            manifest,
            hash,
            fields,
        } in addons
        {
            let manifest = self.fill(manifest);
            let hash = hash.replace("HASH", &sha256(&manifest));
            let file = format!(
                "NS{suffix}-{}.yaml",
                &sha256(&format!("{hash}{fields:?}"))[..6]
            );
            self.write(&file, &manifest);
            channel += &format!(
                "  - name: NS{suffix}\n    manifest: {file}\n    manifestHash: '{hash}'\n"
            );
            fields
                .iter()
                .for_each(|field| channel += &format!("    {field}\n"));
        }
        // A running applier must never see half of it.
        let script = self.fill("mkdir -p /srv/NS && cd /srv/NS && cat >new && mv new channel.yaml");
        self.node
            .run_with_input(&script, self.fill(&channel))
            .expect_code(0);
    }

    pub fn write(&self, file: &str, content: &str) {
        self.node
            .write(&self.fill(&format!("/srv/NS/{file}")), self.fill(content));
    }

    /// Runs `channels`; `CHANNEL` in the arguments is the scene's.
    pub fn run(&self, arguments: &str) -> Output {
        self.channels(&self.fill(&arguments.replace("CHANNEL", "/srv/NS/channel.yaml")))
    }

    pub fn apply(&self) -> Output {
        self.run("apply channel CHANNEL --yes")
    }

    /// Publishes and applies, and expects exit code 1.
    #[track_caller]
    pub fn fail_to_install(&self, addons: &[Addon]) -> Output {
        self.publish(addons);
        self.apply().expect_code(1)
    }

    #[track_caller]
    pub fn install(&self, addons: &[Addon]) -> Output {
        self.publish(addons);
        self.apply().expect_code(0)
    }

    #[track_caller]
    pub fn await_value(&self, name: &str, value: &str) {
        eventually(&format!("ConfigMap {name} holds {value}"), || {
            self.value(name).as_deref() == Some(value)
        });
    }

    /// Edits one of the scene's ConfigMaps by hand.
    pub fn set_value(&self, name: &str, value: &str) {
        let path = format!("/api/v1/namespaces/NS/configmaps/{name}");
        self.send(
            "PATCH",
            &path,
            &format!(r#"{{"data": {{"key": "{value}"}}}}"#),
        );
    }

    pub fn delete_config_map(&self, name: &str) {
        self.send(
            "DELETE",
            &format!("/api/v1/namespaces/NS/configmaps/{name}"),
            "",
        );
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.api.get(&self.fill(path))
    }

    /// The value in one of the scene's ConfigMaps, if that exists.
    pub fn value(&self, name: &str) -> Option<String> {
        let found = self.get(&format!("/api/v1/namespaces/NS/configmaps/{name}"))?;
        Some(found["data"]["key"].as_str().unwrap_or_default().to_owned())
    }

    /// kops' record of the addon with this suffix.
    pub fn record(&self, suffix: &str) -> Option<Value> {
        let namespace = self.get("/api/v1/namespaces/kube-system")?;
        let record = namespace["metadata"]["annotations"]
            [format!("addons.k8s.io/{}{suffix}", self.name)]
        .as_str()?;
        Some(serde_json::from_str(record).unwrap())
    }

    /// The names of the ConfigMaps and Secrets in which `channels` stores the scene's main addon.
    pub fn stored(&self) -> Vec<String> {
        let names = self
            .api
            .kubectl("-n kube-system get configmaps,secrets -o name")
            .text();
        names
            .lines()
            .filter(|name| name.contains(&self.fill("-NS-")))
            .map(str::to_owned)
            .collect()
    }

    /// The outcome of each release, by its number.
    pub fn outcomes(&self) -> String {
        let history = self.run("history NS -o json").expect_code(0).json();
        let describe = |it: &Value| format!("{}:{}", it["number"], it["outcome"].as_str().unwrap());
        Vec::from_iter(history["releases"].as_array().unwrap().iter().map(describe)).join(" ")
    }

    pub fn kubectl(&self, arguments: &str) -> Output {
        self.api.kubectl(&self.fill(&format!("-n NS {arguments}")))
    }

    /// A request as the admin, under the manager name `curl`. PATCH is a merge patch.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) {
        let content = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "yaml"
        };
        let script = format!(
            "curl -sS --fail-with-body --cacert /share/kube/ca.crt -H 'Authorization: Bearer admin' -X {method} \
               -H 'Content-Type: application/{content}' --data-binary @- 'https://127.0.0.1:6443{path}'"
        );
        self.node
            .run_with_input(&self.fill(&script), self.fill(body))
            .expect_code(0);
    }
}

/// The path that an environment variable gives. A test that lacks it fails.
pub fn path_in(variable: &str) -> String {
    std::env::var(variable)
        .ok()
        .filter(|path| !path.is_empty())
        .unwrap_or_else(|| panic!("set {variable}"))
}
