//! A task that reads etcd's watch into a buffer of bounded size, whatever the store is doing.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::etcd::{
    backup::archive::stream::Transaction,
    client::{Endpoint, Gap},
};

/// This much is stored without waiting for the interval to end.
const PIECE_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 4 << 20;
/// How long etcd has to keep what we do not read. After that the watch is closed.
const FULL_TIMEOUT: Duration = Duration::from_secs(5);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// The transactions that are not yet known to be stored.
#[derive(Default)]
struct Buffer {
    transactions: VecDeque<Transaction>,
    size: usize,
    /// The last that was received.
    revision: i64,
    /// Why no more will come.
    ending: Option<Ending>,
}

/// Why a feed has ended.
#[derive(Clone)]
pub enum Ending {
    Gap(Gap),
    Failure(String),
}

/// The transactions after one revision, in order and with none left out. Dropping it closes the watch.
pub struct Feed {
    buffer: watch::Sender<Buffer>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    /// `stored` is the transaction of `revision` as the store has it, if it does.
    pub fn start(endpoint: Endpoint, revision: i64, stored: Option<Transaction>) -> Self {
        let buffer = watch::Sender::new(Buffer {
            revision,
            ..Buffer::default()
        });
        let shared = buffer.clone();
        let task = tokio::spawn(async move {
            let Err(error) = fill(&shared, &endpoint, revision, stored).await;
            let ending = match error.downcast() {
                Ok(gap) => Ending::Gap(gap),
                Err(error) => Ending::Failure(format!("{error:#}")),
            };
            shared.send_modify(|buffer| buffer.ending = Some(ending));
        });
        Self {
            buffer,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Completes when there is enough for a piece, or the feed has ended.
    pub async fn wait_until_urgent(&self) {
        let is_urgent = |buffer: &Buffer| buffer.size >= PIECE_BYTES || buffer.ending.is_some();
        self.buffer.subscribe().wait_for(is_urgent).await.ok();
    }

    /// Gives the watch a moment to deliver `revision`.
    pub async fn catch_up(&self, revision: i64) {
        // It polls, since the task does not announce each transaction.
        let deadline = Instant::now() + CATCH_UP_TIMEOUT;
        while self.buffer.borrow().revision < revision && Instant::now() < deadline {
            if timeout(Duration::from_millis(10), self.wait_until_urgent())
                .await
                .is_ok()
            {
                return;
            }
        }
    }

    /// Forgets what is stored, by this agent or by another.
    pub fn discard_through(&self, revision: i64) {
        self.buffer.send_modify(|buffer| {
            while let Some(stored) = buffer
                .transactions
                .pop_front_if(|it| it.revision <= revision)
            {
                buffer.size -= stored.size();
            }
        });
    }

    /// The oldest transactions, as many as make a piece. They stay in the buffer.
    pub fn peek(&self) -> Vec<Transaction> {
        let mut batch = Vec::new();
        let mut size = 0;
        for transaction in &self.buffer.borrow().transactions {
            if size >= 2 * PIECE_BYTES {
                break;
            }
            size += transaction.size();
            batch.push(transaction.clone());
        }
        batch
    }

    /// `None` while it runs, and while it still has transactions.
    pub fn ending(&self) -> Option<Ending> {
        let buffer = self.buffer.borrow();
        buffer
            .ending
            .clone()
            .filter(|_| buffer.transactions.is_empty())
    }
}

/// The watch starts one revision early. That shows whether etcd's history is still the stored one.
/// It also keeps clear of the revision of a compaction, of which etcd may have dropped a part.
async fn fill(
    buffer: &watch::Sender<Buffer>,
    endpoint: &Endpoint,
    start: i64,
    stored: Option<Transaction>,
) -> Result<Infallible> {
    let mut watch = endpoint.watch(start).await?;
    let mut room = buffer.subscribe();
    let mut last = start;
    loop {
        let transaction = watch.next().await?;
        if transaction.revision == start {
            let is_same = stored
                .as_ref()
                .is_none_or(|stored| stored.matches(&transaction));
            ensure!(
                is_same,
                Gap("etcd's history differs from the stored one".to_owned())
            );
            continue;
        }
        last += 1;
        ensure!(
            transaction.revision == last,
            Gap(format!("etcd's watch left out revision {last}"))
        );
        let mut is_full = false;
        // Waking the recorder for each write would cost more than all the rest.
        buffer.send_if_modified(|buffer| {
            buffer.size += transaction.size();
            buffer.revision = last;
            buffer.transactions.push_back(transaction);
            is_full = buffer.size >= BUFFER_BYTES;
            buffer.size >= PIECE_BYTES
        });
        if is_full {
            let drained = timeout(
                FULL_TIMEOUT,
                room.wait_for(|buffer| buffer.size < BUFFER_BYTES),
            );
            drained
                .await
                .map(drop)
                .context("the store did not keep up with the changes")?;
        }
    }
}
