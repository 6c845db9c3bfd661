//! Everything that a plan is made from. This module only reads.

pub(crate) mod catalog;
pub(crate) mod cluster;
pub(crate) mod held;
pub(crate) mod installed;
pub(crate) mod live;
mod matches;
mod rollouts;
pub(crate) mod targets;
mod users;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use catalog::{Addon, Catalog};
use cluster::Cluster;
use live::{Live, Lookup};
use matches::Matches;
use rollouts::Rollout;
use targets::{Role, Target};
use users::Users;

use crate::api::{Reader, Unserved};
use crate::health;
use crate::object::{ObjectId, Resource, Stage};
use crate::source::Download;
use crate::state::{AddonId, Inventory};

/// The channels and the cluster, as one pass read them.
#[derive(Debug, Default)]
pub(crate) struct Observation {
    pub catalog: Catalog,
    pub cluster: Cluster,
    /// For each of the catalog's addons, in its order.
    pub targets: Vec<Vec<Target>>,
    objects: HashMap<ObjectId, Lookup>,
    /// What the `prune` specs of the changing addons select.
    pub matches: Matches,
    /// For the applied objects that have a status.
    pub rollouts: BTreeMap<ObjectId, Rollout>,
    /// The pods that need an object which no manifest has any more.
    pub users: Users,
}

impl Observation {
    /// Looks up the objects of the addons and of their inventories. Without `for_diffs`, it skips
    /// those that a first install would apply in any case.
    pub async fn read(
        reader: &Reader,
        catalog: Catalog,
        cluster: Cluster,
        default_namespace: &str,
        for_diffs: bool,
    ) -> Self {
        let mut observation = Self::without_objects(catalog, cluster, default_namespace);
        let namespaces = &observation.cluster.namespaces;
        let (wanted, without_namespace): (Vec<_>, Vec<_>) = observation
            .objects_to_look_up(for_diffs)
            .into_iter()
            .partition(|(id, _)| id.namespace.is_empty() || namespaces.contains(&id.namespace));

        let addons = observation.catalog.addons.iter();
        let pruning: Vec<_> = addons
            .filter(|addon| observation.prunes_by_spec(addon))
            .collect();
        let (objects, matches) = tokio::join!(
            live::metadata(reader, wanted),
            matches::find(reader, &observation.cluster.discovery, &pruning)
        );
        observation.objects = objects;
        observation.matches = matches;
        for (id, _) in without_namespace {
            observation.objects.insert(id, Lookup::Absent);
        }
        observation.look_closer(reader, |_| true).await;
        observation.find_users(reader).await;
        observation
    }

    /// Reads again the objects whose content or status has changed, while all else has not.
    pub async fn refresh(&mut self, reader: &Reader, touched: &HashSet<ObjectId>) {
        if touched.is_empty() {
            return;
        }
        let mut wanted = self.objects_to_look_up(true);
        wanted.retain(|id, _| touched.contains(id));
        self.objects
            .extend(live::metadata(reader, wanted.into_iter().collect()).await);
        self.look_closer(reader, |id| touched.contains(id)).await;
    }

    /// Takes a later catalog that offers the same.
    pub fn replace_catalog(&mut self, catalog: Catalog, default_namespace: &str) {
        self.targets = targets::resolve(&catalog, &self.cluster, default_namespace);
        self.catalog = catalog;
    }

    /// Reads more than the metadata of those objects that call for it.
    async fn look_closer(&mut self, reader: &Reader, is_meant: impl Fn(&ObjectId) -> bool) {
        let (mut in_doubt, mut with_status) = (self.in_doubt(), self.with_status());
        in_doubt.retain(|(id, _)| is_meant(id));
        with_status.retain(|(id, _)| is_meant(id));
        let (whole, rollouts) = tokio::join!(
            live::whole(reader, in_doubt),
            rollouts::read(reader, with_status)
        );
        self.objects.extend(whole);
        self.rollouts.extend(rollouts);
    }

    /// The applied objects that were found, and have a status to read.
    fn with_status(&self) -> live::ObjectsToRead {
        let mut found = Vec::new();
        for inventory in self.cluster.ledger.inventories.values() {
            for (id, _) in inventory
                .objects
                .iter()
                .filter(|(_, stamp)| stamp.is_wanted())
            {
                if health::has_status(&id.kind)
                    && matches!(self.objects.get(id), Some(Lookup::Present(_)))
                    && let Ok(resource) = self.cluster.discovery.find(&id.kind, None)
                {
                    found.push((id.clone(), resource));
                }
            }
        }
        found
    }

    /// Looks for the pods that need an object which is in no manifest.
    pub async fn find_users(&mut self, reader: &Reader) {
        let wanted: HashSet<_> = self
            .targets
            .iter()
            .flatten()
            .map(|target| &target.id)
            .collect();
        let mut leftovers = BTreeSet::new();
        for (id, lookup) in &self.objects {
            if matches!(lookup, Lookup::Present(_)) {
                leftovers.insert(id);
            }
        }
        leftovers.extend(self.matches.values().flatten().flat_map(BTreeMap::keys));
        leftovers.retain(|id| id.kind.is_used_by_pods() && !wanted.contains(id));
        self.users = users::find(reader, leftovers).await;
    }

