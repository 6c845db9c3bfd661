//! What a member's turn to restart means outside its own cluster.

use std::collections::BTreeSet;

use tokio::sync::watch;

use crate::{
    etcd::state::{DiskState, Restart},
    kubernetes::{LocalApiServer, Readiness},
    model::ClusterKey,
};

/// Shows our turn to the other clusters, and watches the API server across our restart.
pub struct Turn {
    key: ClusterKey,
    restarts: watch::Sender<BTreeSet<ClusterKey>>,
    api_server: LocalApiServer,
    /// `None` if the restart began before this agent did.
    was_ready: Option<bool>,
}

impl Turn {
    pub fn new(
        key: ClusterKey,
        restarts: watch::Sender<BTreeSet<ClusterKey>>,
        api_server: LocalApiServer,
    ) -> Self {
        Self {
            key,
            restarts,
            api_server,
            was_ready: None,
        }
    }

    /// Call it before looking for other claims. Of two that claim at once, one then sees the other.
    pub fn announce(&self, disk: &DiskState) {
        self.set_claimed(restart_of(disk).is_some());
    }

    fn set_claimed(&self, is_claimed: bool) {
        self.restarts.send_if_modified(|keys| {
            if is_claimed {
                keys.insert(self.key.clone())
            } else {
                keys.remove(&self.key)
            }
        });
    }

    /// Why the API server is not back, if our restart has taken it away.
    pub async fn api_server_away(&mut self, disk: &DiskState, is_serving: bool) -> Option<String> {
        match restart_of(disk) {
            Some(Restart::Claimed) => {
                self.was_ready = Some(self.api_server.readiness().await == Readiness::Ready);
                None
            }
            Some(Restart::Applied { .. }) if self.was_ready == Some(false) => None,
            Some(Restart::Applied { .. }) if !is_serving => Some("it has no etcd yet".to_owned()),
            Some(Restart::Applied { .. }) => match self.api_server.readiness().await {
                Readiness::Ready => None,
                Readiness::Absent if self.was_ready.is_none() => None,
                Readiness::Absent => Some("nothing listens on its port".to_owned()),
                Readiness::NotReady(why) => Some(why),
            },
            Some(Restart::GoingBack) | None => None,
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.set_claimed(false);
    }
}

fn restart_of(disk: &DiskState) -> Option<&Restart> {
    disk.active_record()?.restart.as_ref()
}
