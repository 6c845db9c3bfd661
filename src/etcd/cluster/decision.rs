//! What the cluster planner decides: at most one step, and the member's state.

use crate::{
    etcd::{
        fence::Fence,
        record::{Id, Record},
    },
    model::{ClusterKey, DnsName, Image, MemberName, join},
    reconcile::{Assessment, Condition},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Replaces our record, provided that it is still the one that was observed.
    Store {
        record: Box<Record>,
        summary: String,
        reason: String,
        fresh_start: bool,
    },
    AddLearner {
        member: MemberName,
    },
    Promote {
        member: MemberName,
        id: Id,
    },
    Remove {
        member: MemberName,
        id: Id,
        reason: String,
    },
    MoveLeader {
        from: MemberName,
        to: MemberName,
        id: Id,
        reason: &'static str,
    },
}

impl Step {
    pub fn store(record: Record, summary: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Store { record: Box::new(record), summary: summary.into(), reason: reason.into(), fresh_start: false }
    }

    /// Like `store`, after moving aside whatever the data directory holds.
    pub fn start(record: Record, summary: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Store { record: Box::new(record), summary: summary.into(), reason: reason.into(), fresh_start: true }
    }

    pub fn reason(&self) -> &str {
        match self {
            Self::Store { reason, .. } | Self::Remove { reason, .. } => reason,
            Self::AddLearner { .. } => "it is listed, and ready to join",
            Self::Promote { .. } => "it has caught up",
            Self::MoveLeader { reason, .. } => reason,
        }
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Store { summary, .. } => summary.clone(),
            Self::AddLearner { member } => format!("add {member} as a learner"),
            Self::Promote { member, id } => format!("promote learner {member} ({id})"),
            Self::Remove { member, id, .. } => format!("remove member {member} ({id})"),
            Self::MoveLeader { from, to, .. } => format!("move the leadership from {from} to {to}"),
        }
    }
}

/// The command that founds a cluster by the operator's word.
#[derive(Clone, Debug, PartialEq)]
pub struct FoundCommand {
    pub key: ClusterKey,
    pub cluster: DnsName,
    pub gone: Vec<MemberName>,
}

