//! What an agent knows without asking anyone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use semver::Version;

use super::{
    Addressing, Adoption, DataDirectory, Departures, Fence, Id, ManagerUrls, Origin, Phase, Pins,
    Pod, Provenance, Record,
};
use crate::model::{DnsName, Image, MemberName, MemberSpec};

/// The member's own volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskState {
    pub record: Option<Record>,
    /// The data directory is not empty.
    pub has_files: bool,
    /// The data directory holds a write-ahead log.
    pub has_log: bool,
    /// It holds a log, or a database that is more than an empty shell.
    pub has_data: bool,
    /// The fence with the highest epoch that binds this member.
    pub fence: Option<Fence>,
    pub provenance: Option<Provenance>,
    pub departures: Departures,
    /// `None` if there is no database, or it cannot be read.
    pub database: Option<Database>,
    pub has_unreadable_database: bool,
    /// Since the boot, an operator has allowed this member to start without asking the others.
    pub start_is_confirmed: bool,
}

/// What etcd's database file says. It can be a tenth of a second behind the log, and a promotion
/// shows only with the next write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Database {
    pub revision: i64,
    /// The voters that kubeboot manages.
    pub voters: BTreeMap<MemberName, Id>,
    /// How many voters it lists, unmanaged ones included.
    pub voter_count: usize,
    /// The cluster's version, which never falls.
    pub version: Option<Version>,
}

impl Database {
    /// How many of the voters kubeboot did not add.
    pub fn unmanaged_members(&self) -> usize {
        self.voter_count.saturating_sub(self.voters.len())
    }
}

impl DiskState {
    /// Whether etcd once wrote a log here that is gone.
    pub fn lost_its_log(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.has_log) && !self.has_log
    }

    /// How many voters etcd would start with. `None` if it would not be one of them.
    pub fn voter_count(&self, me: &MemberName) -> Option<usize> {
        let record = self.record.as_ref().filter(|record| record.has_log)?;
        let Some(database) = self.database_with_voters() else {
            return Some(record.agreed_members.len());
        };
        // Data that was restored by hand may know this member by another URL.
        let is_voter = database.voters.contains_key(me) || database.voters.is_empty();
        is_voter.then_some(database.voter_count)
    }

    fn database_with_voters(&self) -> Option<&Database> {
        self.database
            .as_ref()
            .filter(|database| database.voter_count > 0)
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

    /// The voters that our data lists. `None` if the database does not say.
    pub fn known_voters(&self) -> Option<BTreeSet<MemberName>> {
        let record = self.record.as_ref()?;
        if let Some(database) = self.database_with_voters() {
            return Some(database.voters.keys().cloned().collect());
        }
        let is_empty = match &self.database {
            Some(database) => database.revision <= 1,
            None => !record.has_log && !self.has_data,
        };
        (record.phase == Phase::Joiner && is_empty).then(BTreeSet::new)
    }

    /// Whether the volume holds a member that has started, still has its log, and is neither fenced
    /// nor retired.
    pub fn should_run(&self) -> bool {
        self.record.as_ref().is_some_and(Record::has_started)
            && !self.lost_its_log()
            && self.fence.is_none()
            && !self.has_retired_id(&self.departures)
    }

    fn has_retired_id(&self, departures: &Departures) -> bool {
        let record = self.record.as_ref();
        record.is_some_and(|record| departures.has_retired(record.member_id))
    }

    /// Whether the volume has stored that its member is retired.
    pub fn is_retired(&self, me: &MemberName) -> bool {
        self.is_retired_by(&self.departures, me)
    }

    /// A member that runs is retired only by its ID, since its name may have been used before.
    pub fn is_retired_by(&self, departures: &Departures, me: &MemberName) -> bool {
        self.has_retired_id(departures) || (!self.should_run() && departures.barred().contains(me))
    }

    /// The members of `spec`, less the others that are retired.
    pub fn listed_members(&self, spec: &MemberSpec) -> BTreeSet<MemberName> {
        let mut listed = &spec.members - &self.departures.barred();
        listed.insert(spec.member.clone());
        listed
    }

    /// The record, if its member should run.
    pub fn active_record(&self) -> Option<&Record> {
        if self.should_run() {
            self.record.as_ref()
        } else {
            None
        }
    }
}

/// What the settings ask for.
#[derive(Clone, Debug)]
pub struct Desired {
    pub cluster: DnsName,
    pub addressing: Addressing,
    /// Its image is kubeboot's default unless `image_is_set`.
    pub pod: Pod,
    pub image_is_set: bool,
    /// The adoption in the volume's record. `pod` already has its settings.
    pub inherited: Option<Adoption>,
    /// The CAs to pin in a new record.
    pub ca: Option<Pins>,
    /// How long a learner may make no progress before it is removed.
    pub learner_timeout: Duration,
    /// How long a new pod may take to become healthy before it is rolled back.
    pub restart_timeout: Duration,
    /// The member list is the one that was last stored on the volume, since no other is known now.
    pub list_is_remembered: bool,
    /// Set where the agent stands in for etcd-manager.
    pub kops: Option<Kops>,
}

/// What kops asks of one member.
#[derive(Clone, Debug)]
pub struct Kops {
    pub urls: ManagerUrls,
    /// The size in its cluster spec, or why that is not known.
    pub member_count: Result<usize, String>,
}

impl Desired {
    /// For a member that starts afresh in the cluster with this token.
    pub fn adoption(&self, addressing: &Addressing, token: &str) -> Option<Adoption> {
        let (origin, data_directory) = if self.kops.is_some() {
            (Origin::EtcdManager, DataDirectory::of_token(token))
        } else if self.inherited.is_some() {
            return self.inherited.clone();
        } else if addressing.is_by_address() {
            (Origin::Kubeadm, DataDirectory::usual())
        } else {
            return None;
        };
        Some(Adoption {
            origin,
            data_directory,
            urls: self.kops.as_ref().map(|kops| kops.urls.clone()),
            settings: [].into(),
        })
    }

    /// The pod to run in place of one with this image. Only a setting changes the image that is in
    /// use; a new default never does.
    pub fn pod_replacing(&self, image: &Image) -> Pod {
        let mut pod = self.pod.clone();
        if !self.image_is_set {
            pod.image = image.clone();
        }
        pod
    }
}