    fn prunes_by_spec(&self, addon: &Addon) -> bool {
        self.is_changing(addon) || self.inventory(&addon.id).is_some_and(|it| it.owes_pruning)
    }

    /// The inventories of the catalog's addons, and of those that they depend on.
    fn inventories_that_matter(&self) -> impl Iterator<Item = &Inventory> {
        let mut names = HashSet::new();
        for addon in &self.catalog.addons {
            names.insert(&addon.id.name);
            names.extend(&addon.spec.depends_on);
        }
        let inventories = self.cluster.ledger.inventories.iter();
        inventories
            .filter(move |(id, _)| names.contains(&id.name))
            .map(|(_, inventory)| inventory)
    }

    /// Without `for_diffs`, it leaves out those that a first install would apply in any case.
    pub fn objects_to_look_up(&self, for_diffs: bool) -> HashMap<ObjectId, Arc<Resource>> {
        let mut wanted: HashMap<_, _> = self.served_targets().collect();
        if !for_diffs {
            for id in self.plain_objects_of_new_addons() {
                wanted.remove(id);
            }
        }
        for inventory in self.inventories_that_matter() {
            for id in inventory.objects.keys() {
                if let Ok(resource) = self.cluster.discovery.find(&id.kind, None) {
                    wanted.entry(id.clone()).or_insert(resource);
                }
            }
        }
        wanted
    }

    /// An observation in which the lookups gave `objects`.
    #[cfg(test)]
    pub fn with_objects(
        catalog: Catalog,
        cluster: Cluster,
        objects: HashMap<ObjectId, Lookup>,
    ) -> Self {
        Self {
            objects,
            ..Self::without_objects(catalog, cluster, "default")
        }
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

    /// Each addon with its targets.
    pub fn addons(&self) -> impl Iterator<Item = (&Addon, &[Target])> {
        self.catalog
            .addons
            .iter()
            .zip(self.targets.iter().map(Vec::as_slice))
    }

    /// The targets whose kinds the API server serves already.
    fn served_targets(&self) -> impl Iterator<Item = (ObjectId, Arc<Resource>)> {
        let served = self.targets.iter().flatten().filter(|target| target.served);
        served.filter_map(|target| Some((target.id.clone(), target.resource.clone().ok()?)))
    }

    /// The objects that a first install can apply unread. That leaves out the kinds that are slow
    /// to delete, since one that is terminating must be waited for.
    fn plain_objects_of_new_addons(&self) -> impl Iterator<Item = &ObjectId> {
        let is_new = |id| !self.cluster.records.contains_key(id) && self.inventory(id).is_none();
        let targets = self
            .addons()
            .filter(move |(addon, _)| is_new(&addon.id))
            .flat_map(|(_, targets)| targets);
        let is_plain = |target: &&Target| {
            matches!(
                target.stage,
                Stage::Configuration | Stage::Dependent | Stage::Workload
            ) && !target.id.kind.holds_data()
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
            for target in targets {
                if target.role == Role::Managed
                    && target.served
                    && let Lookup::Present(live) = self.lookup(&target.id)
                    && let Ok(resource) = &target.resource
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

    /// What is known of an object. One of a kind that does not exist is absent.
    pub fn lookup(&self, id: &ObjectId) -> Lookup {
        self.objects.get(id).cloned().unwrap_or_else(|| {
            match self.cluster.discovery.find(&id.kind, None) {
                Err(Unserved::NoSuchKind) => Lookup::Absent,
                Err(_) => Lookup::Unknown(format!("API group {} does not answer", id.kind.group)),
                Ok(_) => Lookup::Unknown("it was not looked up".into()),
            }
        })
    }

    /// Like `lookup`, but a kind that discovery lacks is unknown while a CRD may define it. An
    /// object wrongly taken for gone would leave its inventory, and no longer keep that CRD from
    /// being pruned.
    pub fn lookup_to_prune(&self, id: &ObjectId) -> Lookup {
        let discovery = &self.cluster.discovery;
        if discovery.find(&id.kind, None) != Err(Unserved::NoSuchKind) {
            return self.lookup(id);
        }
        for (crd, lookup) in &self.objects {
            if crd.kind.is_crd()
                && matches!(lookup, Lookup::Present(live) if !live.terminating)
                && discovery.may_define(&crd.name, &id.kind)
            {
                return Lookup::Unknown(format!(
                    "{crd} exists, but the API server does not serve it; \
                     if it never will, delete it"
                ));
            }
        }
        self.lookup(id)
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

    /// Whether the manifest differs from the last one that was applied in full.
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
