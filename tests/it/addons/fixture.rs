//! One API server for all addon tests, lent to one test at a time, and channels to apply to it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

use crate::lab::{Api, Lab, Node, Output, Request, User};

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
        for (name, user) in [("agent", User::Agent), ("reader", User::Reader), ("limited", User::Limited)] {
            node.write(&format!("/root/{name}.conf"), api.kubeconfig(user));
        }
        Self { lab, node, api }
    }

    pub fn channels(&self, arguments: &str) -> Output {
        self.node.run(&format!("KUBECONFIG=/root/agent.conf channels {arguments}"))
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

static SHARED: LazyLock<Mutex<Cluster>> = LazyLock::new(|| Mutex::new(Cluster::fresh()));

/// A test's turn on the shared cluster. Its namespace, directory and main addon all have one name.
pub struct Scene {
    cluster: MutexGuard<'static, Cluster>,
    pub name: String,
}

impl std::ops::Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// An entry of a channel. `NS` in its texts stands for the scene's name.
#[derive(Clone)]
pub struct Addon {
    suffix: &'static str,
    manifest: String,
    hash: String,
    fields: Vec<String>,
}

pub fn addon(manifest: impl Into<String>) -> Addon {
    Addon { suffix: "", manifest: manifest.into(), hash: "HASH".into(), fields: Vec::new() }
}

impl Addon {
    /// For any addon but the scene's main one.
    pub fn named(self, suffix: &'static str) -> Self {
        Self { suffix, ..self }
    }

    /// In place of the manifest's true hash.
    pub fn hash(self, hash: &str) -> Self {
        Self { hash: hash.into(), ..self }
    }

    /// A further `key: value`, on one line.
    pub fn with(mut self, field: &str) -> Self {
        self.fields.push(field.into());
        self
    }
}

pub fn sha256(text: &str) -> String {
    hex::encode(digest(&SHA256, text.trim().as_bytes()))
}

pub fn config_map(name: &str, value: &str) -> String {
    let metadata = format!("{{name: {name}, namespace: NS, labels: {{part-of: NS}}}}");
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}\ndata: {{key: '{value}'}}\n")
}

pub fn deployment(label: &str) -> String {
    format!(
        "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web, namespace: NS}}\nspec:\n  replicas: 2\n  \
         selector: {{matchLabels: {{app: {label}}}}}\n  template:\n    metadata: {{labels: {{app: {label}}}}}\n    \
         spec: {{containers: [{{name: web, image: 'web:1', resources: {{requests: {{cpu: 0.5}}}}}}]}}\n"
    )
}

pub const CRD: &str = "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.NS.example.com}
spec:
  group: NS.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

pub const WIDGET: &str =
    "---\napiVersion: NS.example.com/v1\nkind: Widget\nmetadata: {name: one, namespace: NS}\nspec: {size: 1}\n";

impl Scene {
    pub fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let cluster = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let scene = Self { cluster, name: format!("s{:03}", COUNT.fetch_add(1, Ordering::Relaxed)) };
        scene.send("POST", "/api/v1/namespaces", r#"{"metadata": {"name": "NS"}}"#);
        scene
    }

    pub fn fill(&self, text: &str) -> String {
        text.replace("NS", &self.name)
    }

    /// Writes `/srv/NS/channel.yaml`, and each manifest beside it under its addon's name.
    pub fn publish(&self, addons: &[Addon]) {
        let mut channel = "kind: Addons\nspec:\n  addons:\n".to_owned();
        for Addon { suffix, manifest, hash, fields } in addons {
            let manifest = self.fill(manifest);
            let hash = hash.replace("HASH", &sha256(&manifest));
            let file = format!("NS{suffix}-{}.yaml", &sha256(&format!("{hash}{fields:?}"))[..6]);
            self.write(&file, &manifest);
            channel += &format!("  - name: NS{suffix}\n    manifest: {file}\n    manifestHash: '{hash}'\n");
            fields.iter().for_each(|field| channel += &format!("    {field}\n"));
        }
        // A running applier must never see half of it.
        let script = self.fill("mkdir -p /srv/NS && cd /srv/NS && cat >new && mv new channel.yaml");
        self.node.run_with_input(&script, self.fill(&channel)).expect_code(0);
    }

    pub fn write(&self, file: &str, content: &str) {
        self.node.write(&self.fill(&format!("/srv/NS/{file}")), self.fill(content));
    }

    /// Runs `channels`; `CHANNEL` in the arguments is the scene's.
    pub fn run(&self, arguments: &str) -> Output {
        self.channels(&self.fill(&arguments.replace("CHANNEL", "/srv/NS/channel.yaml")))
    }

    pub fn apply(&self) -> Output {
        self.run("apply channel CHANNEL --yes")
    }

    #[track_caller]
    pub fn install(&self, addons: &[Addon]) -> Output {
        self.publish(addons);
        self.apply().expect_code(0)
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
        let record = namespace["metadata"]["annotations"][format!("addons.k8s.io/{}{suffix}", self.name)].as_str()?;
        Some(serde_json::from_str(record).unwrap())
    }

    pub fn kubectl(&self, arguments: &str) -> Output {
        self.api.kubectl(&self.fill(&format!("-n NS {arguments}")))
    }

    /// A request as the admin, under the manager name `curl`. PATCH is a merge patch.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) {
        let content = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let script = format!(
            "curl -sS --fail-with-body --cacert /share/kube/ca.crt -H 'Authorization: Bearer admin' -X {method} \
               -H 'Content-Type: application/{content}' --data-binary @- 'https://127.0.0.1:6443{path}'"
        );
        self.node.run_with_input(&self.fill(&script), self.fill(body)).expect_code(0);
    }
}
