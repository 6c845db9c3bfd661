//! Writes inventories and records. Addons share two objects for these, so writes are gathered.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::api::Writer;
use crate::observe::cluster::{NAMESPACES, SYSTEM_CONFIG_MAPS};
use crate::state::{AddonId, LEDGER, RECORD_PREFIX, SYSTEM_NAMESPACE};

/// How long a finished addon waits for the others, to be recorded together with them.
const LINGER: Duration = Duration::from_secs(1);

/// The keys to set, and with no value, to remove.
type Changes = BTreeMap<String, Option<String>>;
type Receipt = oneshot::Receiver<Result<(), String>>;

struct PendingWrite {
    addon: AddonId,
    inventory: Option<Option<String>>,
    record: Option<Option<String>>,
    receipt: oneshot::Sender<Result<(), String>>,
}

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
    pub fn enqueue(
        &self,
        addon: AddonId,
        inventory: Option<Option<String>>,
        record: Option<Option<String>>,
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

    /// Returns once the receipt's entry is written, by this call or by another addon's.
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
        write(
            writer,
            std::iter::from_fn(|| unwritten.try_recv().ok()).collect(),
        )
        .await;
        receipt
            .await
            .unwrap_or_else(|_| Err("interrupted before it was recorded".into()))
    }
}

/// The record goes last: it is what says "installed".
async fn write(writer: &Writer, entries: Vec<PendingWrite>) {
    let inventory =
        |entry: &PendingWrite| Some((entry.addon.inventory_key(), entry.inventory.clone()?));
    let together = write_ledger(writer, entries.iter().filter_map(inventory).collect()).await;

    let mut by_namespace = BTreeMap::<String, Vec<PendingWrite>>::new();
    for entry in entries {
        // One addon's inventory may be what overfills the ledger.
        if together.is_err()
            && let Err(error) = write_ledger(writer, inventory(&entry).into_iter().collect()).await
        {
            entry.receipt.send(Err(error)).ok();
            continue;
        }
        by_namespace
            .entry(entry.addon.namespace.clone())
            .or_default()
            .push(entry);
    }
    for (namespace, entries) in by_namespace {
        let record = |entry: &PendingWrite| {
            Some((
                format!("{RECORD_PREFIX}{}", entry.addon.name),
                entry.record.clone()?,
            ))
        };
        let result = write_records(
            writer,
            &namespace,
            entries.iter().filter_map(record).collect(),
        )
        .await;
        for entry in entries {
            entry.receipt.send(result.clone()).ok();
        }
    }
}

pub(crate) async fn write_ledger(writer: &Writer, changes: Changes) -> Result<(), String> {
    if changes.is_empty() {
        return Ok(());
    }
    let ledger = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": LEDGER}, "data": changes});
    let written = if changes.values().all(Option::is_none) {
        crate::api::optional(
            writer
                .merge(&format!("{SYSTEM_CONFIG_MAPS}/{LEDGER}"), &ledger)
                .await,
        )
        .map(drop)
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
    match writer
        .merge(
            &format!("{NAMESPACES}/{namespace}"),
            &json!({"metadata": {"annotations": changes}}),
        )
        .await
    {
        // The record went with its namespace.
        Err(error) if error.code() == 404 && changes.values().all(Option::is_none) => Ok(()),
        other => other
            .map(drop)
            .map_err(|error| format!("recording the version on namespace {namespace}: {error}")),
    }
}
