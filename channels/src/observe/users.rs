//! Finds the pods that still need an object which is due to be pruned.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::Reader;
use crate::object::{Kind, ObjectId, Resource, text};
use crate::pod;

/// For each object that is in use, one of its pods; or why that is not known.
pub(crate) type Users = BTreeMap<ObjectId, Result<ObjectId, String>>;

/// Any pod counts, since those of a workload that has been deleted can no longer be told apart.
pub(super) async fn find(reader: &Reader, objects: BTreeSet<&ObjectId>) -> Users {
    let mut users = Users::new();
    let namespaces: BTreeSet<_> = objects.iter().map(|id| &id.namespace).collect();
    for namespace in namespaces {
        let note = |found: Value| {
            let user = ObjectId::new(
                Kind::new("", "Pod"),
                namespace,
                text(&found, "/metadata/name"),
            );
            for needed in pod::needs(&found) {
                if objects.contains(&needed) {
                    users.entry(needed).or_insert(Ok(user.clone()));
                }
            }
        };
        if let Err(error) = reader
            .each(&Resource::pods().collection(namespace), "", note)
            .await
        {
            for id in objects.iter().filter(|id| id.namespace == *namespace) {
                users.insert((*id).clone(), Err(error.to_string()));
            }
        }
    }
    users
}
