//! Everything that one agent saw of one etcd cluster in one pass.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::Timestamp;

use super::{
    Comparison, DataState, Desired, DiskState, Exit, FIRST_EPOCH, Id, Placement, Pod, Quorum,
    Report, Sides, Site, version,
};
use crate::{
    model::{MemberName, Observed, join},
    static_pod::SpecInUse,
};

const NO_ADDRESS: &str = "no node is known to hold its volume";
/// Why an agent gave no report, if it is there and one side refused the other's certificate.
pub const OTHER_CA: &str = "it is alive, but a certificate was refused; do both use one CA?";

/// What a member's client port did.
#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    /// etcd gave its status.
    Answers(EtcdStatus),
    /// The machine is there, and nothing listens.
    Stopped,
    /// Something listens, but gave no status. etcd does so until it has a quorum.
    Unresponsive(String),
    /// The machine could not be reached, so its etcd may or may not run.
    Unreachable(String),
}

/// What one etcd says about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct EtcdStatus {
    pub cluster_id: Id,
    pub member_id: Id,
    pub leader: Id,
    pub term: u64,
    pub version: String,
    pub revision: i64,
    pub applied_index: u64,
    /// The size of the database file, in bytes.
    pub db_size: u64,
    /// How many of those bytes hold data.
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

impl EtcdStatus {
    /// Whether its data is further behind the leader's than its log explains. One entry raises the
    /// revision by one at most.
    pub fn lacks_writes_of(&self, leader: &Self) -> bool {
        let missing_entries = leader.applied_index.saturating_sub(self.applied_index);
        self.revision.saturating_add_unsigned(missing_entries) < leader.revision
    }
}

