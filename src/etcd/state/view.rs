//! Everything that one agent saw of one etcd cluster in one pass.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::Timestamp;

use super::{
    Comparison, DataState, Desired, DiskState, Exit, FIRST_EPOCH, Id, Placement, Quorum, Report,
    Sides, Site,
};
use crate::model::{MemberName, Observed, join};

const NO_ADDRESS: &str = "no node is known to hold its volume";

/// What a member's client port did.
#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Answers(Status),
    /// The machine is there, and nothing listens.
    Stopped,
    /// Something listens, but gave no status. etcd does so until it has a quorum.
    Unresponsive(String),
    Unreachable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub cluster_id: Id,
    pub member_id: Id,
    pub leader: Id,
    pub term: u64,
    pub version: String,
    pub revision: i64,
    pub applied_index: u64,
    pub db_size: u64,
    pub db_in_use: u64,
    pub learner: bool,
    /// A linearizable read succeeded.
    pub serving: bool,
    /// etcd's own authentication is on, and refused that read.
    pub denies_us: bool,
    pub alarms: Vec<String>,
    /// The members for which CORRUPT is raised.
    pub corrupt: BTreeSet<Id>,
}

#[derive(Clone, Debug)]
pub struct View {
    pub desired: Desired,
    pub disk: DiskState,
    /// Our own, read before anything else.
    pub own: Report,
    pub etcds: BTreeMap<MemberName, Probe>,
    pub quorum: Option<Quorum>,
    /// The other agents' answers, or why there was none. They were asked after etcd, and must be:
    /// a "blank" from before the member list was read could be about a member that has since joined.
    pub reports: BTreeMap<MemberName, Result<Report, String>>,
    /// A sign, from outside the members, that this cluster was founded before.
    pub earlier_cluster: Observed<String>,
    /// What each member's database file says, as far as its agent could read it.
    pub revisions: BTreeMap<MemberName, i64>,
    /// The manifest is linked, and is the one that the record calls for.
    pub pod_is_current: bool,
    pub pod_is_linked: bool,
    /// Our member's etcd does not run, and no agent has let it start since the boot or since it was last stopped.
    pub is_waking: bool,
    /// The other machines that answer under a member's name, our own included.
    pub rivals: Vec<Site>,
    pub sides: Sides,
    /// Where the leader's agent looks for our member.
    pub expected_address: Option<IpAddr>,
    /// The members that the quorum's etcd is connected to, wherever they run. It is asked only when that matters.
    pub connected: Option<BTreeSet<Id>>,
    /// The latest comparison of today's voters.
    pub comparison: Option<Comparison>,
    pub now: Timestamp,
    /// Why our etcd exited, from its log.
    pub exit_reason: Option<String>,
    /// The token to use if this agent proposes a cluster.
    pub spare_token: String,
}

impl View {
    /// Whether etcd's own authentication keeps us from seeing any quorum that there is.
    pub fn is_denied(&self) -> bool {
        self.etcds
            .values()
            .any(|etcd| matches!(etcd, Probe::Answers(status) if status.denies_us))
    }

    /// What the sites show of `members`. Everything else starts as unknown.
    pub fn new(
        desired: Desired,
        disk: DiskState,
        own: Report,
        members: &BTreeSet<MemberName>,
        placement: Placement,
    ) -> Self {
        let mut etcds = BTreeMap::new();
        let mut reports = BTreeMap::new();
        let mut revisions = BTreeMap::new();
        for member in members {
            etcds.insert(member.clone(), Probe::Unreachable(NO_ADDRESS.to_owned()));
            reports.insert(member.clone(), Err(NO_ADDRESS.to_owned()));
        }
        let quorum = placement.quorum();
        for site in placement.speakers {
            revisions.extend(
                site.revision
                    .map(|revision| (site.member.clone(), revision)),
            );
            etcds.insert(site.member.clone(), site.etcd);
            reports.insert(site.member, site.report);
        }
        reports.remove(&own.member);
        Self {
            desired,
            disk,
            own,
            etcds,
            quorum,
            reports,
            revisions,
            rivals: placement.rivals,
            earlier_cluster: Observed::Unknown(String::new()),
            pod_is_current: false,
            pod_is_linked: false,
            is_waking: false,
            sides: Sides::default(),
            expected_address: None,
            connected: None,
            comparison: None,
            now: Timestamp::UNIX_EPOCH,
            exit_reason: None,
            spare_token: String::new(),
        }
    }

    pub fn me(&self) -> &MemberName {
        &self.own.member
    }

    pub fn report(&self, member: &MemberName) -> Option<&Report> {
        if member == self.me() {
            Some(&self.own)
        } else {
            self.reports.get(member)?.as_ref().ok()
        }
    }

