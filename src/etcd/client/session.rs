//! One connection for many requests: a member's progress, its keys and its leases.

use std::time::Duration;

use anyhow::Result;
use etcd_client::{
    Client, DeleteOptions, GetOptions, KvClient, LeaseGrantOptions, PutOptions, Txn, TxnOp,
};
use jiff::Timestamp;

use super::{
    Endpoint, Refusal,
    errors::{is_too_large, simplify},
    read::{ANSWER_TIMEOUT, STALL_TIMEOUT, linearizable_revision, status, within},
};
use crate::etcd::{
    backup::archive::stream::{Change, Point},
    state::Id,
};

/// Of a page of keys.
const MAX_PAGE_BYTES: usize = 32 << 20;

/// A connection to one etcd.
#[derive(Clone)]
pub struct Session(Client);

/// How far a cluster has come, as a member that has a quorum says.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub cluster_id: Id,
    pub point: Point,
    pub is_leader: bool,
}

/// One key, as a restore brings it back.
#[derive(PartialEq)]
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub lease: i64,
}

impl Endpoint {
    pub async fn session(&self) -> Result<Session> {
        within(ANSWER_TIMEOUT, self.connect()).await.map(Session)
    }
}

impl Session {
    fn keys(&self) -> KvClient {
        self.0.kv_client().max_decoding_message_size(MAX_PAGE_BYTES)
    }

    pub async fn progress(&self) -> Result<Progress> {
        let mut client = self.0.clone();
        let ask = async {
            let status = status(&mut client).await?;
            let revision = linearizable_revision(&mut client).await?;
            Ok(Progress {
                cluster_id: status.cluster_id,
                point: Point::new(revision, Timestamp::now()),
                is_leader: status.leader == status.member_id,
            })
        };
        within(2 * ANSWER_TIMEOUT, ask).await
    }

    /// Up to `limit` keys from `start` on, and before `end` if there is one. Revision 0 is the
    /// newest. `None` if that many do not fit in one answer.
    pub async fn page(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
        revision: i64,
    ) -> Result<Option<Vec<Entry>>> {
        let options = GetOptions::new()
            .with_range(end.unwrap_or(&[0]))
            .with_limit(limit as i64)
            .with_revision(revision);
        let read = async {
            let mut answer = match self.keys().get(start, Some(options)).await {
                Err(error) if is_too_large(&error) => return Ok(None),
                answer => answer.map_err(simplify)?,
            };
            let mut entries = Vec::new();
            for pair in answer.take_kvs() {
                let lease = pair.lease();
                let (key, value) = pair.into_key_value();
                entries.push(Entry { key, value, lease });
            }
            Ok(Some(entries))
        };
        within(STALL_TIMEOUT, read).await
    }

    /// Makes the changes, each to a key of its own, in one transaction.
    pub async fn apply(&self, changes: Vec<Change>) -> Result<()> {
        let operation = |change: Change| match change.value {
            Some(value) => TxnOp::put(
                change.key,
                value,
                Some(PutOptions::new().with_lease(change.lease)),
            ),
            None => TxnOp::delete(change.key, None),
        };
        let transaction = Txn::new().and_then(Vec::from_iter(changes.into_iter().map(operation)));
        let write = async { self.keys().txn(transaction).await.map_err(simplify) };
        within(STALL_TIMEOUT, write).await.map(drop)
    }

    pub async fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let options = DeleteOptions::new().with_prefix();
        let delete = async {
            self.keys()
                .delete(prefix, Some(options))
                .await
                .map_err(simplify)
        };
        within(STALL_TIMEOUT, delete).await.map(drop)
    }

    /// Drops all history, so that its pages are used again. etcd finishes that in the background.
    pub async fn compact(&self) -> Result<()> {
        let revision = self.progress().await?.point.revision;
        let compact = async { self.keys().compact(revision, None).await.map_err(simplify) };
        Refusal::Compacted.ignore_in(within(STALL_TIMEOUT, compact).await.map(drop))
    }

    /// A lease that exists stays as it is.
    pub async fn grant(&self, lease: i64, ttl: i64) -> Result<()> {
        let options = LeaseGrantOptions::new().with_id(lease);
        let grant = async {
            self.0
                .lease_client()
                .grant(ttl, Some(options))
                .await
                .map_err(simplify)
        };
        Refusal::LeaseExists.ignore_in(within(STALL_TIMEOUT, grant).await.map(drop))
    }

    pub async fn leases(&self) -> Result<Vec<i64>> {
        let list = async { self.0.lease_client().leases().await.map_err(simplify) };
        let listed = within(STALL_TIMEOUT, list).await?;
        Ok(listed.leases().iter().map(|lease| lease.id()).collect())
    }

    /// Gives how long the lease now lasts.
    pub async fn renew(&self, lease: i64) -> Result<Duration> {
        let mut leases = self.0.lease_client();
        let renew = async {
            leases.keep_alive(lease).await.map_err(simplify)?;
            leases.time_to_live(lease, None).await.map_err(simplify)
        };
        let ttl = within(STALL_TIMEOUT, renew).await?.granted_ttl();
        Ok(Duration::from_secs(ttl.unsigned_abs()))
    }
}
