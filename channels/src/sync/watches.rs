//! Metadata-only watches that ask for a new plan when something of ours changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::core::ObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use tokio_util::task::AbortOnDropHandle;

use crate::object::{Kind, ObjectId, Resource};
use crate::observe::Observation;
use crate::observe::live::{self, Collection};
use crate::ownership;
use crate::shared::Shared;
use crate::state::{LEDGER, RECORD_PREFIX, SYSTEM_NAMESPACE, Stamp};

/// A watch that breaks asks for a plan after this long, and that plan starts it again.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// One watch for each collection that holds objects of ours.
pub(super) struct Watches {
    shared: Arc<Shared>,
    /// The names that each watch looks for, and its task.
    running: BTreeMap<Collection, (BTreeSet<String>, AbortOnDropHandle<()>)>,
}

impl Watches {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            running: BTreeMap::new(),
        }
    }

    pub fn stop(&mut self) {
        self.running.clear();
    }

    /// Watches the addons' objects, their records and the ledger, and nothing else.
    pub fn cover(&mut self, client: &Client, observation: &Observation) {
        let mut objects: live::ObjectsToRead = observation.served_targets().collect();
        let ledger = ObjectId::new(Kind::new("", "ConfigMap"), SYSTEM_NAMESPACE, LEDGER);
        objects.push((ledger, Arc::new(Resource::builtin("", "configmaps", true))));
        for addon in &observation.catalog.addons {
            let record_namespace =
                ObjectId::new(Kind::new("", "Namespace"), "", &addon.id.namespace);
            objects.push((
                record_namespace,
                Arc::new(Resource::builtin("", "namespaces", false)),
            ));
        }

        let wanted = live::by_collection(objects);
        self.running.retain(|collection, (names, task)| {
            wanted.get(collection) == Some(names) && !task.is_finished()
        });
        for (collection, names) in wanted {
            self.running.entry(collection.clone()).or_insert_with(|| {
                let task = tokio::spawn(watch(
                    client.clone(),
                    collection,
                    names.clone(),
                    self.shared.clone(),
                ));
                (names, AbortOnDropHandle::new(task))
            });
        }
    }
}

/// The parts of an object that a plan depends on. Status updates, which are most events, leave them
/// unchanged.
#[derive(PartialEq)]
struct WatchKey {
    stamp: Stamp,
    terminating: bool,
    records: Vec<String>,
    ledger_version: Option<String>,
}

impl WatchKey {
    fn of(object: &ObjectMeta) -> Self {
        let records = object
            .annotations
            .iter()
            .flatten()
            .filter(|(key, _)| key.starts_with(RECORD_PREFIX));
        let ledger_version = if object.name.as_deref() == Some(LEDGER) {
            object.resource_version.clone()
        } else {
            None
        };
        Self {
            stamp: ownership::stamp(object),
            terminating: object.deletion_timestamp.is_some(),
            records: records.map(|(_, record)| record.clone()).collect(),
            ledger_version,
        }
    }
}

async fn watch(
    client: Client,
    collection: Collection,
    names: BTreeSet<String>,
    shared: Arc<Shared>,
) {
    let mut config = watcher::Config::default();
    if names.len() == 1
        && let Some(only) = names.first()
    {
        config = config.fields(&format!(
            "metadata.name={}",
            only.replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace('=', "\\=")
        ));
    }
    let mut events = pin!(watcher::watcher(api(client, &collection), config));
    let mut known = HashMap::new();
    let mut listed = false;
    let error = loop {
        let (object, deleted) = match events.next().await {
            Some(Ok(Event::InitApply(object) | Event::Apply(object))) => (object.metadata, false),
            Some(Ok(Event::Delete(object))) => (object.metadata, true),
            Some(Ok(Event::Init)) => continue,
            Some(Ok(Event::InitDone)) => {
                // Something may have changed since the plan read these objects.
                listed = true;
                shared.trigger.notify_one();
                continue;
            }
            Some(Err(error)) => break error,
            None => return,
        };
        if let Some(name) = object.name.as_ref().and_then(|name| names.get(name)) {
            let watch_key = (!deleted).then(|| WatchKey::of(&object));
            if listed && known.get(name) != Some(&watch_key) {
                shared.trigger.notify_one();
            }
            known.insert(name, watch_key);
        }
    };

    if is_lasting(&error) {
        return tracing::warn!(
            "cannot watch {}, so their drift waits for the next sync: {error}",
            collection.resource.plural
        );
    }
    tracing::debug!("the watch on {} broke: {error}", collection.resource.plural);
    // Sleep in another task: the plan restarts this watch only if its task has ended.
    tokio::spawn(async move {
        tokio::time::sleep(RESTART_DELAY).await;
        shared.trigger.notify_one();
    });
}

/// Whether watching is forbidden or unsupported, so that a restart would not help.
fn is_lasting(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => matches!(status.code, 403 | 405),
        _ => false,
    }
}

fn api(client: Client, collection: &Collection) -> Api<PartialObjectMeta<DynamicObject>> {
    let Collection {
        kind,
        resource,
        namespace,
    } = collection;
    let gvk = kube::core::GroupVersionKind::gvk(&resource.group, &resource.version, &kind.name);
    let resource = ApiResource::from_gvk_with_plural(&gvk, &resource.plural);
    if namespace.is_empty() {
        Api::all_with(client, &resource)
    } else {
        Api::namespaced_with(client, namespace, &resource)
    }
}
