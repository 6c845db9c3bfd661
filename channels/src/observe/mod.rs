//! Everything that a plan is made from. This module only reads.

pub(crate) mod catalog;
pub(crate) mod cluster;
pub(crate) mod installed;
pub(crate) mod live;
mod matches;
pub(crate) mod targets;

use std::collections::HashMap;

use catalog::{Addon, Catalog};
use cluster::Cluster;
use live::{Live, Lookup};
use matches::Matches;
use targets::{Role, Target};

use crate::api::{Reader, Unserved};
use crate::object::{ObjectId, Stage};
use crate::source::Download;
use crate::state::{AddonId, Inventory};

#[derive(Debug, Default)]
pub(crate) struct Observation {
    pub catalog: Catalog,
    pub cluster: Cluster,
    /// For each of the catalog's addons, in its order.
    pub targets: Vec<Vec<Target>>,
    objects: HashMap<ObjectId, Lookup>,
    pub matches: Matches,
}

impl Observation {
    /// Without `for_diffs`, it does not look up what a first install would apply in any case.
    pub async fn read(
        reader: &Reader,
        catalog: Catalog,
        cluster: Cluster,
        default_namespace: &str,
        for_diffs: bool,
    ) -> Self {
        let mut observation = Self::without_objects(catalog, cluster, default_namespace);
        let mut wanted: HashMap<_, _> = observation.served_targets().collect();
        for id in observation
            .plain_objects_of_new_addons()
            .filter(|_| !for_diffs)
        {
            wanted.remove(id);
        }
        for addon in observation
            .catalog
            .addons
            .iter()
            .filter(|addon| matches!(addon.manifest, Download::Done(_)))
        {
            for id in observation
                .inventory(&addon.id)
                .into_iter()
                .flat_map(|inventory| inventory.objects.keys())
            {
                if let Ok(resource) = observation.cluster.discovery.find(&id.kind, None) {
                    wanted.entry(id.clone()).or_insert(resource);
                }
            }
        }
        let (wanted, homeless): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|(id, _)| {
            id.namespace.is_empty() || observation.cluster.namespaces.contains(&id.namespace)
        });

        let changing: Vec<_> = observation
            .catalog
            .addons
            .iter()
            .filter(|addon| observation.is_changing(addon))
            .collect();
        let (objects, matches) = tokio::join!(
            live::metadata(reader, wanted),
            matches::find(reader, &observation.cluster.discovery, &changing)
        );
        (observation.objects, observation.matches) = (objects, matches);
        observation
            .objects
            .extend(homeless.into_iter().map(|(id, _)| (id, Lookup::Absent)));

        let in_doubt = observation.in_doubt();
        observation
            .objects
            .extend(live::whole(reader, in_doubt).await);
        observation
    }

    fn without_objects(catalog: Catalog, cluster: Cluster, default_namespace: &str) -> Self {
        let targets = targets::resolve(&catalog, &cluster, default_namespace);
        Self {
            catalog,
            cluster,
            targets,
            ..Self::default()
        }
    }

    pub fn addons(&self) -> impl Iterator<Item = (&Addon, &[Target])> {
        self.catalog
            .addons
            .iter()
            .zip(self.targets.iter().map(Vec::as_slice))
    }

    pub fn served_targets(
        &self,
    ) -> impl Iterator<Item = (ObjectId, std::sync::Arc<crate::object::Resource>)> {
        let served = self.targets.iter().flatten().filter(|target| target.served);
        served.filter_map(|target| Some((target.id.clone(), target.resource.clone().ok()?)))
    }

    /// Leaves out the kinds whose deletion takes long enough to be waited for.
    fn plain_objects_of_new_addons(&self) -> impl Iterator<Item = &ObjectId> {
        let is_new = |id| !self.cluster.records.contains_key(id) && self.inventory(id).is_none();
        let targets = self
            .addons()
            .filter(move |(addon, _)| is_new(&addon.id))
            .flat_map(|(_, targets)| targets);
        let is_plain = |target: &&Target| {
            matches!(target.stage, Stage::Configuration | Stage::Workload)
                && !target.id.kind.holds_data()
        };
        targets
            .filter(|target| target.role == Role::Managed)
            .filter(is_plain)
            .map(|target| &target.id)
    }

    /// The live objects whose metadata does not prove them right.
    fn in_doubt(&self) -> live::ObjectsToRead {
        let mut doubtful = Vec::new();
        for (addon, targets) in self.addons() {
            for target in targets
                .iter()
                .filter(|target| target.role == Role::Managed && target.served)
            {
                if let (Lookup::Present(live), Ok(resource)) =
                    (self.lookup(&target.id), &target.resource)
                    && !self.is_untouched(addon, &target.id, &live)
                {
                    doubtful.push((target.id.clone(), resource.clone()));
                }
            }
        }
        doubtful
    }

    pub fn inventory(&self, addon: &AddonId) -> Option<&Inventory> {
        self.cluster.ledger.inventories.get(addon)
    }

    pub fn lookup(&self, id: &ObjectId) -> Lookup {
        self.objects.get(id).cloned().unwrap_or_else(|| {
            match self.cluster.discovery.find(&id.kind, None) {
                Err(Unserved::NoSuchKind) => Lookup::Absent,
                Err(_) => Lookup::Unknown(format!("API group {} does not answer", id.kind.group)),
                Ok(_) => Lookup::Unknown("it was not looked up".into()),
            }
        })
    }

    /// An object that is forgotten cannot protect its CRD, so a gap in discovery is not enough to show it gone.
    pub fn lookup_to_prune(&self, id: &ObjectId) -> Lookup {
        let hides_it = |(crd, lookup): &(&ObjectId, &Lookup)| {
            crd.kind.is_crd()
                && matches!(lookup, Lookup::Present(live) if !live.terminating)
                && self.cluster.discovery.may_define(&crd.name, &id.kind)
        };
        let is_unserved = self.cluster.discovery.find(&id.kind, None) == Err(Unserved::NoSuchKind);
        match is_unserved
            .then(|| self.objects.iter().find(hides_it))
            .flatten()
        {
            Some((crd, _)) => Lookup::Unknown(format!(
                "{crd} exists, but the API server does not serve it; if it never will, delete it"
            )),
            None => self.lookup(id),
        }
    }

    /// Whether the channel offers something other than what was last applied in full.
    pub fn is_changing(&self, addon: &Addon) -> bool {
        let recorded = self
            .cluster
            .records
            .get(&addon.id)
            .is_some_and(|record| record.satisfies(&addon.record));
        !recorded || self.has_other_content(addon)
    }

    pub fn has_other_content(&self, addon: &Addon) -> bool {
        match (self.inventory(&addon.id), &addon.manifest) {
            (Some(inventory), Download::Done(manifest)) => {
                !inventory.content_hash.is_empty()
                    && inventory.content_hash != manifest.content_hash
            }
            _ => false,
        }
    }

    /// Whether this very manifest was applied to the object, and none of its fields edited since.
    pub fn is_untouched(&self, addon: &Addon, id: &ObjectId, live: &Live) -> bool {
        let complete = self
            .inventory(&addon.id)
            .filter(|inventory| !inventory.content_hash.is_empty());
        !self.is_changing(addon)
            && complete.and_then(|inventory| inventory.objects.get(id)) == Some(&live.stamp)
    }
}
