//! All quorum arithmetic: whether a member can stop, leave or join.
//!
//! Unmanaged voters count towards the size of a quorum. They never count as healthy, since nobody
//! asks them.

use std::collections::BTreeSet;

use super::Guard;
use crate::{
    etcd::state::{Database, Quorum, Record, View, is_majority, majority},
    model::MemberName,
};

/// Whether `voters` members can agree on a write among fewer than it takes among `listed` members.
pub fn is_smaller_quorum(voters: usize, listed: usize) -> bool {
    majority(voters) < majority(listed)
}

/// Whether `counts` is true of a majority of `members`.
pub fn is_true_of_majority(
    members: &BTreeSet<MemberName>,
    counts: impl Fn(&MemberName) -> bool,
) -> bool {
    let count = members.iter().filter(|member| counts(member)).count();
    is_majority(count, members.len())
}

/// Whether `count` members would be a majority once one more voter has joined `voters`.
pub fn is_majority_after_join(count: usize, voters: &BTreeSet<MemberName>) -> bool {
    is_majority(count, voters.len() + 1)
}

/// Whether `count` voters are a quorum of the cluster that our data describes.
pub fn is_stored_quorum(view: &View, count: usize) -> bool {
    view.disk
        .voter_count(view.me())
        .is_some_and(|size| is_majority(count, size))
}

/// Whether we, and those of `voters` that `may_vote`, could be a quorum of the cluster that our
/// data describes. Its unmanaged voters cannot be asked, so they are taken to vote too.
pub fn could_be_quorum(
    view: &View,
    voters: &BTreeSet<MemberName>,
    may_vote: impl Fn(&MemberName) -> bool,
) -> bool {
    let others = voters
        .iter()
        .filter(|voter| *voter != view.me() && may_vote(voter))
        .count();
    let size = view.disk.voter_count(view.me()).unwrap_or(voters.len());
    let unmanaged = size.saturating_sub(voters.len());
    is_majority(1 + others + unmanaged, size)
}

/// Whether the agreed cluster is too small to keep its quorum while a member restarts.
pub fn restart_is_outage(record: &Record) -> bool {
    record.agreed_members.len() < 3
}

impl Quorum {
    /// How many voters there are, unmanaged ones included.
    pub fn size(&self) -> usize {
        let managed = self.voters().len();
        if !Guard::CountUnmanaged.applies() {
            return managed;
        }
        let unmanaged = self.unmanaged_members.iter();
        managed + unmanaged.filter(|member| !member.learner).count()
    }

    /// Whether the managed voters of which `counts` is true are enough for a quorum.
    pub fn has_enough(&self, counts: impl Fn(&MemberName) -> bool) -> bool {
        self.voters().iter().filter(|voter| counts(voter)).count() >= self.needed()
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

    /// How many more voters could fail once `member` has been removed.
    pub fn margin_without(&self, view: &View, member: &MemberName) -> usize {
        let left = self.size() - usize::from(self.voters().contains(member));
        self.healthy_without(view, member)
            .saturating_sub(majority(left))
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
            let database = view.disk.database.as_ref();
            let unmanaged = database.map_or(0, Database::unmanaged_members);
            let agreed = &record.agreed_members;
            covers(agreed, agreed.len() + unmanaged)
        }
        (None, None) => true,
    };
    covers(&view.own.members, view.own.members.len()) && covers_the_voters
}

/// Whether our etcd still runs on files that were removed, and the others cannot do without it. Its
/// pod is then left running, although the record says that it should stop.
pub fn holds_last_copy(view: &View) -> bool {
    let is_wiped = view.disk.lost_its_log() || (view.disk.record.is_none() && view.pod_is_linked);
    is_wiped
        && view.disk.fence.is_none()
        && !view.is_stopped(view.me())
        && !view.can_do_without(view.me())
}
