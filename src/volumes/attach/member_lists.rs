//! The member list of a cluster whose volumes' labels hold none.
//!
//! The volumes that a cloud lists are never enough: one may not exist yet, or be missing from a page.
//! With a list that was too short, masters would found clusters of their own, or remove a member.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use tokio::time::Instant;

use crate::{
    cloud::CloudVolume,
    model::{ClusterKey, MemberName, MemberSpec, join},
};

/// How long an answer of the store's is used, so that a quick series of passes asks only once.
const SIZE_LIFETIME: Duration = Duration::from_secs(5);

/// Where kops says how large each cluster is.
#[async_trait]
pub trait ClusterSizes: Send + Sync {
    async fn member_count(&self, key: &ClusterKey) -> Result<usize>;
}

/// A cluster's members, or why they are not known.
type List = Result<BTreeSet<MemberName>, String>;

/// Completes the claims in each list of volumes.
pub struct MemberLists {
    /// `etcdMembers`.
    configured: Option<BTreeSet<MemberName>>,
    sizes: Box<dyn ClusterSizes>,
    last_sizes: BTreeMap<ClusterKey, (Result<usize, String>, Instant)>,
}

impl MemberLists {
    pub fn new(configured: Option<BTreeSet<MemberName>>, sizes: Box<dyn ClusterSizes>) -> Self {
        Self {
            configured,
            sizes,
            last_sizes: BTreeMap::new(),
        }
    }

    /// Gives each claim the list that names its member. For a cluster with no list, it gives why.
    pub async fn complete(&mut self, volumes: &mut [CloudVolume]) -> BTreeMap<ClusterKey, String> {
        let mut unknown = BTreeMap::new();
        for (key, found) in members_to_complete(volumes) {
            let list = match self.configured.clone() {
                Some(list) => Ok(list),
                None => accept(found, self.size(&key).await),
            };
            match list {
                Ok(list) => fill_in(volumes, &key, &list),
                Err(why) => drop(unknown.insert(key, why)),
            }
        }
        unknown
    }

    async fn size(&mut self, key: &ClusterKey) -> Result<usize, String> {
        if let Some((size, at)) = self.last_sizes.get(key)
            && at.elapsed() < SIZE_LIFETIME
        {
            return size.clone();
        }
        let size = self.sizes.member_count(key).await;
        let size = size.map_err(|error| format!("{error:#}"));
        let answer = (size.clone(), Instant::now());
        self.last_sizes.insert(key.clone(), answer);
        size
    }
}

/// The members that the volumes name, of each cluster in which some claim has no list.
fn members_to_complete(volumes: &[CloudVolume]) -> BTreeMap<ClusterKey, BTreeSet<MemberName>> {
    let mut members = BTreeMap::<_, BTreeSet<_>>::new();
    let mut incomplete = BTreeSet::new();
    for (key, claim) in volumes.iter().flat_map(|it| it.claims.iter().flatten()) {
        let named = members.entry(key.clone()).or_default();
        named.insert(claim.member.clone());
        if claim.members.is_none() {
            incomplete.insert(key);
        }
    }
    members.retain(|key, _| incomplete.contains(key));
    members
}

/// The members that were found count only if kops asks for exactly that many.
fn accept(found: BTreeSet<MemberName>, size: Result<usize, String>) -> List {
    let size = size.map_err(|why| format!("kops' spec cannot stand in for etcdMembers: {why}"))?;
    if found.len() != size {
        let named = join(&found, ", ");
        return Err(format!(
            "kops asks for {size} members, and the volumes name {named}"
        ));
    }
    MemberSpec::check_list(Vec::from_iter(found))
}

fn fill_in(volumes: &mut [CloudVolume], key: &ClusterKey, list: &BTreeSet<MemberName>) {
    for claims in volumes.iter_mut().flat_map(|it| &mut it.claims) {
        if let Some(claim) = claims.get_mut(key)
            && list.contains(&claim.member)
        {
            claim.members.get_or_insert_with(|| list.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_counts_only_with_exactly_the_size_that_kops_asks_for() {
        let found = BTreeSet::from(["a", "b"].map(|name| name.parse().unwrap()));
        assert_eq!(accept(found.clone(), Ok(2)), Ok(found.clone()));
        for size in [Ok(0), Ok(1), Ok(3), Err("down".to_owned())] {
            assert!(accept(found.clone(), size).is_err());
        }
    }
}
