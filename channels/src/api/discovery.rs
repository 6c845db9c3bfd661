//! Which kinds the API server serves, and where.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::Deserialize;

use super::{ApiError, JSON, PARALLEL_REQUESTS, Reader};
use crate::object::{Kind, Resource};

/// Servers before 1.26 take the last choice and answer with a plain list of versions.
const AGGREGATED: &str = "\
    application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,\
    application/json";

/// The resources that serve each kind.
#[derive(Debug, Default)]
pub(crate) struct Discovery {
    /// The preferred version comes first.
    kinds: HashMap<Kind, Vec<Arc<Resource>>>,
    /// Groups whose own API server does not answer.
    silent: BTreeSet<String>,
}

/// Why no resource was found for a kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unserved {
    NoSuchKind,
    NoSuchVersion,
    /// The kind may or may not exist.
    GroupSilent,
}

/// The fields of the aggregated and of the older answers, in one shape.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Root {
    items: Option<Vec<Group>>,
    groups: Vec<Group>,
}

/// An API group. The aggregated answer names it in `metadata`, the older one in `name`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    name: String,
    versions: Vec<Version>,
}

/// The metadata of a group.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

/// One version of a group, with its resources.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Option<Vec<Served>>,
}

/// A resource, in the fields of either answer.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    #[serde(alias = "name")]
    resource: String,
    response_kind: Option<ResponseKind>,
    kind: String,
    scope: String,
    namespaced: bool,
}

/// The kind of a resource in the aggregated answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

impl Discovery {
    pub async fn read(reader: &Reader) -> Result<Self, ApiError> {
        let (core, named) = tokio::try_join!(
            reader.get_as::<Root>("/api", AGGREGATED),
            reader.get_as::<Root>("/apis", AGGREGATED)
        )?;
        let mut discovery = Self::default();
        match core.items.zip(named.items) {
            Some((core, named)) => {
                for group in core.into_iter().chain(named) {
                    for version in group.versions {
                        discovery.add_version(&group.metadata.name, version);
                    }
                }
            }
            None => discovery.ask_each(reader, named.groups).await,
        }
        Ok(discovery)
    }

    /// For a server without aggregated discovery: one request for each version of each group.
    async fn ask_each(&mut self, reader: &Reader, groups: Vec<Group>) {
        let mut versions = vec![(String::new(), "v1".to_owned())];
        for group in groups {
            for version in group.versions {
                versions.push((group.name.clone(), version.version));
            }
        }
        let ask = |(group, version): (String, String)| async move {
            let path = if group.is_empty() {
                format!("/api/{version}")
            } else {
                format!("/apis/{group}/{version}")
            };
            let silent = |_| Version {
                freshness: "Stale".into(),
                ..Version::default()
            };
            let answer = reader.get_as(&path, JSON).await.unwrap_or_else(silent);
            (group, Version { version, ..answer })
        };
        let answers: Vec<_> = stream::iter(versions)
            .map(ask)
            .buffered(PARALLEL_REQUESTS)
            .collect()
            .await;
        for (group, version) in answers {
            self.add_version(&group, version);
        }
    }

    fn add_version(&mut self, group: &str, version: Version) {
        if version.freshness == "Stale" {
            self.silent.insert(group.into());
            return;
        }
        for served in version.resources.into_iter().flatten() {
            let is_subresource = served.resource.contains('/');
            if is_subresource {
                continue;
            }
            let kind = served
                .response_kind
                .map_or(served.kind, |response| response.kind);
            let namespaced = served.namespaced || served.scope == "Namespaced";
            let resource = Resource {
                group: group.into(),
                version: version.version.clone(),
                plural: served.resource,
                namespaced,
            };
            self.add(Kind::new(group, &kind), resource);
        }
    }

    /// Adds a version of a kind. The first one added is the preferred one.
    pub fn add(&mut self, kind: Kind, resource: Resource) {
        self.kinds.entry(kind).or_default().push(Arc::new(resource));
    }

    /// Whether the CRD of this name may define `kind`. Discovery can lag, so a CRD that it lacks
    /// may define any kind of the same group that it lacks too.
    pub fn may_define(&self, crd: &str, kind: &Kind) -> bool {
        let Some((plural, group)) = crd.split_once('.') else {
            return false;
        };
        if group != kind.group {
            return false;
        }
        let is_of_crd =
            |resource: &Arc<Resource>| resource.plural == plural && resource.group == group;
        match self.kinds.get(kind) {
            Some(resources) => resources.iter().any(is_of_crd),
            None => !self.kinds.values().flatten().any(is_of_crd),
        }
    }

    /// Where a kind is served now. A built-in one may have moved to another group.
    pub fn successor(&self, kind: &Kind) -> Option<Arc<Resource>> {
        let moved = self
            .kinds
            .keys()
            .filter(|other| kind.is_built_in() && other.is_built_in() && other.name == kind.name)
            .min();
        self.find(kind, None)
            .or_else(|_| self.find(moved.unwrap_or(kind), None))
            .ok()
    }

    /// The resource that serves a kind in this version, or else in the preferred one.
    pub fn find(&self, kind: &Kind, version: Option<&str>) -> Result<Arc<Resource>, Unserved> {
        let versions = self.kinds.get(kind).map_or(&[][..], Vec::as_slice);
        match versions
            .iter()
            .find(|resource| version.is_none_or(|version| resource.version == version))
        {
            Some(resource) => Ok(resource.clone()),
            None if self.silent.contains(&kind.group) => Err(Unserved::GroupSilent),
            None if versions.is_empty() => Err(Unserved::NoSuchKind),
            None => Err(Unserved::NoSuchVersion),
        }
    }
}
