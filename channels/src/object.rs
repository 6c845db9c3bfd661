//! Kubernetes objects: how they are named, and the order in which they are applied.

use std::fmt;

use serde_json::Value;

/// The groups of Kubernetes' own kinds, present and past. No CRD can bring one of them.
const BUILT_IN_GROUPS: [&str; 24] = [
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "auditregistration.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "extensions",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "settings.k8s.io",
    "storage.k8s.io",
];

/// A group and kind. The version is no part of an object's identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Kind {
    pub group: String,
    pub name: String,
}

impl Kind {
    pub fn new(group: &str, name: &str) -> Self {
        Self {
            group: group.into(),
            name: name.into(),
        }
    }

    /// The group and the name, to match on.
    pub fn pair(&self) -> (&str, &str) {
        (&self.group, &self.name)
    }

    pub fn is_built_in(&self) -> bool {
        BUILT_IN_GROUPS.contains(&self.group.as_str())
    }

    /// Whether a pod can name one of these, and needs it to start.
    pub fn is_used_by_pods(&self) -> bool {
        matches!(self.pair(), ("", "ConfigMap" | "Secret" | "ServiceAccount"))
    }

    /// What an operator or a controller does when one of these goes may cost data.
    pub fn may_lead_to_data(&self) -> bool {
        self.holds_data() || !self.is_built_in() || self.pair() == ("apps", "StatefulSet")
    }

    pub fn is_secret(&self) -> bool {
        self.pair() == ("", "Secret")
    }

    pub fn is_namespace(&self) -> bool {
        self.pair() == ("", "Namespace")
    }

    pub fn is_crd(&self) -> bool {
        self.pair() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Webhooks and policies, which can reject other objects.
    pub fn is_admission(&self) -> bool {
        self.group == "admissionregistration.k8s.io"
    }

    /// Deleting one of these deletes data that no manifest can bring back.
    pub fn holds_data(&self) -> bool {
        self.is_namespace()
            || self.is_crd()
            || matches!(
                self.pair(),
                ("", "PersistentVolumeClaim" | "PersistentVolume")
            )
    }
}

/// What identifies an object in a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectId {
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.name, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.name, self.name),
        }
    }
}

/// Stored as `group/Kind/namespace/name`; no part can hold a slash.
impl serde::Serialize for ObjectId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            kind,
            namespace,
            name,
        } = self;
        serializer.collect_str(&format_args!(
            "{}/{}/{namespace}/{name}",
            kind.group, kind.name
        ))
    }
}

impl<'de> serde::Deserialize<'de> for ObjectId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = String::deserialize(deserializer)?;
        let parts: Vec<_> = stored.split('/').collect();
        match parts[..] {
            [group, kind, namespace, name] if !name.is_empty() => {
                Ok(Self::new(Kind::new(group, kind), namespace, name))
            }
            _ => Err(serde::de::Error::custom(
                "expected group/Kind/namespace/name",
            )),
        }
    }
}

/// An object as its manifest gives it.
#[derive(Debug)]
pub(crate) struct Object {
    /// With the namespace as written, which may be missing or misplaced.
    pub id: ObjectId,
    pub version: String,
    pub line: usize,
    /// JSON, without the namespace. Text takes a tenth of the memory of a tree.
    pub json: Box<[u8]>,
    /// What a CRD adds to the API.
    pub defines: Vec<(Kind, Resource)>,
    /// May be deleted and created again when an immutable field changes.
    pub recreate: bool,
    /// A Job that is meant to go once it has run.
    pub expires: bool,
    /// The service account without which it is refused, or deleted.
    pub account: Option<String>,
}

impl Object {
    /// The object as a tree, parsed anew on each call.
    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }
}

/// Where the API serves one version of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Resource {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespaced: bool,
}

/// When an object is applied. The objects of a stage go in parallel, and each stage of an addon
/// ends before its next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Namespaces and CRDs.
    Foundation,
    /// Built-in kinds that others refer to.
    Configuration,
    /// Built-in kinds that fare differently if a role, an account, a class or a Service is missing.
    Dependent,
    /// What makes pods.
    Workload,
    /// Custom resources.
    Custom,
    /// Whatever sends requests to a pod that may not be running yet.
    Hook,
}

impl Stage {
    /// `from_crd` says that one of the addons defines the kind.
    pub fn of(kind: &Kind, from_crd: bool) -> Self {
        match kind.pair() {
            _ if kind.is_namespace() || kind.is_crd() => Self::Foundation,
            (group, _) if kind.is_admission() || group == "apiregistration.k8s.io" => Self::Hook,
            ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => Self::Workload,
            ("", "Secret" | "PersistentVolumeClaim" | "Endpoints")
            | ("discovery.k8s.io", "EndpointSlice")
            | ("networking.k8s.io", "Ingress")
            | ("rbac.authorization.k8s.io", "RoleBinding" | "ClusterRoleBinding") => {
                Self::Dependent
            }
            (group, _) if from_crd || (group.contains('.') && !group.ends_with(".k8s.io")) => {
                Self::Custom
            }
            _ => Self::Configuration,
        }
    }
}

/// The text at a JSON pointer, or nothing.
pub(crate) fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// The items of the list at a JSON pointer, or none.
pub(crate) fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}