/// The input of every decision.
#[derive(Clone, Debug)]
pub struct View {
    pub desired: Desired,
    pub disk: DiskState,
    /// Our own report, read before anything else.
    pub own: Report,
    /// What each member's client port did, our own included.
    pub etcds: BTreeMap<MemberName, Probe>,
    /// `None` if no member was seen to serve.
    pub quorum: Option<Quorum>,
    /// The other agents' answers, or why there was none. They were asked after etcd, and must be:
    /// a "blank" from before the member list was read could be about a member that has since
    /// joined.
    pub reports: BTreeMap<MemberName, Result<Report, String>>,
    /// A sign, from outside the members, that this cluster was bootstrapped before.
    pub earlier_cluster: Observed<String>,
    /// The revision in each member's database file, if its agent could read it.
    pub revisions: BTreeMap<MemberName, i64>,
    /// The manifest is linked, and is the one that the record calls for.
    pub pod_is_current: bool,
    /// What kubelet runs our etcd from. It is asked only during our restart.
    pub spec_in_use: SpecInUse,
    /// A manifest is linked where kubelet finds it, and is not paused.
    pub pod_is_linked: bool,
    /// Our member's etcd does not run, and no agent has let it start since the boot or since it was
    /// last stopped.
    pub is_waking: bool,
    /// The pod that the settings ask for has yet to pass its trial.
    pub awaits_trial: bool,
    /// Why this master's API server is not ready, if it was before our restart.
    pub api_server_away: Option<String>,
    /// The members on whose machines a real etcd-manager listens.
    pub managers: BTreeSet<MemberName>,
    /// The other machines that answer under a member's name, our own included.
    pub rivals: Vec<Site>,
    pub sides: Sides,
    /// Where the leader's agent looks for our member.
    pub expected_address: Option<IpAddr>,
    /// The members that the quorum's etcd is connected to, wherever they run. It is asked only when
    /// that matters.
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
            if let Some(revision) = site.revision {
                revisions.insert(site.member.clone(), revision);
            }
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
            spec_in_use: SpecInUse::Current,
            pod_is_linked: false,
            is_waking: false,
            awaits_trial: false,
            api_server_away: None,
            managers: BTreeSet::new(),
            sides: Sides::default(),
            expected_address: None,
            connected: None,
            comparison: None,
            now: Timestamp::UNIX_EPOCH,
            exit_reason: None,
            spare_token: String::new(),
        }
    }

    /// Our member's name.
    pub fn me(&self) -> &MemberName {
        &self.own.member
    }

    /// `None` if that member's agent did not answer.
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

    /// Our own report, then those of the agents that answered.
    pub fn all_reports(&self) -> impl Iterator<Item = &Report> {
        std::iter::once(&self.own).chain(self.peer_reports())
    }

    /// The reports of the other agents that answered.
    pub fn peer_reports(&self) -> impl Iterator<Item = &Report> {
        self.reports.values().flatten()
    }

    /// The members in our spec, except our own.
    pub fn listed_peers(&self) -> impl Iterator<Item = &MemberName> {
        self.own
            .members
            .iter()
            .filter(|member| *member != self.me())
    }

    /// `None` if that member's etcd gave none.
    pub fn status(&self, member: &MemberName) -> Option<&EtcdStatus> {
        match self.etcds.get(member) {
            Some(Probe::Answers(status)) => Some(status),
            _ => None,
        }
    }

    /// Whether that member's etcd is known not to run. Silence does not count.
    pub fn is_stopped(&self, member: &MemberName) -> bool {
        self.etcds.get(member) == Some(&Probe::Stopped)
    }

    /// Whether this is a voter that serves linearizable reads.
    pub fn is_healthy(&self, member: &MemberName) -> bool {
        let Some(quorum) = &self.quorum else {
            return false;
        };
        let Some(listed) = quorum.members.get(member) else {
            return false;
        };
        let Some(status) = self.status(member) else {
            return false;
        };
        status.serving && status.member_id == listed.id && !listed.learner
    }

    /// Whether that member's agent reports that it holds no member's identity.
    pub fn is_vacant(&self, member: &MemberName) -> bool {
        self.data_state(member).is_some_and(DataState::is_vacant)
    }

    /// The quorum, if it belongs to this cluster.
    pub fn quorum_of(&self, cluster_id: Id) -> Option<&Quorum> {
        self.quorum
            .as_ref()
            .filter(|quorum| quorum.cluster_id == cluster_id)
    }

    /// Whether some machine runs the etcd that the quorum lists under this name. `None` if that is
    /// unknown.
    pub fn is_connected(&self, member: &MemberName) -> Option<bool> {
        let id = self.quorum.as_ref()?.id_of(member)?;
        Some(self.connected.as_ref()?.contains(&id))
    }

    /// The listed members for which a decision may turn on `connected`.
    pub fn connections_in_question(&self) -> BTreeSet<Id> {
        let mut ids = BTreeSet::new();
        for (name, member) in self.quorum.iter().flat_map(|quorum| &quorum.members) {
            if self.is_vacant(name) || (self.is_waking && name == self.me()) {
                ids.insert(member.id);
            }
        }
        ids
    }

    /// The other machines that answer under our member's name.
    pub fn own_rivals(&self) -> impl Iterator<Item = &Site> {
        self.rivals
            .iter()
            .filter(|rival| rival.member == *self.me())
    }

    /// The cause that our etcd named when it exited.
    pub fn exit(&self) -> Option<Exit> {
        Exit::of(self.exit_reason.as_ref()?)
    }

    /// The highest epoch in any reported record or fence.
    pub fn highest_epoch(&self) -> u32 {
        let mut highest = FIRST_EPOCH;
        for report in self.all_reports() {
            highest = highest.max(report.data.epoch());
            if let Some(fence) = &report.fence {
                highest = highest.max(fence.epoch);
            }
        }
        highest
    }

    /// The pod that must be tried before our running etcd is stopped for it.
    pub fn pod_to_try(&self) -> Option<Pod> {
        let record = self.disk.active_record()?;
        let wanted = self.desired.pod_replacing(&record.pod.image);
        let is_allowed = version::check_alone(&record.pod.image, &wanted.image).is_ok();
        let is_rejected = record.rejected_pod.as_ref() == Some(&wanted);
        // In kops' pod nothing is pulled, and a version is wanted only if its programs are there.
        let can_fail = self.desired.kops.is_none();
        let is_due = can_fail && is_allowed && !is_rejected && !self.is_stopped(self.me());
        (is_due && record.pod.needs_trial_of(&wanted)).then_some(wanted)
    }

    /// The size limit of our member's database, in bytes.
    pub fn quota(&self) -> u64 {
        match &self.disk.record {
            Some(record) => record.pod.quota(),
            None => self.desired.pod.quota(),
        }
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
            } else if let Some(Err(why)) = self.reports.get(member)
                && why.ends_with(OTHER_CA)
            {
                return Err(format!(
                    "--gone names {member}, which may be serving ({why}); see `kubeboot status` \
                     there, since this master may have been retired before a rotation of the CA; \
                     if that machine is the wrong one, switch it off first"
                ));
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

    /// Describes what is known of each of `members`, for the operator.
    pub fn describe<'a>(&self, members: impl IntoIterator<Item = &'a MemberName>) -> String {
        let descriptions = members.into_iter().map(|member| self.describe_one(member));
        join(descriptions, ", ")
    }

    fn describe_one(&self, member: &MemberName) -> String {
        if let Some(data) = self.data_state(member) {
            let is_blank = matches!(data, DataState::Blank | DataState::Proposal { .. });
            if is_blank && self.is_stopped(member) {
                return format!("{member} {data}");
            }
            let etcd = match self.etcds.get(member) {
                Some(Probe::Answers(_) | Probe::Unresponsive(_)) => "its etcd runs",
                Some(Probe::Stopped) => "its etcd is stopped",
                _ => "its etcd cannot be reached",
            };
            return format!("{member} {data} and {etcd}");
        }
        match self.reports.get(member) {
            Some(Err(why)) if self.status(member).is_some() => {
                format!("{member}'s etcd runs, but its agent does not answer ({why})")
            }
            Some(Err(why)) => format!("{member} does not answer ({why})"),
            _ => format!("{member} was not asked"),
        }
    }
}