impl std::fmt::Display for FoundCommand {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let gone = if self.gone.is_empty() { String::new() } else { format!(" --gone {}", join(&self.gone, ",")) };
        write!(f, "kubeboot etcd found {}{gone} --confirm {}", self.key, self.cluster)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Standing {
    #[error("member {member} of cluster {cluster_id}, etcd {version}; voters: {voters}")]
    Serving { member: MemberName, cluster_id: Id, version: String, voters: String },
    #[error("to found the cluster: {members}")]
    ToFound { members: String, command: Option<FoundCommand> },
    #[error("not founding a cluster, since {sign}")]
    EarlierCluster { sign: String, command: FoundCommand },
    #[error("to learn whether there was an earlier cluster, before founding one: {0}")]
    HistoryUnknown(String),
    #[error("for {}, which was begun on {}, to finish", fence.purpose, fence.founder)]
    Fenced { fence: Box<Fence>, key: ClusterKey, cluster: DnsName },
    #[error("the members disagree: {0}")]
    Disagreement(String),
    #[error("all changes are frozen, since members hold different clusters: {0}")]
    SplitBrain(String),
    #[error("for kubelet to start etcd")]
    Starting,
    #[error("etcd exited: {0}")]
    Crashed(String),
    #[error("for etcd to answer ({0})")]
    Mute(String),
    #[error("for a quorum, without which nothing is changed: {0}")]
    NoQuorum(String),
    #[error("the cluster has lost its quorum for good, so nothing is changed: {members}")]
    QuorumLost { members: String, key: ClusterKey, cluster: DnsName },
    #[error("the volume holds etcd data with no record, or something else listens on etcd's port")]
    Occupied,
    #[error("etcd still runs, but its data directory has lost its log")]
    RunningWithoutData,
    #[error("to join cluster {0} as a learner")]
    ToJoin(Id),
    #[error("for the specs to agree before the membership changes: {0}")]
    ToAgree(String),
    #[error("for {0}")]
    ForMembers(String),
    #[error("for the agent beside the leader, {leader}, to {change}")]
    ForLeader { leader: String, change: String },
    #[error("for learner {member} to {}", if *started { "catch up" } else { "start: it has never started" })]
    ForLearner { member: MemberName, started: bool },
    #[error("the membership is left alone, since kubeboot did not add member {0} at {1}")]
    Stranger(Id, String),
    #[error("to restart etcd with its new settings, until {0}")]
    ToRestart(String),
    #[error("for the restarted etcd to become healthy")]
    Restarting,
    #[error("keeping the image {current}: {problem}")]
    ImageRefused { current: Image, problem: String },
    #[error("the new pod ({0}) did not become healthy, so the earlier one is back and the roll is stopped")]
    RolledBack(Image),
    #[error("the new pod ({0}) is not healthy, and etcd no longer allows the earlier version")]
    NoWayBack(Image),
    #[error("etcd has raised an alarm: {0}")]
    Alarm(String),
}

impl Condition for Standing {
    fn assess(&self) -> Assessment {
        match self {
            Self::Serving { .. } => Assessment::Ok,
            Self::ToFound { command: Some(command), .. } => {
                let verb = if command.gone.len() == 1 { "is" } else { "are" };
                Assessment::waiting(format!("if {} {verb} gone for good: {command}", join(&command.gone, " and ")))
            }
            Self::EarlierCluster { command, .. } => Assessment::Blocked(format!(
                "bring its disks back, or: kubeboot backup restore {} latest --confirm {}; to start empty instead: {command}",
                command.key, command.cluster
            )),
            Self::Fenced { fence, key, cluster } => Assessment::waiting(format!(
                "if its command was interrupted, run it again on {}; or, there, call it off: kubeboot backup restore {key} --undo --confirm {cluster}",
                fence.founder
            )),
            Self::Alarm(alarms) if alarms.contains("CORRUPT") => Assessment::blocked(
                "kubeboot never disarms CORRUPT: replace that member's disk or restore a backup, then: etcdctl alarm disarm",
            ),
            Self::Alarm(_) => Assessment::blocked(
                "the leader's agent clears NOSPACE if it can; otherwise delete keys, or raise quotaBytes under etcdClusters",
            ),
            Self::Disagreement(_) => Assessment::blocked("give every master the same member list and etcd settings"),
            Self::ToAgree(_) => Assessment::waiting("give every master the same member list and etcd settings"),
            Self::SplitBrain(_) => {
                Assessment::blocked("choose the cluster to keep; on the other side, move the data directories aside")
            }
            Self::QuorumLost { key, cluster, .. } => Assessment::Blocked(format!(
                "bring the lost disks back; or, on a master that has its data: kubeboot etcd recover {key} --confirm {cluster}; \
     or: kubeboot backup restore {key} latest --confirm {cluster}"
            )),
            Self::Starting => Assessment::waiting(
                "if this lasts, see kubelet's log; it can wait two minutes for an API server that has lost its etcd",
            ),
            Self::Crashed(_) => Assessment::failed("see the pod's log under /var/log/pods"),
            Self::Occupied => Assessment::blocked("stop what listens there, or move that data aside"),
            Self::RunningWithoutData => Assessment::blocked("save it now, while it runs: etcdctl snapshot save"),
            Self::Stranger(id, _) => Assessment::Blocked(format!("if it is not wanted: etcdctl member remove {id}")),
            Self::ImageRefused { .. } => Assessment::blocked("change --etcd-image"),
            Self::RolledBack(_) => {
                Assessment::blocked("correct the setting; to try the same one again, set it back first")
            }
            Self::NoWayBack(_) => {
                Assessment::blocked("see the pod's log, and set --etcd-image to a working image of the new version")
            }
            _ => Assessment::Waiting(None),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Do(Step),
    Stand(Standing),
}

impl From<Step> for Decision {
    fn from(step: Step) -> Self {
        Self::Do(step)
    }
}

impl From<Standing> for Decision {
    fn from(standing: Standing) -> Self {
        Self::Stand(standing)
    }
}
