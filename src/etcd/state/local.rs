//! What an agent knows without asking anyone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use semver::Version;

use super::{Addressing, Fence, Id, Phase, Pins, Pod, Provenance, Record};
use crate::model::{DnsName, Image, MemberName};

/// The member's own volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskState {
    pub record: Option<Record>,
    /// The data directory is not empty.
    pub has_files: bool,
    pub has_log: bool,
    /// It holds a log, or a database that is more than an empty shell.
    pub has_data: bool,
    /// The highest that binds this member.
    pub fence: Option<Fence>,
    pub provenance: Option<Provenance>,
    /// `None` if there is none, or it makes no sense.
    pub database: Option<Database>,
    pub has_unreadable_database: bool,
    /// Since the boot, an operator has said that this member may start without the others' word.
    pub start_is_confirmed: bool,
}

/// What etcd's database file says. It can be a tenth of a second behind the log, and a promotion shows only with the
/// next write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Database {
    pub revision: i64,
    /// The voters that kubeboot manages.
    pub voters: BTreeMap<MemberName, Id>,
    /// Strangers included.
    pub voter_count: usize,
    /// The cluster's version, which never falls.
    pub version: Option<Version>,
}

impl Database {
    pub fn unmanaged_members(&self) -> usize {
        self.voter_count.saturating_sub(self.voters.len())
    }
}

impl DiskState {
    pub fn lost_its_log(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.has_log) && !self.has_log
    }

    /// How many voters etcd would start with. `None` if it would not be one of them.
    pub fn voter_count(&self, me: &MemberName) -> Option<usize> {
        let record = self.record.as_ref().filter(|record| record.has_log)?;
        match &self.database {
            // Data that was restored by hand may know this member by another URL.
            Some(database) if database.voter_count > 0 => (database.voters.contains_key(me)
                || database.voters.is_empty())
            .then_some(database.voter_count),
            _ => Some(record.agreed_members.len()),
        }
    }

    /// Whether this member is known to have been a voter, and not only a learner.
    pub fn has_voted(&self, me: &MemberName) -> bool {
        let Some(record) = &self.record else {
            return false;
        };
        let is_stored = self
            .database
            .as_ref()
            .is_some_and(|database| database.voters.contains_key(me));
        record.phase != Phase::Joiner || is_stored
    }

    /// `None` if the database does not say.
    pub fn known_voters(&self) -> Option<BTreeSet<MemberName>> {
        let record = self.record.as_ref()?;
        let is_empty = match &self.database {
            Some(database) if database.voter_count > 0 => {
                return Some(database.voters.keys().cloned().collect());
            }
            Some(database) => database.revision <= 1,
            None => !record.has_log && !self.has_data,
        };
        (record.phase == Phase::Joiner && is_empty).then(BTreeSet::new)
    }

    pub fn should_run(&self) -> bool {
        self.record.as_ref().is_some_and(Record::has_started)
            && !self.lost_its_log()
            && self.fence.is_none()
    }
}

/// What the settings ask for.
#[derive(Clone, Debug)]
pub struct Desired {
    pub cluster: DnsName,
    pub addressing: Addressing,
    /// Its image is the default unless `image_is_set`.
    pub pod: Pod,
    pub image_is_set: bool,
    pub ca: Option<Pins>,
    pub learner_timeout: Duration,
    pub restart_timeout: Duration,
}

impl Desired {
    /// Only a setting changes the image that is in use; a new default never does.
    pub fn pod_replacing(&self, image: &Image) -> Pod {
        Pod {
            image: if self.image_is_set {
                &self.pod.image
            } else {
                image
            }
            .clone(),
            ..self.pod.clone()
        }
    }
}
