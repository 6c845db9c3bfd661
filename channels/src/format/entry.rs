//! One entry of a channel: an addon's name, its manifest, and how to install it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{hash, is_addon_name, is_namespace_name, normalize_keys, range};
use crate::source::Location;
use crate::state::{AddonId, Record, SYSTEM_GENERATION, SYSTEM_NAMESPACE};

/// The keys of an entry, in their usual spelling.
const KEYS: [&str; 12] = [
    "name",
    "namespace",
    "selector",
    "id",
    "version",
    "manifest",
    "manifestHash",
    "kubernetesVersion",
    "needsRollingUpdate",
    "needsPKI",
    "prune",
    "dependsOn",
];
const MAX_WARNINGS: usize = 10;

/// One item of a channel's `spec.addons`.
#[derive(Clone, Debug)]
pub(crate) struct ChannelEntry {
    pub id: AddonId,
    /// `file:line`, for messages.
    pub origin: String,
    /// A mistake in one entry fails that addon alone.
    pub spec: Result<Spec, String>,
}

/// What an entry says besides the addon's name and namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    #[serde(deserialize_with = "scalar")]
    pub id: String,
    #[serde(deserialize_with = "scalar")]
    pub version: String,
    #[serde(deserialize_with = "scalar")]
    pub manifest: String,
    #[serde(deserialize_with = "scalar")]
    pub manifest_hash: String,
    #[serde(deserialize_with = "scalar")]
    pub kubernetes_version: String,
    pub needs_rolling_update: Option<Nodes>,
    #[serde(rename = "needsPKI")]
    pub needs_pki: bool,
    pub prune: Prune,
    /// Addons that must be healthy before a release of this one is applied.
    pub depends_on: Vec<String>,
    /// The file may have been cut short within this entry.
    #[serde(skip)]
    pub may_be_cut: bool,
    /// Keys that have no effect. They are kept to warn of them.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

/// Which Nodes an update of the addon marks for a rolling update.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Nodes {
    ControlPlane,
    #[serde(alias = "worker")]
    Workers,
    All,
}

/// An entry's `prune` spec. An unknown key is an error: a misspelt selector would widen what is
/// deleted.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with a list of kinds")]
pub(crate) struct Prune {
    pub kinds: Vec<PruneKind>,
}

/// Selects the objects of one kind that may be pruned.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct PruneKind {
    pub group: String,
    pub kind: String,
    pub namespaces: Vec<String>,
    pub label_selector: String,
    pub field_selector: String,
}

impl PruneKind {
    /// With no selector, an entry would match every object of its kind.
    pub fn is_selective(&self) -> bool {
        !self.label_selector.trim().is_empty() || !self.field_selector.trim().is_empty()
    }
}

/// Reads a number or a boolean as a string, as kops does with `id: 2`.
fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => Ok(text),
        Value::Array(_) | Value::Object(_) => Err(serde::de::Error::custom(
            "expected a string, not a list or map",
        )),
        other => Ok(other.to_string()),
    }
}

impl ChannelEntry {
    pub(super) fn new(value: &Value, default_name: &str, origin: String) -> Self {
        let mut value = value.clone();
        normalize_keys(&mut value, &KEYS);
        let field = |key: &str, default: &str| match &value[key] {
            Value::Null => default.to_owned(),
            Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        let name = field("name", default_name);
        let id = AddonId::new(&field("namespace", SYSTEM_NAMESPACE), &name);
        let spec = spec(value, &id).map_err(|problem| format!("{origin}: {problem}"));
        Self { id, origin, spec }
    }

    /// Whether this entry wins over an earlier one for the same addon. An invalid entry always
    /// wins, so that the mistake is reported.
    pub(super) fn replaces(&self, earlier: &Self) -> bool {
        match (&earlier.spec, &self.spec) {
            (Err(_), _) => false,
            (Ok(_), Err(_)) => true,
            (Ok(old), Ok(new)) => new.replaces(old),
        }
    }

    /// What the entry says that has no effect.
    pub fn warnings(&self) -> Vec<String> {
        let Ok(spec) = &self.spec else {
            return Vec::new();
        };
        let origin = &self.origin;
        let mut warnings = Vec::new();
        for key in spec.unknown.keys().take(MAX_WARNINGS) {
            warnings.push(format!("{origin}: unknown key {key:.80} is ignored"));
        }
        if spec.may_be_cut {
            warnings.push(format!("{origin}: the file stops within a line, so this entry may be cut short, and nothing is pruned by its spec; end it with a newline"));
        }
        if hash::is_malformed_digest(&spec.manifest_hash) {
            let length = spec.manifest_hash.trim().chars().count();
            warnings.push(format!(
                "{origin}: manifestHash has {length} characters, and is not 64 or 40 hex digits, \
                 so nothing is verified or pruned"
            ));
        }
        warnings
    }

    /// For the last entry of a file that stops within a line. No hash covers the channel itself,
    /// and `app=dns` cut short to `app` selects far more.
    pub(super) fn doubt_its_end(&mut self, file: &str) {
        let Ok(spec) = &mut self.spec else { return };
        let hash = &spec.manifest_hash;
        let may_be_half_a_digest = !hash.is_empty()
            && file.ends_with(hash)
            && !hash::is_digest(hash)
            && hash.chars().all(|c| c.is_ascii_hexdigit());
        spec.may_be_cut = may_be_half_a_digest || !spec.prune.kinds.is_empty();
        spec.prune.kinds.clear();
    }
}

impl Spec {
    /// The record to store once this entry is installed from `channel`.
    pub fn record(&self, channel: &Location) -> Record {
        Record {
            version: self.version.clone(),
            channel: channel.to_string(),
            id: self.id.clone(),
            manifest_hash: self.manifest_hash.clone(),
            system_generation: SYSTEM_GENERATION,
        }
    }

    /// The later entry wins, as in kops. Between entries that differ only in `version`, the higher.
    fn replaces(&self, earlier: &Self) -> bool {
        self.id != earlier.id
            || self.manifest_hash != earlier.manifest_hash
            || range::release(&self.version) > range::release(&earlier.version)
    }
}

fn spec(value: Value, id: &AddonId) -> Result<Spec, String> {
    let Value::Object(mut fields) = value else {
        return Err("an addon must be a map".into());
    };
    if !is_addon_name(&id.name) {
        return Err(format!(
            "name {:?} must be 1 to 63 letters, digits, dots, dashes or underscores",
            id.name
        ));
    }
    if !is_namespace_name(&id.namespace) {
        return Err(format!("{:?} is not a valid namespace", id.namespace));
    }
    fields.retain(|key, value| {
        !matches!(key.as_str(), "name" | "namespace" | "selector")
            && !value.is_null()
            && value != ""
    });
    // One at a time first, since serde's errors do not name the key.
    for (key, value) in &fields {
        Spec::deserialize(json!({key: value})).map_err(|error| format!("{key}: {error}"))?;
    }
    let spec = Spec::deserialize(Value::Object(fields)).map_err(|error| error.to_string())?;
    if spec.manifest.trim().is_empty() {
        return Err("the addon names no manifest".into());
    }
    if let Some(bad) = spec.depends_on.iter().find(|name| !is_addon_name(name)) {
        return Err(format!("dependsOn: {bad:.80} is not an addon's name"));
    }
    let mut namespaces = spec.prune.kinds.iter().flat_map(|kind| &kind.namespaces);
    if let Some(bad) = namespaces.find(|name| !is_namespace_name(name)) {
        return Err(format!("prune: {bad:?} is not a valid namespace"));
    }
    Ok(spec)
}
