//! Asking the voters for their hashes at one revision.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::sleep;

use super::Endpoint;
use crate::{
    etcd::state::{Comparison, View},
    model::MemberName,
};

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
        let mut revisions: Vec<_> = statuses
            .iter()
            .flatten()
            .map(|status| status.revision)
            .collect();
        revisions.sort_unstable();
        let comparison = self
            .compare_at(revisions.first().copied().unwrap_or(1))
            .await;
        // A member that has lost writes may stand at a revision which the others have compacted.
        match revisions.iter().rev().nth(self.count / 2) {
            Some(&of_majority)
                if !comparison.failed.is_empty() && of_majority > comparison.revision =>
            {
                self.compare_at(of_majority).await
            }
            _ => comparison,
        }
    }

    /// Like `compare`, but a mismatch or a gap must show twice: one that a compaction causes
    /// passes.
    pub async fn compare_with_care(&self) -> Comparison {
        let first = self.compare().await;
        if !first.has_mismatch() && first.unchecked().is_empty() {
            return first;
        }
        sleep(SECOND_LOOK).await;
        self.compare().await
    }

    /// A member fails if it does not answer, has not reached `revision`, or has compacted it.
    pub async fn compare_at(&self, revision: i64) -> Comparison {
        let answers = join_all(
            self.serving
                .values()
                .map(|endpoint| endpoint.hash(revision)),
        )
        .await;
        let mut hashes = BTreeMap::new();
        let mut failed = BTreeSet::new();
        for (member, answer) in self.serving.keys().zip(answers) {
            if let Ok(hash) = answer {
                hashes.insert(member.clone(), hash);
            } else {
                failed.insert(member.clone());
            }
        }
        Comparison {
            revision,
            voters: self.count,
            hashes,
            failed,
        }
    }
}
