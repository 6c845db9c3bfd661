//! What each address answered under a member's name.

use std::net::IpAddr;

use super::{DataState, EtcdStatus, Id, Probe, Quorum, Report};
use crate::model::MemberName;

/// Why an address was asked about a member, from the most trusted reason to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressSource {
    /// This machine.
    Local,
    /// The member was last found there, though another address is listed for it.
    Accepted,
    /// `peers` or the cloud says so.
    Listed,
    /// An agent there has called under the member's name.
    Claimed,
    /// Another agent looks for the member there, or our own disk has run there.
    Hearsay,
}

/// What one address answered under one member's name.
#[derive(Clone, Debug)]
pub struct Site {
    pub member: MemberName,
    pub address: IpAddr,
    pub source: AddressSource,
    pub etcd: Probe,
    pub quorum: Option<Quorum>,
    /// Its agent's answer, or why there was none.
    pub report: Result<Report, String>,
    /// The revision in its database file.
    pub revision: Option<i64>,
}

impl Site {
    pub fn status(&self) -> Option<&EtcdStatus> {
        match &self.etcd {
            Probe::Answers(status) => Some(status),
            _ => None,
        }
    }

    /// The ID under which its etcd runs, or would run.
    pub fn member_id(&self) -> Option<Id> {
        if let Some(status) = self.status() {
            return Some(status.member_id);
        }
        match self.report.as_ref().ok()?.data {
            DataState::Member { member_id, .. } => Some(member_id),
            _ => None,
        }
    }

    /// Whether etcd or an agent answered. A mere listener proves nothing: the address may have
    /// passed to another machine.
    pub fn answers(&self) -> bool {
        self.status().is_some() || self.report.is_ok()
    }

    /// Whether its agent reports a volume on which etcd has never run.
    pub fn is_blank(&self) -> bool {
        self.report.as_ref().is_ok_and(|report| {
            matches!(report.data, DataState::Blank | DataState::Proposal { .. })
        })
    }

    /// One machine may have several addresses, but its agent gives only one as its own.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        match (&self.report, &other.report) {
            (Ok(one), Ok(other)) => one.address == other.address,
            _ => false,
        }
    }
}

/// The sites, sorted into those that speak for their members and the others that answered.
pub struct Placement {
    /// At most one site for each member: the one whose answers count as that member's.
    pub speakers: Vec<Site>,
    /// The other machines that answered under a member's name.
    pub rivals: Vec<Site>,
}

impl Placement {
    /// The first quorum that a speaker gave, with our own member first. If others disagree with it,
    /// that shows as a split.
    pub fn quorum(&self) -> Option<Quorum> {
        self.speakers.iter().find_map(|site| site.quorum.clone())
    }
}
