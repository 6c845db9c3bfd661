//! The writing side of an etcd member.

use std::time::Duration;

use anyhow::{Result, ensure};
use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, MemberAddOptions,
};
use tokio::time::{Instant, sleep};

use super::{Endpoint, in_words, status};
use crate::etcd::state::Id;

/// etcd adds a member only after five seconds of connection to all the others.
const SETTLING_TIMEOUT: Duration = Duration::from_secs(7);
const SETTLING_POLL: Duration = Duration::from_millis(200);

/// A change that is already made is no error, since its reply may have been lost.
pub struct Admin(Client);

impl Admin {
    /// Connects, and checks that the member still belongs to the cluster that the change was planned for.
    pub async fn connect(endpoint: &Endpoint, cluster_id: Id) -> Result<Self> {
        let mut client = endpoint.connect().await?;
        let found = status(&mut client).await?.cluster_id;
        ensure!(
            found == cluster_id,
            "{} now belongs to cluster {found}",
            endpoint.name
        );
        Ok(Self(client))
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<()> {
        let options = MemberAddOptions::new().with_is_learner();
        let add = || async {
            self.0
                .cluster_client()
                .member_add([peer_url.to_owned()], Some(options.clone()))
                .await
                .map(drop)
        };
        ignore_error(
            once_settled(add, "unhealthy cluster").await,
            "Peer URLs already exists",
        )
    }

    pub async fn promote(&self, id: Id) -> Result<()> {
        let promote = || async { self.0.cluster_client().member_promote(id.0).await.map(drop) };
        // The refusal of a learner that lags starts with the same words, and goes on.
        ignore_error(
            once_settled(promote, "in sync with leader").await,
            "can only promote a learner member",
        )
    }

    /// Removes `id`, provided that it is still the member at `peer_url`.
    pub async fn remove(&self, id: Id, peer_url: &str) -> Result<()> {
        let mut cluster = self.0.cluster_client();
        let listed = cluster.member_list().await.map_err(in_words)?;
        let Some(member) = listed.members().iter().find(|member| member.id() == id.0) else {
            return Ok(());
        };
        ensure!(
            member.peer_urls().iter().any(|url| url == peer_url),
            "member {id} is no longer at {peer_url}"
        );
        ignore_error(
            cluster
                .member_remove(id.0)
                .await
                .map(drop)
                .map_err(in_words),
            "member not found",
        )
    }

    /// Removes a member that serves. etcd refuses that for five seconds after another member has connected.
    pub async fn remove_serving(&self, id: Id) -> Result<()> {
        let remove = || async { self.0.cluster_client().member_remove(id.0).await.map(drop) };
        ignore_error(
            once_settled(remove, "unhealthy cluster").await,
            "member not found",
        )
    }

    pub async fn compact(&self, revision: i64) -> Result<()> {
        let compacted = self
            .0
            .kv_client()
            .compact(revision, Some(CompactionOptions::new().with_physical()))
            .await;
        ignore_error(compacted.map(drop).map_err(in_words), "has been compacted")
    }

    pub async fn defragment(&self) -> Result<()> {
        self.0
            .maintenance_client()
            .defragment()
            .await
            .map(drop)
            .map_err(in_words)
    }

    /// One alarm at a time, by member and kind: disarming all would take CORRUPT with it.
    pub async fn disarm_no_space(&self) -> Result<()> {
        let mut maintenance = self.0.maintenance_client();
        let raised = maintenance
            .alarm(AlarmAction::Get, AlarmType::None, None)
            .await
            .map_err(in_words)?;
        for alarm in raised
            .alarms()
            .iter()
            .filter(|alarm| alarm.alarm() == AlarmType::Nospace)
        {
            self.disarm(AlarmType::Nospace, Id(alarm.member_id()))
                .await?;
        }
        Ok(())
    }

    pub async fn disarm_corrupt(&self, member: Id) -> Result<()> {
        self.disarm(AlarmType::Corrupt, member).await
    }

    async fn disarm(&self, kind: AlarmType, member: Id) -> Result<()> {
        let mut options = AlarmOptions::new();
        options.with_member(member.0);
        let disarmed = self
            .0
            .maintenance_client()
            .alarm(AlarmAction::Deactivate, kind, Some(options))
            .await;
        disarmed.map(drop).map_err(in_words)
    }

    pub async fn move_leader(&self, to: Id) -> Result<()> {
        ignore_error(
            self.0
                .maintenance_client()
                .move_leader(to.0)
                .await
                .map(drop)
                .map_err(in_words),
            "not leader",
        )
    }
}

/// Repeats a request that etcd refuses, with these words, only because it comes early.
async fn once_settled<F: Future<Output = Result<(), etcd_client::Error>>>(
    request: impl Fn() -> F,
    early: &str,
) -> Result<()> {
    let deadline = Instant::now() + SETTLING_TIMEOUT;
    loop {
        match request().await.map_err(in_words) {
            Err(error) if error.to_string().contains(early) && Instant::now() < deadline => {
                sleep(SETTLING_POLL).await
            }
            result => return result,
        }
    }
}

fn ignore_error(result: Result<()>, ending: &str) -> Result<()> {
    result.or_else(|error| {
        if error.to_string().ends_with(ending) {
            Ok(())
        } else {
            Err(error)
        }
    })
}
