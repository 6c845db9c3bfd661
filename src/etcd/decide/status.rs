//! The state of a member when there is no step to take.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    etcd::state::{Fence, Id},
    model::{Image, MemberName, join},
};

/// Why there is no step to take. The text of a wait is written to follow the word "waiting".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MemberStatus {
    /// Every voter serves, and nothing is left to do.
    #[error("member {member} of cluster {cluster_id}, etcd {version}; voters: {voters}")]
    Serving {
        member: MemberName,
        cluster_id: Id,
        version: String,
        voters: String,
    },
    /// Not every founder is ready to bootstrap. `silent` are those whose agents do not answer.
    #[error("to found the cluster: {members}")]
    ToFound {
        members: String,
        silent: Vec<MemberName>,
    },
    /// `sign` shows that a cluster existed before, so only an operator may bootstrap a new one.
    #[error("not founding a cluster, since {sign}")]
    EarlierCluster {
        sign: String,
        silent: Vec<MemberName>,
    },
    /// The evidence of an earlier cluster could not be read, for this reason.
    #[error("to learn whether there was an earlier cluster, before founding one: {0}")]
    HistoryUnknown(String),
    /// A restore has fenced some member, and has not finished.
    #[error("for {}, which was begun on {}, to finish", .0.purpose, .0.founder)]
    Fenced(Box<Fence>),
    /// The founders differ in their member lists or their addressing.
    #[error("the members disagree: {0}")]
    Disagreement(String),
    /// Several quorums serve, or members hold data of different clusters or histories.
    #[error("all changes are frozen, since {0}")]
    Split(String),
    /// etcd refuses our reads, so no quorum can be seen.
    #[error("all changes are frozen, since etcd's own authentication is on and refuses this agent")]
    AuthenticationIsOn,
    /// One look showed a split, which may be only an election or a change of members.
    #[error("for the members to agree on their leader and their member list")]
    Unsettled,
    /// Another machine has our member's place.
    #[error("this node serves nothing, since the machine at {address} is member {member}")]
    Displaced { member: MemberName, address: IpAddr },
    /// The member's etcd is stopped where its agent was found, yet the quorum is connected to it.
    #[error(
        "for the etcd that still runs as member {0}, on some other machine, to leave the cluster"
    )]
    StillConnected(MemberName),
    /// Our data could form a quorum of an old, smaller cluster, and `others` may know of a larger.
    #[error(
        "to learn whether the cluster has grown, before starting on data whose only \
         voters are {}: {others}",
        join(voters, ", ")
    )]
    ToAsk {
        voters: BTreeSet<MemberName>,
        others: String,
    },
    /// Our start could let old data outvote this member's.
    #[error("for {0}, which has newer data, to form the quorum before this member starts")]
    NewerDataFirst(MemberName),
    /// Enough other etcds run to be a quorum, none has shown one, and our data may be the newest.
    #[error(
        "to learn whether the others serve without this member's data, which may be newer: {0}"
    )]
    ToSeeQuorum(String),
    /// Our data is damaged, and it is not yet safe to give it up.
    #[error("to replace the data of {member} until {until}: {damage}")]
    ToHeal {
        member: MemberName,
        damage: String,
        until: String,
    },
    /// Another member's data is damaged, and its own agent is to replace it.
    #[error("the data of {member} is bad: {damage}")]
    OtherDamaged { member: MemberName, damage: String },
    /// A member's data is damaged, and the others are no quorum without it.
    #[error("the data of {member} is bad, and no healthy majority can replace it: {damage}")]
    DamagedAlone { member: MemberName, damage: String },
    /// Our data has been replaced so often that the machine is suspect.
    #[error("the data of {member} is bad again, after {times} replacements in a day: {damage}")]
    DamagedAgain {
        member: MemberName,
        damage: String,
        times: usize,
    },
    /// These members' hashes differ, and none is a majority's.
    #[error("the hashes of {0} differ, and no majority says which is right")]
    Mismatch(String),
    /// This voter gave no hash, or one from another compaction.
    #[error("for a hash from {0} that can be compared with the others'")]
    Unchecked(MemberName),
    /// The CORRUPT alarm is raised. `None` if it names no managed member.
    #[error(
        "etcd has raised the alarm CORRUPT for {}, and takes no writes",
        describe_alarmed(.0.as_ref())
    )]
    Corrupt(Option<MemberName>),
    /// The member that CORRUPT names has given up its data, but an unmanaged member blocks its
    /// removal.
    #[error(
        "etcd has raised the alarm CORRUPT for member {member}, and takes no writes; \
         {member} cannot be replaced beside member {unmanaged}, which kubeboot did not add"
    )]
    CorruptBesideUnmanaged { member: MemberName, unmanaged: Id },
    /// Our etcd may run, and has yet to be seen running with a log.
    #[error("for kubelet to start etcd")]
    Starting,
    /// The same, where etcd is the agent's child.
    #[error("for etcd to start")]
    StartingChild,
    /// Our etcd is stopped, and this line of its log says why.
    #[error("etcd exited: {0}")]
    Crashed(String),
    /// Our etcd's port gives neither a status nor a refusal.
    #[error("for etcd to answer ({0})")]
    Unresponsive(String),
    /// No quorum serves, but enough voters may still have their data to form one.
    #[error("for a quorum, without which nothing is changed: {0}")]
    NoQuorum(String),
    /// So many voters report their data gone that no quorum can form.
    #[error("the cluster has lost its quorum for good, so nothing is changed: {0}")]
    QuorumLost(String),
    /// The data directory or the port is in use by something that we have no record of.
    #[error("the volume holds etcd data with no record, or something else listens on etcd's port")]
    Occupied,
    /// Our files were removed under a running etcd, which may hold the last copy of the data.
    #[error("etcd still runs, but its data directory has lost its log")]
    RunningWithoutData,
    /// `kubeboot retire` has taken our member out.
    #[error("member {0} is retired, so this master serves nothing; its data is kept")]
    Retired(MemberName),
    /// We wait to be added to this cluster as a learner, under a new ID.
    #[error("to join cluster {0} as a learner")]
    ToJoin(Id),
    /// A change of members waits because the masters list different members or addressing.
    #[error("for the specs to agree before the membership changes: {0}")]
    ToAgree(String),
    /// Something is awaited of other members, as described.
    #[error("for {0}")]
    ForMembers(String),
    /// A real etcd-manager still runs these members.
    #[error("for etcd-manager to leave {0}, before the membership or the version changes")]
    ForManagers(String),
    /// kops' `etcd-cluster-spec` is not known, or has another size.
    #[error("for kops' etcd-cluster-spec to agree with the members: {0}")]
    ForKopsSpec(String),
    /// A change of members is due, which only the leader's agent makes.
    #[error("for the agent beside the leader, {leader}, to {change}")]
    ForLeader { leader: String, change: String },
    /// A learner cannot be promoted yet.
    #[error(
        "for learner {member} to {}",
        if *started { "catch up" } else { "start: it has never started" }
    )]
    ForLearner { member: MemberName, started: bool },
    /// The ID and peer URL of a member that kubeboot did not add.
    #[error("the membership is left alone, since kubeboot did not add member {0} at {1}")]
    UnmanagedMember(Id, String),
    /// Our pod is to change once the described condition holds.
    #[error("to restart etcd with its new settings, until {0}")]
    ToRestart(String),
    /// Our pod has changed, and its time to become healthy has not run out.
    #[error("for the restarted etcd to become healthy")]
    Restarting,
    /// kubelet has started our etcd from the earlier manifest, and this pass stops it.
    #[error("for etcd to restart again, since kubelet started it from the earlier manifest")]
    RestartingAgain,
    /// Our etcd works, but for this reason it may not be of the new manifest.
    #[error("for kubelet to run etcd from its new manifest, before the turn passes ({0})")]
    ForKubelet(String),
    /// That has outlasted the restart's timeout.
    #[error("kubelet is not seen to run etcd from its new manifest, so the turn stays here ({0})")]
    ManifestNotInUse(String),
    /// Our etcd is back, and the API server beside it is not, for this reason.
    #[error("for this master's API server to answer again, before the turn passes ({0})")]
    ForApiServer(String),
    /// The image in the settings would be an unsafe change of version.
    #[error("keeping the image {current}: {problem}")]
    ImageRefused { current: Image, problem: String },
    /// The pod with this image failed, and the settings still ask for it.
    #[error(
        "the new pod ({0}) did not become healthy, so the earlier one is back and the roll \
         is stopped"
    )]
    RolledBack(Image),
    /// The pod with this image failed, and the rollback has not started either.
    #[error("neither the new pod ({0}) nor the earlier one has started")]
    NeitherPodStarts(Image),
    /// The pod with this image failed, and the cluster's version may be too high to roll back.
    #[error("the new pod ({0}) is not healthy, and etcd no longer allows the earlier version")]
    NoWayBack(Image),
    /// Our etcd reports these alarms, such as NOSPACE.
    #[error("etcd has raised an alarm: {0}")]
    Alarm(String),
}

fn describe_alarmed(member: Option<&MemberName>) -> String {
    match member {
        Some(member) => format!("member {member}"),
        None => "no present member".to_owned(),
    }
}
