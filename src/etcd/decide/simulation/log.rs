//! A Raft log. Copies share their entries, so a snapshot of a disk costs nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use crate::{
    etcd::state::{Id, Member},
    model::MemberName,
};

/// A set of client writes, one bit for each.
pub type Writes = u128;

/// The cluster's member list and alarms, as of one log entry.
#[derive(Clone, Debug, Default)]
pub struct Membership {
    pub members: BTreeMap<MemberName, Member>,
    /// The IDs that have been removed, which etcd never accepts again.
    pub removed: BTreeSet<Id>,
    /// The members for which CORRUPT is raised.
    pub corrupt: BTreeSet<Id>,
}

impl Membership {
    pub fn alone(name: &MemberName, id: Id) -> Self {
        let member = Member {
            id,
            learner: false,
            started: true,
        };
        Self {
            members: [(name.clone(), member)].into(),
            ..Self::default()
        }
    }

    pub fn get(&self, id: Id) -> Option<&Member> {
        self.members.values().find(|member| member.id == id)
    }

    pub fn is_voter(&self, id: Id) -> bool {
        self.get(id).is_some_and(|member| !member.learner)
    }

    pub fn voter_count(&self) -> usize {
        self.members
            .values()
            .filter(|member| !member.learner)
            .count()
    }

    /// This does not use the planner's arithmetic, which is under test.
    pub fn is_quorum(&self, ids: &BTreeSet<Id>) -> bool {
        2 * ids.iter().filter(|id| self.is_voter(**id)).count() > self.voter_count()
    }

    pub fn remove(&mut self, id: Id) {
        self.members.retain(|_, member| member.id != id);
        self.removed.insert(id);
    }
}

/// A log is its last entry.
pub type Log = Rc<LogEntry>;

/// A committed entry, with the state that results from it.
#[derive(Clone, Default)]
pub struct LogEntry {
    previous: Option<Log>,
    pub index: u64,
    pub term: u64,
    pub revision: i64,
    pub writes: Writes,
    pub membership: Rc<Membership>,
}

impl LogEntry {
    /// An entry that follows this one, and changes nothing.
    pub fn next(self: &Log, term: u64) -> Self {
        Self {
            previous: Some(self.clone()),
            index: self.index + 1,
            term,
            ..Self::clone(self)
        }
    }

    /// The first entry of a new cluster.
    pub fn first(membership: Membership, revision: i64, writes: Writes) -> Log {
        Rc::new(Self {
            previous: None,
            index: 1,
            term: 1,
            revision,
            writes,
            membership: membership.into(),
        })
    }

    /// Whether `other` is a prefix of this log.
    pub fn extends(self: &Log, other: &Log) -> bool {
        let mut entry = self;
        while let Some(previous) = &entry.previous
            && previous.index >= other.index
        {
            entry = previous;
        }
        other.index == 0 || Rc::ptr_eq(entry, other)
    }
}
