//! All quorum arithmetic: whether a member can stop, leave or join.
//!
//! Voters that kubeboot did not add count towards the size of a quorum. They never count as
//! healthy, since nobody asks them.

use std::collections::BTreeSet;

use super::Guard;
use crate::{
    etcd::state::{Database, Quorum, View, is_majority, majority},
    model::MemberName,
};

/// Whether `voters` members can agree on a write among fewer than it takes among `listed` members.
pub fn is_smaller_quorum(voters: usize, listed: usize) -> bool {
    majority(voters) < majority(listed)
}

impl Quorum {
    /// How many voters there are, strangers included.
    pub fn size(&self) -> usize {
        let unmanaged_members = self
            .unmanaged_members
            .iter()
            .filter(|unmanaged| !unmanaged.learner)
            .count();
        self.voters().len()
            + if Guard::CountUnmanaged.applies() {
                unmanaged_members
            } else {
                0
            }
    }

    /// How many voters must serve.
    pub fn needed(&self) -> usize {
        majority(self.size())
    }

    fn healthy(&self, view: &View) -> usize {
        self.voters()
            .iter()
            .filter(|voter| view.is_healthy(voter))
            .count()
    }

    fn healthy_without(&self, view: &View, member: &MemberName) -> usize {
        self.healthy(view) - usize::from(view.is_healthy(member))
    }

    /// Whether the other voters are seen to be a quorum by themselves.
    pub fn can_stop(&self, view: &View, member: &MemberName) -> bool {
        self.healthy_without(view, member) >= self.needed()
    }

    /// Whether the voters that stay are seen to be a quorum of the smaller cluster.
    pub fn can_remove(&self, view: &View, member: &MemberName) -> bool {
        let left = self.size() - usize::from(self.voters().contains(member));
        Guard::KeepQuorumWhenRemoving.holds(is_majority(self.healthy_without(view, member), left))
    }

    /// Whether today's healthy voters would be a quorum even with one voter more.
    pub fn can_grow_unaided(&self, view: &View) -> bool {
        is_majority(self.healthy(view), self.size() + 1)
    }
}

impl View {
    /// Whether the other voters are seen to be a quorum by themselves.
    pub fn can_do_without(&self, member: &MemberName) -> bool {
        self.quorum
            .as_ref()
            .is_some_and(|quorum| quorum.can_stop(self, member))
    }
}

/// How many more voters may fail. It is negative without a quorum.
pub fn margin(view: &View) -> i64 {
    match &view.quorum {
        Some(quorum) => quorum.healthy(view) as i64 - quorum.needed() as i64,
        None => -(majority(view.own.members.len()) as i64),
    }
}

/// Whether `stopped` are a majority both of the listed members and of the voters.
pub fn stops_every_quorum(view: &View, stopped: &BTreeSet<MemberName>) -> bool {
    let covers = |members: &BTreeSet<MemberName>, size| {
        is_majority(members.intersection(stopped).count(), size)
    };
    // The list may have been edited on a master that is cut off from the others.
    let covers_the_voters = match (&view.quorum, &view.disk.record) {
        (Some(quorum), _) => covers(&quorum.voters(), quorum.size()),
        (None, Some(record)) => {
            let unmanaged_members = view
                .disk
                .database
                .as_ref()
                .map_or(0, Database::unmanaged_members);
            covers(
                &record.agreed_members,
                record.agreed_members.len() + unmanaged_members,
            )
        }
        (None, None) => true,
    };
    covers(&view.own.members, view.own.members.len()) && covers_the_voters
}

/// Whether the pod may go on running although its record says that it should not.
pub fn holds_last_copy(view: &View) -> bool {
    let is_wiped = view.disk.lost_its_log() || (view.disk.record.is_none() && view.pod_is_linked);
    is_wiped
        && view.disk.fence.is_none()
        && !view.is_stopped(view.me())
        && !view.can_do_without(view.me())
}
