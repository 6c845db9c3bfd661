//! Which objects the operator asks for, in kubectl's words.

use std::{fmt, str::FromStr};

use anyhow::{Result, bail};
use serde_json::Value;

use super::kinds::Kind;
use crate::model::{DnsName, join};

/// What a namespace's other objects need comes first, so that one `kubectl apply` is enough.
const FIRST: [&str; 5] = [
    "namespaces",
    "serviceaccounts",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
];
const MAX_NAME_BYTES: usize = 253;

/// `TYPE` or `TYPE/NAME`.
#[derive(Clone)]
pub struct Selector {
    kind: String,
    name: Option<String>,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (kind, name) = match text.split_once('/') {
            Some((kind, name)) => (kind, Some(name)),
            None => (text, None),
        };
        let is_name = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && !name.contains(['/', '%'])
                && !matches!(name, "." | "..")
        };
        if !is_name(kind)
            || kind.contains(',')
            || !name.is_none_or(is_name)
            || (kind == "all" && name.is_some())
        {
            return Err("write one TYPE or TYPE/NAME, such as deployment/web, or all".to_owned());
        }
        Ok(Self {
            kind: kind.to_ascii_lowercase(),
            name: name.map(str::to_owned),
        })
    }
}

/// A selector, and where it applies.
pub struct Query {
    pub selector: Selector,
    /// `None` is every namespace for a kind, and `default` for a name.
    pub namespace: Option<DnsName>,
}

impl Query {
    pub fn is_whole_namespace(&self) -> bool {
        self.selector.kind == "all"
    }

    /// The kinds to read, of those that the cluster had.
    pub(super) fn kinds(&self, all: &[Kind]) -> Result<Vec<Kind>> {
        if self.is_whole_namespace() {
            let mut kinds = all.to_vec();
            kinds.retain(|kind| {
                kind.is_namespace() || (kind.is_namespaced && kind.plural != "events")
            });
            let place = |kind: &Kind| {
                FIRST
                    .iter()
                    .position(|it| kind.group.is_empty() && *it == kind.plural)
            };
            kinds.sort_by_key(|kind| place(kind).unwrap_or(FIRST.len()));
            return Ok(kinds);
        }
        let wanted = &self.selector.kind;
        let found = Vec::from_iter(all.iter().filter(|kind| kind.is_called(wanted)));
        match found[..] {
            [] => bail!(
                "the cluster had no type called {wanted} at that point; if its definition was deleted, name an earlier time"
            ),
            [one] => Ok(vec![one.clone()]),
            [first, ..] if first.group.is_empty() => Ok(vec![first.clone()]),
            _ => bail!("{wanted} may be {}; name one", join(found, " or ")),
        }
    }

    /// The one object that must exist: the one that is named, or the namespace.
    pub(super) fn subject<'a>(&'a self, kinds: &'a [Kind]) -> Option<(&'a Kind, &'a str)> {
        let kind = kinds.first()?;
        Some((kind, self.name_for(kind)?))
    }

    pub(super) fn name_for(&self, kind: &Kind) -> Option<&str> {
        if self.is_whole_namespace() && kind.is_namespace() {
            return self.namespace.as_ref().map(DnsName::as_str);
        }
        self.selector.name.as_deref()
    }

    pub(super) fn namespace_for(&self, kind: &Kind) -> Option<&str> {
        let default = self.selector.name.as_ref().map(|_| "default");
        let namespace = self.namespace.as_ref().map(DnsName::as_str).or(default);
        namespace.filter(|_| kind.is_namespaced)
    }

    /// In a whole namespace, what another object's controller makes is left to that controller.
    pub(super) fn wants(&self, kind: &Kind, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        // A claim holds data, which its owner would not bring back.
        let is_made = owners.any(|owner| owner["controller"] == true)
            && kind.plural != "persistentvolumeclaims";
        let is_managed = metadata["labels"]["endpoints.kubernetes.io/managed-by"].is_string()
            || (kind.plural == "configmaps" && metadata["name"] == "kube-root-ca.crt")
            || (kind.plural == "serviceaccounts"
                && metadata["name"] == "default"
                && is_bare(object));
        !self.is_whole_namespace() || !(is_made || is_managed)
    }

    /// Whether this key of etcd's may be that of an object which is asked for.
    pub(super) fn may_match(&self, key: &[u8]) -> bool {
        let has_part = |wanted: &str| {
            key.split(|byte| *byte == b'/')
                .any(|part| part == wanted.as_bytes())
        };
        let part = self
            .selector
            .name
            .as_deref()
            .or(self.namespace.as_ref().map(DnsName::as_str));
        part.is_none_or(has_part)
    }
}

/// Whether a service account has nothing but its name.
fn is_bare(account: &Value) -> bool {
    let settings = [
        "/metadata/annotations",
        "/metadata/labels",
        "/automountServiceAccountToken",
        "/imagePullSecrets",
        "/secrets",
    ];
    settings
        .iter()
        .all(|pointer| account.pointer(pointer).is_none())
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.selector.name, &self.namespace) {
            (None, Some(namespace)) if self.is_whole_namespace() => {
                return write!(f, "namespace {namespace}");
            }
            (Some(name), _) => write!(f, "{}/{name}", self.selector.kind)?,
            (None, _) => f.write_str(&self.selector.kind)?,
        }
        match &self.namespace {
            Some(namespace) => write!(f, " in namespace {namespace}"),
            None => Ok(()),
        }
    }
}
