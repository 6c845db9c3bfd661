//! What the members' hashes say about a backup: where to take it from, and whether it is right.

use anyhow::{Result, bail, ensure};

use super::archive::{AgreedHash, Damaged, Origin};
use crate::{
    etcd::{
        client::{Endpoint, Refusal, Voters},
        state::{Comparison, KvHash},
    },
    model::MemberName,
};

/// The voters of the running cluster, and one of them to ask for the cluster's ID.
#[derive(Clone)]
pub struct LiveCluster {
    pub voters: Voters,
    pub endpoint: Endpoint,
}

impl LiveCluster {
    /// Checks the copy of a backup that has no hash in its record against the running members.
    /// Fails with [`Damaged`] if the majority contradicts it.
    pub async fn confirm(&self, restored: &Endpoint, origin: Option<&Origin>) -> Result<()> {
        let cluster_id = self.endpoint.status().await?.cluster_id.to_string();
        let of_this_cluster = origin.filter(|origin| origin.cluster_id == cluster_id);
        if let Some(origin) = of_this_cluster
            && let Some(agreed) = agreed_hash(&self.voters.compare_at(origin.revision).await)
            && matches_hash(restored, &agreed).await?
        {
            return Ok(());
        }
        // A backup that names its cluster lacks the hash only if the members were in doubt.
        if origin.is_some_and(|origin| origin.cluster_name.is_some()) {
            bail!(
                "no majority of the members agreed by hash when it was taken, and none vouches for \
                 it now"
            );
        }
        let comparison = self.voters.compare().await;
        ensure!(
            comparison.majority_hash().is_some(),
            "no majority of the members agrees by hash"
        );
        if let Some(origin) = of_this_cluster {
            let is_contradicted = comparison
                .contradicted()
                .iter()
                .any(|member| member.to_string() == origin.member);
            ensure!(
                !is_contradicted,
                "it was taken from {}, whose hash the majority contradicts",
                origin.member
            );
        }
        Ok(())
    }
}

/// The hash that a majority has, in the form that a backup records.
pub fn agreed_hash(comparison: &Comparison) -> Option<AgreedHash> {
    let KvHash {
        compact_revision,
        hash,
    } = comparison.majority_hash()?;
    Some(AgreedHash {
        revision: comparison.revision,
        compact_revision,
        hash,
    })
}

/// The member to take a backup from: `preferred`, unless there is a majority and it is not known
/// to be part of that.
pub fn choose_source<'a>(comparison: &'a Comparison, preferred: &'a MemberName) -> &'a MemberName {
    let Some(majority) = comparison.majority_hash() else {
        return preferred;
    };
    let holders: Vec<_> = comparison
        .hashes
        .iter()
        .filter(|(_, hash)| **hash == majority)
        .map(|(name, _)| name)
        .collect();
    if holders.contains(&preferred) {
        preferred
    } else {
        holders.first().copied().unwrap_or(preferred)
    }
}

/// Compares the copy's hash with the recorded one. False if a compaction has made them
/// incomparable. Fails with [`Damaged`] if they differ.
pub async fn matches_hash(restored: &Endpoint, agreed: &AgreedHash) -> Result<bool> {
    let found = match restored.hash(agreed.revision).await {
        Err(error) if Refusal::Compacted.is(&error) => return Ok(false),
        found => found?,
    };
    let expected = KvHash {
        compact_revision: agreed.compact_revision,
        hash: agreed.hash,
    };
    ensure!(
        !found.contradicts(&expected),
        Damaged(format!(
            "its hash at revision {} differs from that of the majority of the members",
            agreed.revision
        ))
    );
    Ok(found == expected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source_for_a(hashes: &[(&str, u32)]) -> String {
        let hashes = hashes.iter().map(|&(name, hash)| {
            let hash = KvHash {
                compact_revision: 0,
                hash,
            };
            (name.parse().unwrap(), hash)
        });
        let comparison = Comparison {
            revision: 1,
            voters: 3,
            hashes: hashes.collect(),
            failed: [].into(),
        };
        choose_source(&comparison, &"a".parse().unwrap()).to_string()
    }

    #[test]
    fn a_backup_comes_from_the_majority_where_there_is_one() {
        assert_eq!(source_for_a(&[("a", 1), ("b", 2), ("c", 1)]), "a");
        assert_eq!(source_for_a(&[("a", 2), ("b", 1), ("c", 1)]), "b");
        assert_eq!(source_for_a(&[("b", 1), ("c", 1)]), "b");
        assert_eq!(source_for_a(&[("a", 2), ("b", 1)]), "a");
    }
}
