//! Gives each object of a manifest its place in the cluster: its resource and its namespace.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::json;

use super::catalog::{Addon, Catalog};
use super::cluster::Cluster;
use crate::api::{Discovery, Unserved};
use crate::format::manifest;
use crate::object::{Kind, Object, ObjectId, Resource, Stage};
use crate::source::Download;
use crate::state::{AddonId, SYSTEM_NAMESPACE};

/// An object of a manifest, with its place in the cluster.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// With the namespace that the object really goes to.
    pub id: ObjectId,
    pub object: Arc<Object>,
    pub resource: Result<Arc<Resource>, Unserved>,
    /// False while the resource is known only from a CRD that is still to be applied.
    pub served: bool,
    pub stage: Stage,
    pub role: Role,
}

/// How an addon treats one of its objects.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Applied, repaired and pruned.
    Managed,
    /// Made for `needsPKI`: created if missing, and otherwise never touched.
    Pki,
    /// In a rollback, a CRD, volume or claim: created if missing, and otherwise left as the later release has it.
    Spared,
    /// Left to this other addon, which has it too. Both apply as one field manager, so they would
    /// undo each other for ever.
    SharedWith(String),
}

/// Each addon's targets, in the catalog's order.
pub(super) fn resolve(
    catalog: &Catalog,
    cluster: &Cluster,
    default_namespace: &str,
) -> Vec<Vec<Target>> {
    let mut coming = Discovery::default();
    for object in catalog.addons.iter().flat_map(objects) {
        for (kind, resource) in &object.defines {
            coming.add(kind.clone(), resource.clone());
        }
    }
    let place = |object, role| place(object, role, &cluster.discovery, &coming, default_namespace);

    let mut owners = held_by_unread_addons(catalog, cluster);
    let mut all = Vec::new();
    for addon in &catalog.addons {
        let pki = pki_objects(addon)
            .into_iter()
            .map(|object| place(object, Role::Pki));
        let managed = objects(addon)
            .iter()
            .map(|object| place(object.clone(), role_of(addon, &object.id.kind)));
        // Of two copies in one manifest the later counts, as with kubectl.
        let unique: BTreeMap<_, _> = pki
            .chain(managed)
            .map(|target| (target.id.clone(), target))
            .collect();
        let mut targets: Vec<_> = unique.into_values().collect();
        targets.sort_by_key(|target| (target.stage, target.object.line));
        for target in &mut targets {
            let owner = owners.entry(target.id.clone()).or_insert(&addon.id.name);
            if **owner != addon.id.name {
                target.role = Role::SharedWith(owner.clone());
            }
        }
        all.push(targets);
    }
    all
}

fn role_of(addon: &Addon, kind: &Kind) -> Role {
    if addon.rollback.is_some() && kind.holds_data() && !kind.is_namespace() {
        Role::Spared
    } else {
        Role::Managed
    }
}

/// `coming` has the kinds that the addons' own CRDs define.
fn place(
    object: Arc<Object>,
    role: Role,
    discovery: &Discovery,
    coming: &Discovery,
    default_namespace: &str,
) -> Target {
    let served = discovery.find(&object.id.kind, Some(&object.version));
    let defined = coming.find(&object.id.kind, Some(&object.version));
    let resource = match (&served, &defined) {
        (Err(_), Ok(resource)) => Ok(resource.clone()),
        _ => served.clone(),
    };
    let namespace = match (&resource, object.id.namespace.as_str()) {
        (Ok(resource), _) if !resource.namespaced => "",
        (Ok(_), "") => default_namespace,
        (_, written) => written,
    };
    let id = ObjectId::new(object.id.kind.clone(), namespace, &object.id.name);
    Target {
        stage: Stage::of(&id.kind, defined.is_ok()),
        id,
        object,
        resource,
        served: served.is_ok(),
        role,
    }
}

/// An addon does not lose an object that it shares just because its files cannot be read.
fn held_by_unread_addons<'a>(
    catalog: &Catalog,
    cluster: &'a Cluster,
) -> HashMap<ObjectId, &'a String> {
    let mut owners = HashMap::new();
    for (addon, inventory) in &cluster.ledger.inventories {
        if is_unread(addon, catalog, cluster) {
            owners.extend(inventory.applied().map(|(id, _)| (id.clone(), &addon.name)));
        }
    }
    owners
}

/// Whether the addon's manifest, or the channel that it was installed from, could not be read.
fn is_unread(id: &AddonId, catalog: &Catalog, cluster: &Cluster) -> bool {
    if let Some(addon) = catalog.addons.iter().find(|addon| addon.id.name == id.name) {
        return !addon.is_read();
    }
    let record = cluster.records.get(id);
    catalog.is_partial
        || record.is_some_and(|record| catalog.unread_channel(&record.channel).is_some())
}

fn objects(addon: &Addon) -> &[Arc<Object>] {
    match &addon.manifest {
        Download::Done(manifest) => &manifest.objects,
        _ => &[],
    }
}

/// A CA and a cert-manager issuer, named as kops names them. The executor adds the CA's key.
fn pki_objects(addon: &Addon) -> Vec<Arc<Object>> {
    if !addon.spec.needs_pki || objects(addon).is_empty() {
        return Vec::new();
    }
    let name = &addon.id.name;
    let secret = format!("{name}-ca");
    let both = [
        json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
            "metadata": {"name": secret, "namespace": SYSTEM_NAMESPACE},
        }),
        json!({
            "apiVersion": "cert-manager.io/v1", "kind": "Issuer",
            "spec": {"ca": {"secretName": secret}},
            "metadata": {"name": name, "namespace": SYSTEM_NAMESPACE},
        }),
    ];
    both.into_iter()
        .filter_map(|value| manifest::object(value, 0).ok().map(Arc::new))
        .collect()
}
