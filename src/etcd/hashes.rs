//! Asking the voters for their hashes at one revision.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::time::sleep;

use super::{
    client::Endpoint,
    cluster::{Comparison, View},
};
use crate::model::MemberName;

const SECOND_LOOK: Duration = Duration::from_secs(1);

/// The voters to compare.
#[derive(Clone)]
pub struct Voters {
    count: usize,
    serving: BTreeMap<MemberName, Endpoint>,
}

impl Voters {
    /// `None` without a quorum.
    pub fn new(view: &View, endpoints: &BTreeMap<MemberName, Endpoint>) -> Option<Self> {
        let count = view.quorum.as_ref()?.size();
        let mut serving = endpoints.clone();
        serving.retain(|member, _| view.is_healthy(member));
        Some(Self { count, serving })
    }

    /// Compares them at the newest revision that all have applied.
    pub async fn compare(&self) -> Comparison {
        let statuses = join_all(self.serving.values().map(Endpoint::status)).await;
        let revision = statuses.iter().flatten().map(|status| status.revision).min();
        self.compare_at(revision.unwrap_or(1)).await
    }

    /// Like `compare`, but a mismatch must show twice: one that a compaction causes passes.
    pub async fn compare_with_care(&self) -> Comparison {
        let first = self.compare().await;
        if !first.has_mismatch() {
            return first;
        }
        sleep(SECOND_LOOK).await;
        self.compare().await
    }

    /// Leaves out a member that does not answer, has not reached `revision`, or has compacted it.
    pub async fn compare_at(&self, revision: i64) -> Comparison {
        let answers = join_all(self.serving.values().map(|endpoint| endpoint.hash(revision))).await;
        let mut hashes = BTreeMap::new();
        for (member, answer) in self.serving.keys().zip(answers) {
            if let Ok(hash) = answer {
                hashes.insert(member.clone(), hash);
            }
        }
        Comparison { revision, voters: self.count, hashes }
    }
}
