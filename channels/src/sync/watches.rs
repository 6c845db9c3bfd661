//! Metadata-only watches of all that an observation rests on. While they run, it stays true.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use kube::Client;
use kube::core::{ObjectMeta, WatchEvent};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::api::{ApiError, Reader};
use crate::object::{Kind, ObjectId, Resource};
use crate::observe::Observation;
use crate::observe::live::{self, Collection, PRUNE_ANNOTATION};
use crate::shared::Shared;
use crate::state::ledger::LEDGER;
use crate::state::{RECORD_PREFIX, SYSTEM_NAMESPACE, Stamp, sheet};
use crate::{health, ownership};

/// A watch that breaks asks for a plan after this long, and that plan starts it again.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The watches, each with its task.
pub(super) struct Watches {
    shared: Arc<Shared>,
    running: BTreeMap<Watch, AbortOnDropHandle<()>>,
}

/// What to watch, and what a change means.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Watch {
    collection: Collection,
    interest: Interest,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    /// Addons' objects, and the namespaces of their records.
    Objects(BTreeSet<String>),
    /// One object, any change to which calls for a fresh look.
    Named(String),
    /// The same for the addons' sheets.
    Sheets,
    /// The pods that say why this workload is not healthy.
    Pods { labels: String, workload: ObjectId },
}

impl Watches {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            running: BTreeMap::new(),
        }
    }

    pub fn are_live(&self) -> bool {
        self.running.values().all(|task| !task.is_finished())
    }

    /// Starts the watches that the observation needs, and ends all others.
    pub fn cover(&mut self, client: &Client, observation: &Observation) {
        let wanted = needed_for(observation);
        self.running
            .retain(|watch, task| wanted.contains(watch) && !task.is_finished());
        for watch in wanted {
            self.running.entry(watch.clone()).or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(
                    watch.run(Reader::new(client), self.shared.clone()),
                ))
            });
        }
    }
}

fn needed_for(observation: &Observation) -> BTreeSet<Watch> {
    let mut objects = Vec::from_iter(observation.objects_to_look_up(true));
    let namespaces = Arc::new(Resource::builtin("", "namespaces", false));
    for addon in &observation.catalog.addons {
        objects.push((
            ObjectId::new(Kind::new("", "Namespace"), "", &addon.id.namespace),
            namespaces.clone(),
        ));
    }
    let mut watches = BTreeSet::new();
    for (collection, names) in live::by_collection(objects) {
        watches.insert(Watch {
            collection,
            interest: Interest::Objects(names),
        });
    }
    let mut add = |kind: &str, plural: &str, namespace: &str, interest| {
        let resource = Arc::new(Resource::builtin("", plural, true));
        let collection = Collection {
            kind: Kind::new("", kind),
            resource,
            namespace: namespace.into(),
        };
        watches.insert(Watch {
            collection,
            interest,
        });
    };
    add(
        "ConfigMap",
        "configmaps",
        SYSTEM_NAMESPACE,
        Interest::Named(LEDGER.into()),
    );
    add(
        "ConfigMap",
        "configmaps",
        SYSTEM_NAMESPACE,
        Interest::Sheets,
    );
    for pod in observation.users.values().flatten() {
        add(
            "Pod",
            "pods",
            &pod.namespace,
            Interest::Named(pod.name.clone()),
        );
    }
    for (id, rollout) in &observation.rollouts {
        if let Some(labels) = rollout.pods.clone() {
            add(
                "Pod",
                "pods",
                &id.namespace,
                Interest::Pods {
                    labels,
                    workload: id.clone(),
                },
            );
        }
    }
    watches
}

/// The parts of an object's metadata that a plan depends on.
#[derive(PartialEq)]
struct WatchKey {
    stamp: Stamp,
    terminating: bool,
    /// kops' records, and what the object says about being pruned.
    annotations: Vec<String>,
    finalizers: usize,
}

impl WatchKey {
    fn of(object: &ObjectMeta) -> Self {
        let annotations = object
            .annotations
            .iter()
            .flatten()
            .filter(|(key, _)| key.starts_with(RECORD_PREFIX) || *key == PRUNE_ANNOTATION);
        Self {
            stamp: ownership::stamp(object),
            terminating: object.deletion_timestamp.is_some(),
            annotations: annotations.map(|(_, value)| value.clone()).collect(),
            finalizers: object.finalizers.as_ref().map_or(0, Vec::len),
        }
    }

