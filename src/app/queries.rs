//! How a running agent answers the peer protocol's read-only queries.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, future::try_join_all};
use tokio::sync::Mutex;

use super::{loops, wiring::Wiring};
use crate::{
    etcd::{ClusterMembers, MemberList, Query, QueryHandler, Roster},
    model::ClusterKey,
    reconcile::Subject,
    status::{Monitor, Profile, shared_settings},
};

struct Responder {
    wiring: Wiring,
    monitor: Monitor,
    /// A list of members has each etcd hash its database, so only one is made at a time.
    turn: Arc<Mutex<()>>,
}

pub fn handler(wiring: Wiring, monitor: Monitor) -> QueryHandler {
    let responder = Arc::new(Responder {
        wiring,
        monitor,
        turn: Arc::default(),
    });
    Arc::new(move |query| responder.clone().answer(query).boxed())
}

impl Responder {
    async fn answer(self: Arc<Self>, query: Query) -> Result<String> {
        match query {
            Query::Status => {
                let profile = Profile {
                    status: self.monitor.status().await,
                    settings: shared_settings(&self.wiring.settings),
                };
                Ok(serde_json::to_string(&profile)?)
            }
            Query::Masters => {
                let roster = Roster::last_seen(&self.wiring.etcd);
                ensure!(!roster.is_empty(), "its agent has yet to find the masters");
                Ok(serde_json::to_string(&roster.ask::<Profile>().await)?)
            }
            Query::Members(key) => {
                let turn = self.turn.clone().lock_owned().await;
                // etcd goes on hashing when a reader hangs up, so the turn must outlast the reader.
                let listing = tokio::spawn(async move {
                    let _turn = turn;
                    self.members(key).await
                });
                Ok(serde_json::to_string(&listing.await??)?)
            }
        }
    }

    async fn members(&self, key: Option<ClusterKey>) -> Result<MemberList> {
        let mut keys = Vec::from_iter(self.wiring.keys());
        keys.sort_by_key(ClusterKey::rank);
        let mut doubt = None;
        match key {
            Some(key) => {
                ensure!(
                    keys.contains(&key),
                    "it has no member of etcd cluster {key}"
                );
                keys = vec![key];
            }
            None => doubt = self.cluster_left_out(&keys),
        }
        ensure!(!keys.is_empty(), "it has no etcd member");
        let clusters = try_join_all(keys.into_iter().map(|key| self.cluster(key))).await?;
        Ok(MemberList { clusters, doubt })
    }

    async fn cluster(&self, key: ClusterKey) -> Result<ClusterMembers> {
        let inspection = loops::observer(&self.wiring, key.clone()).inspect().await;
        let inspection = inspection.with_context(|| Subject::Etcd(key.clone()))?;
        let members = inspection.members().await;
        Ok(ClusterMembers { key, members })
    }

    /// A cluster whose volume is out of use keeps its row in the status.
    fn cluster_left_out(&self, keys: &[ClusterKey]) -> Option<String> {
        let findings = self.monitor.registry.findings();
        let finding = findings.iter().find(|finding| {
            matches!(&finding.subject, Subject::Etcd(key) if !keys.contains(key))
                && !finding.is_settled()
        })?;
        Some(finding.line())
    }
}
