//! Channel entries and manifests for the tests. `NS` in their texts stands for the scene's name.

use aws_lc_rs::digest::{SHA256, digest};

/// An entry of a channel.
#[derive(Clone)]
pub struct Addon {
    pub suffix: String,
    pub manifest: String,
    pub hash: String,
    pub fields: Vec<String>,
}

pub fn addon(manifest: impl Into<String>) -> Addon {
    Addon {
        suffix: String::new(),
        manifest: manifest.into(),
        hash: "HASH".into(),
        fields: Vec::new(),
    }
}

impl Addon {
    /// For any addon but the scene's main one.
    pub fn named(self, suffix: &str) -> Self {
        Self {
            suffix: suffix.into(),
            ..self
        }
    }

    /// In place of the manifest's true hash.
    pub fn hash(self, hash: &str) -> Self {
        Self {
            hash: hash.into(),
            ..self
        }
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
    format!(
        "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}\ndata: {{key: '{value}'}}\n"
    )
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

pub const WIDGET: &str = "---\napiVersion: NS.example.com/v1\nkind: Widget\nmetadata: {name: one, namespace: NS}\nspec: {size: 1}\n";

pub const THE_WIDGET: &str = "/apis/NS.example.com/v1/namespaces/NS/widgets/one";
pub const THE_DEPLOYMENT: &str = "/apis/apps/v1/namespaces/NS/deployments/web";

/// Rejects every ConfigMap in the scene's namespace, since nothing serves it.
pub const WEBHOOK: &str = "---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: NS}
webhooks:
- name: NS.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: none, namespace: NS}}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}
  rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
";
pub const THE_WEBHOOK: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/NS";

/// Selects every `config_map`.
pub const PRUNE_SPEC: &str = "prune: {kinds: [{kind: ConfigMap, labelSelector: part-of=NS}]}";

pub fn secret(password: &str) -> String {
    let metadata = "{name: db, namespace: NS}";
    format!(
        "---\napiVersion: v1\nkind: Secret\nmetadata: {metadata}\nstringData: {{password: {password}}}\n"
    )
}

/// Adds an annotation to the first object of a manifest.
pub fn annotated(manifest: &str, annotation: &str) -> String {
    manifest.replacen(
        "metadata: {",
        &format!("metadata: {{annotations: {{{annotation}}}, "),
        1,
    )
}