    /// Whether it differs in no more than the object's version.
    fn is_like(&self, other: &Self) -> bool {
        self.stamp.owns_as(&other.stamp)
            && self.terminating == other.terminating
            && self.annotations == other.annotations
            && self.finalizers == other.finalizers
    }
}

impl Watch {
    async fn run(self, reader: Reader, shared: Arc<Shared>) {
        let Err(error) = self.follow(&reader, &shared).await;
        let plural = &self.collection.resource.plural;
        // Watching is forbidden or unsupported, so a restart would not help.
        if matches!(error.code(), 403 | 405) {
            return tracing::warn!(
                "cannot watch {plural}, so their drift waits for the next sync: {error}"
            );
        }
        tracing::debug!("the watch on {plural} broke: {error}");
        // Sleep in another task: the plan restarts this watch only if its task has ended.
        tokio::spawn(async move {
            sleep(RESTART_DELAY).await;
            shared.invalidate();
        });
    }

    async fn follow(&self, reader: &Reader, shared: &Shared) -> Result<Infallible, ApiError> {
        let path = self
            .collection
            .resource
            .collection(&self.collection.namespace);
        let (parameter, value) = self.selector();
        let selector = (parameter, value.as_str());
        let mut known = HashMap::new();
        let remember = |object: ObjectMeta| {
            known.extend(
                self.name_of(&object)
                    .map(|name| (name, WatchKey::of(&object))),
            )
        };
        let mut version = reader.each_metadata(&path, &[selector], remember).await?;
        // Something may have changed since the plan read these objects.
        self.report_any_change(shared);
        loop {
            let began = Instant::now();
            let mut events = reader.watch_metadata(&path, selector, &version).await?;
            while let Some(event) = events.try_next().await? {
                let (object, is_deleted) = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                        (object.metadata, false)
                    }
                    WatchEvent::Deleted(object) => (object.metadata, true),
                    WatchEvent::Bookmark(bookmark) => {
                        version = bookmark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => return Err(ApiError::Refused(status)),
                };
                self.report(shared, &mut known, &object, is_deleted);
                version = object.resource_version.unwrap_or_default();
            }
            sleep_until(began + RESTART_DELAY).await;
        }
    }

    fn selector(&self) -> (&'static str, String) {
        let by_name = |name: &str| {
            let escaped = name
                .replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace('=', "\\=");
            ("fieldSelector", format!("metadata.name={escaped}"))
        };
        match &self.interest {
            Interest::Objects(names) => match names.first() {
                Some(only) if names.len() == 1 => by_name(only),
                _ => ("fieldSelector", String::new()),
            },
            Interest::Named(name) => by_name(name),
            Interest::Sheets => ("labelSelector", sheet::LABEL.into()),
            Interest::Pods { labels, .. } => ("labelSelector", labels.clone()),
        }
    }

    /// `None` unless it is one of the addons' objects.
    fn name_of(&self, object: &ObjectMeta) -> Option<&str> {
        let Interest::Objects(names) = &self.interest else {
            return None;
        };
        names.get(object.name.as_ref()?).map(String::as_str)
    }

    fn report_any_change(&self, shared: &Shared) {
        match &self.interest {
            Interest::Pods { workload, .. } => shared.touch(workload.clone()),
            _ => shared.invalidate(),
        }
    }

    fn report<'a>(
        &'a self,
        shared: &Shared,
        known: &mut HashMap<&'a str, WatchKey>,
        object: &ObjectMeta,
        is_deleted: bool,
    ) {
        if !matches!(self.interest, Interest::Objects(_)) {
            return self.report_any_change(shared);
        }
        let Some(name) = self.name_of(object) else {
            return;
        };
        let Collection {
            kind, namespace, ..
        } = &self.collection;
        let key = WatchKey::of(object);
        match known.remove(name) {
            Some(old) if !is_deleted && old.is_like(&key) => {
                if old != key || health::has_status(kind) {
                    shared.touch(ObjectId::new(kind.clone(), namespace, name));
                }
            }
            _ => shared.invalidate(),
        }
        if !is_deleted {
            known.insert(name, key);
        }
    }
}
