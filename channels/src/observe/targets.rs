//! Gives each object of a manifest its place in the cluster: its resource and its namespace.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::json;

use super::catalog::{Addon, Catalog};
use super::cluster::Cluster;
use crate::api::{Discovery, Unserved};
use crate::format::manifest;
use crate::object::{Object, ObjectId, Resource, Stage};
use crate::source::Download;
use crate::state::{AddonId, SYSTEM_NAMESPACE};

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub id: ObjectId,
    pub object: Arc<Object>,
    pub resource: Result<Arc<Resource>, Unserved>,
    /// False while the resource is known only from a CRD that is still to be applied.
    pub served: bool,
    pub stage: Stage,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    Managed,
    /// Made for `needsPKI`: created if missing, and otherwise never touched.
    Pki,
    /// Another addon has it too. Both apply as one manager, so they would undo each other for ever.
    SharedWith(String),
}

/// Each addon's targets, in the catalog's order.
pub(super) fn resolve(
    catalog: &Catalog,
    cluster: &Cluster,
    default_namespace: &str,
) -> Vec<Vec<Target>> {
    let (addons, discovery) = (&catalog.addons, &cluster.discovery);
    let mut coming = Discovery::default();
    for (kind, resource) in addons
        .iter()
        .flat_map(objects)
        .flat_map(|object| &object.defines)
    {
        coming.add(kind.clone(), resource.clone());
    }
    let place = |object: Arc<Object>, role| {
        let find = |among: &Discovery| among.find(&object.id.kind, Some(&object.version));
        let (served, defined) = (find(discovery), find(&coming));
        let resource = served
            .clone()
            .or_else(|unserved| defined.clone().map_err(|_| unserved));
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
    };

    let mut owners = held_by_unread_addons(catalog, cluster);
    let mut all = Vec::new();
    for addon in addons {
        let pki = pki_objects(addon).map(|object| place(object, Role::Pki));
        let managed = objects(addon)
            .iter()
            .map(|object| place(object.clone(), Role::Managed));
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

/// An addon does not lose an object that it shares just because its files cannot be read.
fn held_by_unread_addons<'a>(
    catalog: &Catalog,
    cluster: &'a Cluster,
) -> HashMap<ObjectId, &'a String> {
    let is_unread =
        |id: &AddonId| match catalog.addons.iter().find(|addon| addon.id.name == id.name) {
            Some(addon) => !matches!(addon.manifest, Download::Done(_)),
            None => cluster.records.get(id).is_some_and(|record| {
                let mut unread = catalog
                    .channels
                    .iter()
                    .filter(|channel| channel.copy.is_none());
                unread.any(|channel| channel.location.to_string() == record.channel)
            }),
        };
    let mut owners = HashMap::new();
    for (addon, inventory) in cluster
        .ledger
        .inventories
        .iter()
        .filter(|(id, _)| is_unread(id))
    {
        let applied = inventory
            .objects
            .iter()
            .filter(|(_, stamp)| !stamp.fields.is_empty());
        owners.extend(applied.map(|(id, _)| (id.clone(), &addon.name)));
    }
    owners
}

fn objects(addon: &Addon) -> &[Arc<Object>] {
    match &addon.manifest {
        Download::Done(manifest) => &manifest.objects,
        _ => &[],
    }
}

/// A CA and a cert-manager issuer, named as kops names them. The executor adds the CA's key.
fn pki_objects(addon: &Addon) -> impl Iterator<Item = Arc<Object>> {
    let (name, secret) = (&addon.id.name, format!("{}-ca", addon.id.name));
    let both = [
        json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
            "metadata": {"name": secret, "namespace": SYSTEM_NAMESPACE},
        }),
        json!({
            "apiVersion": "cert-manager.io/v1", "kind": "Issuer", "spec": {"ca": {"secretName": secret}},
            "metadata": {"name": name, "namespace": SYSTEM_NAMESPACE},
        }),
    ];
    let needed = addon.spec.needs_pki && !objects(addon).is_empty();
    both.into_iter()
        .filter(move |_| needed)
        .filter_map(|value| manifest::object(value, 0).ok().map(Arc::new))
}