    pub fn data_state(&self, member: &MemberName) -> Option<&DataState> {
        self.report(member).map(|report| &report.data)
    }

    pub fn all_reports(&self) -> impl Iterator<Item = &Report> {
        std::iter::once(&self.own).chain(self.reports.values().flatten())
    }

    pub fn status(&self, member: &MemberName) -> Option<&Status> {
        match self.etcds.get(member) {
            Some(Probe::Answers(status)) => Some(status),
            _ => None,
        }
    }

    pub fn is_stopped(&self, member: &MemberName) -> bool {
        self.etcds.get(member) == Some(&Probe::Stopped)
    }

    /// Whether this is a voter that serves linearizable reads.
    pub fn is_healthy(&self, member: &MemberName) -> bool {
        let listed = self
            .quorum
            .as_ref()
            .and_then(|quorum| quorum.members.get(member));
        listed
            .zip(self.status(member))
            .is_some_and(|(listed, status)| {
                status.serving && status.member_id == listed.id && !listed.learner
            })
    }

    /// Whether some machine runs the etcd that the quorum lists under this name. `None` if that is unknown.
    pub fn is_connected(&self, member: &MemberName) -> Option<bool> {
        let id = self.quorum.as_ref()?.id_of(member)?;
        Some(self.connected.as_ref()?.contains(&id))
    }

    /// The listed members for which a decision may turn on `connected`.
    pub fn connections_in_question(&self) -> BTreeSet<Id> {
        let mut ids = BTreeSet::new();
        for (name, member) in self.quorum.iter().flat_map(|quorum| &quorum.members) {
            let is_vacant = self.data_state(name).is_some_and(DataState::is_vacant);
            if is_vacant || (self.is_waking && name == self.me()) {
                ids.insert(member.id);
            }
        }
        ids
    }

    pub fn own_rivals(&self) -> impl Iterator<Item = &Site> {
        self.rivals
            .iter()
            .filter(|rival| rival.member == *self.me())
    }

    pub fn exit(&self) -> Option<Exit> {
        Exit::of(self.exit_reason.as_ref()?)
    }

    pub fn highest_epoch(&self) -> u32 {
        let fences = self
            .all_reports()
            .filter_map(|report| Some(report.fence.as_ref()?.epoch));
        self.all_reports()
            .map(|report| report.data.epoch())
            .chain(fences)
            .fold(FIRST_EPOCH, u32::max)
    }

    /// Of our member's database, in bytes.
    pub fn quota(&self) -> u64 {
        self.disk
            .record
            .as_ref()
            .map_or(&self.desired.pod, |record| &record.pod)
            .quota()
    }

    /// Checks that an operator's `--gone` names exactly the listed members whose agents are silent.
    pub fn check_gone(&self, gone: &[MemberName]) -> Result<(), String> {
        for member in gone {
            if !self.own.members.contains(member) {
                return Err(format!(
                    "--gone names {member}, which is not among the members {}",
                    join(&self.own.members, ", ")
                ));
            } else if self.report(member).is_some() {
                return Err(format!("--gone names {member}, but its agent answers"));
            }
        }
        let silent: Vec<_> = self
            .own
            .members
            .iter()
            .filter(|member| self.report(member).is_none() && !gone.contains(member))
            .collect();
        if silent.is_empty() {
            Ok(())
        } else {
            Err(format!(
                "{}; name each member that is gone for good with --gone",
                self.describe(silent)
            ))
        }
    }

    /// What is known of each of `members`, in words.
    pub fn describe<'a>(&self, members: impl IntoIterator<Item = &'a MemberName>) -> String {
        let describe = |member: &MemberName| {
            let etcd = match self.etcds.get(member) {
                Some(Probe::Answers(_) | Probe::Unresponsive(_)) => "its etcd runs",
                Some(Probe::Stopped) => "its etcd is stopped",
                _ => "its etcd cannot be reached",
            };
            match (self.data_state(member), self.reports.get(member)) {
                (Some(data_state @ (DataState::Blank | DataState::Proposal { .. })), _)
                    if self.is_stopped(member) =>
                {
                    format!("{member} {data_state}")
                }
                (Some(data_state), _) => format!("{member} {data_state} and {etcd}"),
                (None, Some(Err(why)))
                    if matches!(self.etcds.get(member), Some(Probe::Answers(_))) =>
                {
                    format!("{member}'s etcd runs, but its agent does not answer ({why})")
                }
                (None, Some(Err(why))) => format!("{member} does not answer ({why})"),
                (None, _) => format!("{member} was not asked"),
            }
        };
        join(members.into_iter().map(describe), ", ")
    }
}
