//! The member list, as a quorum gave it.

use std::collections::{BTreeMap, BTreeSet};

use super::Id;
use crate::model::MemberName;

/// The membership, read after a linearizable read, and so no older than the start of this pass.
#[derive(Clone, Debug)]
pub struct Quorum {
    pub cluster_id: Id,
    pub leader: Id,
    pub term: u64,
    /// No write that this quorum had acknowledged when the pass began is newer.
    pub revision: i64,
    /// The voters and learners that kubeboot manages.
    pub members: BTreeMap<MemberName, Member>,
    pub unmanaged_members: Vec<UnmanagedMember>,
}

/// One entry in etcd's member list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub id: Id,
    pub learner: bool,
    /// It has run at least once.
    pub started: bool,
}

/// A member that kubeboot did not add, as its peer URL shows.
#[derive(Clone, Debug, PartialEq)]
pub struct UnmanagedMember {
    pub id: Id,
    pub url: String,
    pub learner: bool,
}

/// The smallest count that is more than half of `of`.
pub fn majority(of: usize) -> usize {
    of / 2 + 1
}

/// Whether `count` is more than half of `of`.
pub fn is_majority(count: usize, of: usize) -> bool {
    count >= majority(of)
}

impl Quorum {
    /// The voters that kubeboot manages.
    pub fn voters(&self) -> BTreeSet<MemberName> {
        self.members
            .iter()
            .filter(|(_, member)| !member.learner)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// `None` if the leader is not a managed member.
    pub fn leader_name(&self) -> Option<&MemberName> {
        self.name_of(self.leader)
    }

    /// The managed learner. etcd allows one at a time.
    pub fn learner(&self) -> Option<(&MemberName, &Member)> {
        self.members.iter().find(|(_, member)| member.learner)
    }

    pub fn name_of(&self, id: Id) -> Option<&MemberName> {
        self.members
            .iter()
            .find(|(_, member)| member.id == id)
            .map(|(name, _)| name)
    }

    pub fn id_of(&self, name: &MemberName) -> Option<Id> {
        self.members.get(name).map(|member| member.id)
    }

    /// Whether any member has this ID, unmanaged ones included.
    pub fn contains(&self, id: Id) -> bool {
        self.name_of(id).is_some()
            || self
                .unmanaged_members
                .iter()
                .any(|unmanaged| unmanaged.id == id)
    }
}
