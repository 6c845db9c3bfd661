//! How a member stands when there is no step to take, and what the operator can do about it.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    etcd::state::{Fence, Id},
    model::{Image, MemberName, join},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MemberStatus {
    #[error("member {member} of cluster {cluster_id}, etcd {version}; voters: {voters}")]
    Serving {
        member: MemberName,
        cluster_id: Id,
        version: String,
        voters: String,
    },
    #[error("to found the cluster: {members}")]
    ToFound {
        members: String,
        silent: Vec<MemberName>,
    },
    #[error("not founding a cluster, since {sign}")]
    EarlierCluster {
        sign: String,
        silent: Vec<MemberName>,
    },
    #[error("to learn whether there was an earlier cluster, before founding one: {0}")]
    HistoryUnknown(String),
    #[error("for {}, which was begun on {}, to finish", .0.purpose, .0.founder)]
    Fenced(Box<Fence>),
    #[error("the members disagree: {0}")]
    Disagreement(String),
    #[error("all changes are frozen, since {0}")]
    Split(String),
    #[error("all changes are frozen, since etcd's own authentication is on and refuses this agent")]
    AuthenticationIsOn,
    #[error("for the members to agree on their leader and their member list")]
    Unsettled,
    #[error("this node serves nothing, since the machine at {address} is member {member}")]
    Displaced { member: MemberName, address: IpAddr },
    #[error(
        "for the etcd that still runs as member {0}, on some other machine, to leave the cluster"
    )]
    StillConnected(MemberName),
    #[error(
        "to learn whether the cluster has grown, before starting on data whose only voters are {}: {others}",
        join(voters, ", ")
    )]
    ToAsk {
        voters: BTreeSet<MemberName>,
        others: String,
    },
    #[error("for {0}, which has newer data, to form the quorum before this member starts")]
    NewerDataFirst(MemberName),
    #[error("to replace the data of {member} until {until}: {damage}")]
    ToHeal {
        member: MemberName,
        damage: String,
        until: String,
    },
    #[error("the data of {member} is bad: {damage}")]
    OtherDamaged { member: MemberName, damage: String },
    #[error("the data of {member} is bad, and no healthy majority can replace it: {damage}")]
    DamagedAlone { member: MemberName, damage: String },
    #[error("the data of {member} is bad again, after {times} replacements in a day: {damage}")]
    DamagedAgain {
        member: MemberName,
        damage: String,
        times: usize,
    },
    #[error("the hashes of {0} differ, and no majority says which is right")]
    Mismatch(String),
    #[error("for a hash from {0} that can be compared with the others'")]
    Unchecked(MemberName),
    #[error(
        "etcd has raised the alarm CORRUPT for {}, and takes no writes",
        .0.as_ref().map_or("no present member".to_owned(), |member| format!("member {member}"))
    )]
    Corrupt(Option<MemberName>),
    #[error(
        "etcd has raised the alarm CORRUPT for member {member}, and takes no writes; {member} cannot be replaced \
         beside member {unmanaged}, which kubeboot did not add"
    )]
    CorruptBesideUnmanaged { member: MemberName, unmanaged: Id },
    #[error("for kubelet to start etcd")]
    Starting,
    #[error("etcd exited: {0}")]
    Crashed(String),
    #[error("for etcd to answer ({0})")]
    Unresponsive(String),
    #[error("for a quorum, without which nothing is changed: {0}")]
    NoQuorum(String),
    #[error("the cluster has lost its quorum for good, so nothing is changed: {0}")]
    QuorumLost(String),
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
    UnmanagedMember(Id, String),
    #[error("to restart etcd with its new settings, until {0}")]
    ToRestart(String),
    #[error("for the restarted etcd to become healthy")]
    Restarting,
    #[error("keeping the image {current}: {problem}")]
    ImageRefused { current: Image, problem: String },
    #[error(
        "the new pod ({0}) did not become healthy, so the earlier one is back and the roll is stopped"
    )]
    RolledBack(Image),
    #[error("neither the new pod ({0}) nor the earlier one has started")]
    NeitherPodStarts(Image),
    #[error("the new pod ({0}) is not healthy, and etcd no longer allows the earlier version")]
    NoWayBack(Image),
    #[error("etcd has raised an alarm: {0}")]
    Alarm(String),
}
