//! Writes the ledger and the records. Addons share these two objects, so writes are gathered.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::api::{Writer, optional};
use crate::observe::cluster::{NAMESPACES, SYSTEM_CONFIG_MAPS};
use crate::plan::Edit;
use crate::state::ledger::LEDGER;
use crate::state::{AddonId, RECORD_PREFIX, SYSTEM_NAMESPACE};

/// How long a finished addon waits for the others, to be recorded together with them.
const LINGER: Duration = Duration::from_secs(1);

/// The keys to set, and with no value, to remove.
type Changes = BTreeMap<String, Option<String>>;
/// Tells an addon how its write ended.
type Receipt = oneshot::Receiver<Result<(), String>>;

/// The changes to one addon's inventory and record, as JSON.
struct PendingWrite {
    addon: AddonId,
    inventory: Edit<String>,
    record: Edit<String>,
    receipt: oneshot::Sender<Result<(), String>>,
}

/// Gathers the addons' inventories and records, to write them in few requests.
pub(super) struct RecordBatcher {
    queue: mpsc::UnboundedSender<PendingWrite>,
    unwritten: Mutex<mpsc::UnboundedReceiver<PendingWrite>>,
}

impl Default for RecordBatcher {
    fn default() -> Self {
        let (queue, unwritten) = mpsc::unbounded_channel();
        Self {
            queue,
            unwritten: Mutex::new(unwritten),
        }
    }
}

impl RecordBatcher {
    /// Queues an addon's changes. Nothing is written until someone calls `flush`.
    pub fn enqueue(
        &self,
        addon: AddonId,
        inventory: Edit<String>,
        record: Edit<String>,
    ) -> Receipt {
        let (receipt, receiver) = oneshot::channel();
        self.queue
            .send(PendingWrite {
                addon,
                inventory,
                record,
                receipt,
            })
            .ok();
        receiver
    }

    /// Returns once the receipt's changes are written, by this call or by another addon's.
    pub async fn flush(
        &self,
        writer: &Writer,
        everyone_queued: impl Future,
        mut receipt: Receipt,
    ) -> Result<(), String> {
        let mut unwritten = self.unwritten.lock().await;
        if let Ok(result) = receipt.try_recv() {
            return result;
        }
        tokio::time::timeout(LINGER, everyone_queued).await.ok();
        let writes = std::iter::from_fn(|| unwritten.try_recv().ok()).collect();
        write(writer, writes).await;
        receipt
            .await
            .unwrap_or_else(|_| Err("interrupted before it was recorded".into()))
    }
}

/// Writes the inventories, then the records: a record is what says "installed".
async fn write(writer: &Writer, writes: Vec<PendingWrite>) {
    let together = write_ledger(writer, inventory_changes(&writes)).await;

    let mut by_namespace = BTreeMap::<String, Vec<PendingWrite>>::new();
    for pending in writes {
        // One addon's inventory may be what overfills the ledger, so try each alone.
        if together.is_err() {
            let alone = inventory_changes(std::slice::from_ref(&pending));
            if let Err(error) = write_ledger(writer, alone).await {
                pending.receipt.send(Err(error)).ok();
                continue;
            }
        }
        let namespace = pending.addon.namespace.clone();
        by_namespace.entry(namespace).or_default().push(pending);
    }
    for (namespace, writes) in by_namespace {
        let result = write_records(writer, &namespace, record_changes(&writes)).await;
        for pending in writes {
            pending.receipt.send(result.clone()).ok();
        }
    }
}

fn inventory_changes(writes: &[PendingWrite]) -> Changes {
    let mut changes = Changes::new();
    for pending in writes {
        add_edit(
            &mut changes,
            pending.addon.inventory_key(),
            &pending.inventory,
        );
    }
    changes
}

fn record_changes(writes: &[PendingWrite]) -> Changes {
    let mut changes = Changes::new();
    for pending in writes {
        let key = format!("{RECORD_PREFIX}{}", pending.addon.name);
        add_edit(&mut changes, key, &pending.record);
    }
    changes
}

fn add_edit(changes: &mut Changes, key: String, edit: &Edit<String>) {
    let value = match edit {
        Edit::Keep => return,
        Edit::Set(value) => Some(value.clone()),
        Edit::Remove => None,
    };
    changes.insert(key, value);
}

/// Sets and removes keys of the ledger, and creates it if there is a key to set.
pub(crate) async fn write_ledger(writer: &Writer, changes: Changes) -> Result<(), String> {
    if changes.is_empty() {
        return Ok(());
    }
    let ledger = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": LEDGER}, "data": changes,
    });
    let written = if changes.values().all(Option::is_none) {
        let path = format!("{SYSTEM_CONFIG_MAPS}/{LEDGER}");
        optional(writer.merge(&path, &ledger).await).map(drop)
    } else {
        writer
            .upsert(SYSTEM_CONFIG_MAPS, LEDGER, &ledger)
            .await
            .map(drop)
    };
    written.map_err(|error| format!("writing ConfigMap {SYSTEM_NAMESPACE}/{LEDGER}: {error}"))
}

async fn write_records(writer: &Writer, namespace: &str, changes: Changes) -> Result<(), String> {
    if changes.is_empty() {
        return Ok(());
    }
    let path = format!("{NAMESPACES}/{namespace}");
    let patch = json!({"metadata": {"annotations": changes}});
    match writer.merge(&path, &patch).await {
        // The record went with its namespace.
        Err(error) if error.code() == 404 && changes.values().all(Option::is_none) => Ok(()),
        other => other
            .map(drop)
            .map_err(|error| format!("recording the version on namespace {namespace}: {error}")),
    }
}
