//! Following every change to every key, a whole transaction at a time.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result, bail, ensure};
use etcd_client::{Client, Event, EventType, WatchOptions, WatchStream};
use jiff::Timestamp;

use super::{
    Endpoint,
    errors::{is_too_large, simplify},
    read::{ANSWER_TIMEOUT, within},
};
use crate::etcd::backup::archive::stream::{Change, MAX_TRANSACTION_BYTES, Point, Transaction};

/// Leases whose length is remembered. The API server uses only a few at a time.
const MAX_KNOWN_LEASES: usize = 1000;

/// The changes after some revision cannot be had, for this reason. Only a new snapshot helps.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Gap(pub String);

/// An open watch on all keys.
pub struct Watch {
    client: Client,
    stream: WatchStream,
    start: i64,
    /// Received, and not yet handed out.
    events: VecDeque<Event>,
    received_at: Timestamp,
    /// etcd cuts a large answer into fragments, even within a transaction.
    is_fragment: bool,
    lease_ttls: BTreeMap<i64, i64>,
}

impl Endpoint {
    /// Starts with the transaction of `revision`, if etcd still has it. That one is cut short if it is
    /// too large, since it may be the very one that caused a gap.
    pub async fn watch(&self, revision: i64) -> Result<Watch> {
        let options = WatchOptions::new()
            .with_all_keys()
            .with_start_revision(revision)
            .with_fragment();
        let open = async {
            let client = self.connect().await?;
            let mut watches = client
                .watch_client()
                .max_decoding_message_size(MAX_TRANSACTION_BYTES);
            let stream = watches.watch("", Some(options)).await.map_err(simplify)?;
            Ok(Watch {
                client,
                stream,
                start: revision,
                events: VecDeque::new(),
                received_at: Timestamp::now(),
                is_fragment: false,
                lease_ttls: BTreeMap::new(),
            })
        };
        within(ANSWER_TIMEOUT, open).await
    }
}

impl Watch {
    /// Waits for the next transaction. Fails with [`Gap`] if watching again would not help.
    pub async fn next(&mut self) -> Result<Transaction> {
        let mut transaction = Transaction::default();
        let mut size = 0;
        loop {
            let is_started = !transaction.changes.is_empty();
            let Some(event) = self.events.front() else {
                if is_started && !self.is_fragment {
                    return Ok(transaction);
                }
                self.receive().await?;
                continue;
            };
            let revision = event.kv().context("an event has no key")?.mod_revision();
            if is_started && revision != transaction.revision {
                return Ok(transaction);
            }
            let change = self.take_change().await?;
            size += change.size();
            if size > MAX_TRANSACTION_BYTES {
                ensure!(revision == self.start, too_large());
                continue;
            }
            transaction.revision = revision;
            transaction.time = Point::new(revision, self.received_at).time.as_millisecond();
            transaction.changes.push(change);
        }
    }

    async fn receive(&mut self) -> Result<()> {
        let mut answer = match self.stream.message().await {
            Ok(answer) => answer.context("etcd has ended the watch")?,
            Err(error) if is_too_large(&error) => bail!(too_large()),
            Err(error) => return Err(simplify(error).context("the watch broke off")),
        };
        ensure!(
            answer.compact_revision() == 0,
            Gap("etcd compacted the next changes before they were stored".to_owned())
        );
        ensure!(
            !answer.canceled(),
            "etcd has cancelled the watch: {}",
            answer.cancel_reason()
        );
        self.received_at = Timestamp::now();
        self.is_fragment = answer.0.fragment;
        self.events.extend(answer.0.events.drain(..).map(Event));
        Ok(())
    }

    async fn take_change(&mut self) -> Result<Change> {
        let event = self.events.pop_front().context("there is no event")?;
        let is_put = event.event_type() == EventType::Put;
        let pair = event.0.kv.context("an event has no key")?;
        Ok(Change {
            lease_ttl: self.ttl_of(pair.lease).await?,
            lease: pair.lease,
            key: pair.key.into(),
            value: is_put.then(|| pair.value.into()),
        })
    }

    /// A watch says nothing of leases but their IDs.
    async fn ttl_of(&mut self, lease: i64) -> Result<i64> {
        if lease == 0 {
            return Ok(0);
        }
        if let Some(ttl) = self.lease_ttls.get(&lease) {
            return Ok(*ttl);
        }
        let ask = async {
            self.client
                .lease_time_to_live(lease, None)
                .await
                .map_err(simplify)
        };
        let ttl = within(ANSWER_TIMEOUT, ask).await?.granted_ttl().max(0);
        if self.lease_ttls.len() >= MAX_KNOWN_LEASES {
            self.lease_ttls.clear();
        }
        self.lease_ttls.insert(lease, ttl);
        Ok(ttl)
    }
}

fn too_large() -> Gap {
    Gap(format!(
        "a transaction is larger than the limit of {} MiB",
        MAX_TRANSACTION_BYTES >> 20
    ))
}
