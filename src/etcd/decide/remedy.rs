//! How serious each status is, and what the operator can do about it.

use super::MemberStatus;
use crate::{
    model::{ClusterKey, DnsName, MemberName, join},
    reconcile::Assessment,
};

/// Spells out the commands for one etcd cluster.
#[derive(Clone, Debug)]
pub struct Commands {
    pub key: ClusterKey,
    /// The `--cluster-id`, which destructive commands take as `--confirm`.
    pub cluster: DnsName,
}

impl Commands {
    pub(super) fn etcd(&self, command: &str, gone: &[MemberName]) -> String {
        let gone = if gone.is_empty() {
            String::new()
        } else {
            format!(" --gone {}", join(gone, ","))
        };
        format!(
            "kubeboot etcd {command} {}{gone} --confirm {}",
            self.key, self.cluster
        )
    }

    fn restore(&self, what: &str) -> String {
        format!(
            "kubeboot backup restore {} {what} --confirm {}",
            self.key, self.cluster
        )
    }

    fn etcdctl(&self, arguments: &str) -> String {
        format!(
            "eval \"$(kubeboot etcd env {})\"; etcdctl {arguments}",
            self.key
        )
    }
}

impl MemberStatus {
    /// Whether this status is fine, a wait, blocked or a failure, with the remedy to show.
    pub fn assess(&self, commands: &Commands) -> Assessment {
        const SAME_SETTINGS: &str = "give every master the same member list and etcd settings";
        let rejoin = commands.etcd("rejoin", &[]);
        let recover = commands.etcd("recover", &[]);
        let start = commands.etcd("start", &[]);
        let restore = commands.restore("latest");
        match self {
            Self::Serving { .. } => Assessment::Ok,
            Self::ToFound { silent, .. } if !silent.is_empty() => {
                let verb = if silent.len() == 1 { "is" } else { "are" };
                let found = commands.etcd("found", silent);
                Assessment::waiting(format!(
                    "if {} {verb} gone for good: {found}",
                    join(silent, " and ")
                ))
            }
            Self::EarlierCluster { silent, .. } => Assessment::Blocked(format!(
                "bring its disks back, or: {restore}; to start empty instead: {}",
                commands.etcd("found", silent)
            )),
            Self::Fenced(fence) => Assessment::waiting(format!(
                "if its command was interrupted, run it again on {}; or, there, call it off: {}",
                fence.founder,
                commands.restore("--undo")
            )),
            Self::Disagreement(_) => Assessment::blocked(SAME_SETTINGS),
            Self::ToAgree(_) => Assessment::waiting(SAME_SETTINGS),
            Self::ForManagers(_) => Assessment::waiting(
                "roll those masters onto this image too; or set the image back on this one",
            ),
            Self::ForKopsSpec(_) => Assessment::waiting(
                "change the members in kops' cluster spec, and run `kops update cluster`",
            ),
            Self::Split(_) => Assessment::Blocked(format!(
                "power off any copies of machines, and choose the data to keep; to keep that of \
                 members that serve, on each other master: {rejoin}; to give up theirs for a \
                 member that is kept down, there: {recover}"
            )),
            Self::AuthenticationIsOn => Assessment::Blocked(format!(
                "kubeboot does not support it; turn it off, with the password of etcd's root: {}",
                commands.etcdctl("--user root auth disable")
            )),
            Self::Displaced { address, .. } => Assessment::Blocked(format!(
                "power this node off; or, to use it instead, power off {address} and point the \
                 other masters here"
            )),
            Self::Retired(member) => Assessment::Blocked(format!(
                "switch this machine off; to use the name again, take {member} out of every member \
                 list, and then list it anew with blank volumes"
            )),
            Self::StillConnected(_) => Assessment::waiting(
                "if this lasts, two machines have that name: power off the one that is not wanted",
            ),
            Self::ToAsk { .. } => Assessment::waiting(format!(
                "if they hold newer data but form no quorum, there: {recover}; if they hold none, \
                 here: {start}"
            )),
            Self::ToSeeQuorum(_) => {
                Assessment::waiting(format!("it waits 30 s at most; to start now: {start}"))
            }
            Self::NewerDataFirst(_) => {
                Assessment::waiting(format!("it waits a minute at most; to start now: {start}"))
            }
            Self::ToHeal { .. } => Assessment::waiting(format!("to go ahead regardless: {rejoin}")),
            Self::OtherDamaged { member, .. } => Assessment::Failed(format!(
                "its agent replaces that data; if it does not, on {member}: {rejoin}"
            )),
            Self::DamagedAlone { member, .. } => Assessment::Blocked(format!(
                "bring the other members back, and {member} heals; or, on a master with sound \
                 data: {recover}; or: {restore}"
            )),
            Self::DamagedAgain { member, .. } => Assessment::Blocked(format!(
                "replace the disk or the memory of {member}; or, there: {rejoin}"
            )),
            Self::Mismatch(_) => Assessment::Blocked(format!(
                "bring every member back; or, on the one that you know to be wrong: {rejoin}; or: \
                 {restore}"
            )),
            Self::Unchecked(member) => Assessment::waiting(format!(
                "if this lasts, it may have lost writes; on {member}: {rejoin}"
            )),
            Self::Corrupt(Some(member)) => Assessment::Blocked(format!("on {member}: {rejoin}")),
            Self::Corrupt(None) => Assessment::Blocked(format!(
                "once `kubeboot etcd members` finds no hash that differs: {}",
                commands.etcdctl("alarm disarm")
            )),
            Self::CorruptBesideUnmanaged { unmanaged, .. } => Assessment::Blocked(format!(
                "remove that member, at least until the alarm has gone: {}",
                commands.etcdctl(&format!("member remove {unmanaged}"))
            )),
            Self::Alarm(_) => Assessment::blocked(
                "the leader's agent clears NOSPACE if it can; else delete keys, or raise \
                 quotaBytes under etcdClusters",
            ),
            Self::QuorumLost(_) => Assessment::Blocked(format!(
                "bring the lost disks back; or, on a master that has its data: {recover}; or: \
                 {restore}"
            )),
            Self::NoQuorum(_) => Assessment::waiting(format!(
                "bring back any master that is down; if that cannot be done or does not help, \
                 then on the one with the newest data: {recover}"
            )),
            Self::Starting => Assessment::waiting("if this lasts, see kubelet's log"),
            Self::Crashed(_) => Assessment::Failed(format!(
                "mend what it names; if that is its data, and the other members serve: {rejoin}"
            )),
            Self::Unresponsive(_) => Assessment::waiting(format!(
                "if this lasts, see its log under /var/log/containers; if its data is at fault, \
                 and the others serve: {rejoin}"
            )),
            Self::Occupied => Assessment::Blocked(format!(
                "stop what listens there, or put the record back; to move that data aside and \
                 join the others: {rejoin}"
            )),
            Self::RunningWithoutData => Assessment::Blocked(format!(
                "save it now, while it runs: {}",
                commands.etcdctl(&format!("snapshot save /root/{}.db", commands.key))
            )),
            Self::UnmanagedMember(id, _) => Assessment::Blocked(format!(
                "if it is not wanted: {}",
                commands.etcdctl(&format!("member remove {id}"))
            )),
            Self::ForApiServer(_) => Assessment::waiting(
                "if this lasts, see the API server's log; after --etcd-restart-timeout the earlier \
                 pod comes back",
            ),
            Self::ImageRefused { .. } => Assessment::blocked("change --etcd-image"),
            Self::RolledBack(_) => Assessment::blocked(
                "correct the setting; to try the same one again, set it back first",
            ),
            Self::NeitherPodStarts(_) => Assessment::Blocked(format!(
                "see kubelet's log, and correct the setting; if that does not help, and the other \
                 members serve: {rejoin}"
            )),
            Self::ManifestNotInUse(_) => Assessment::blocked(
                "see the logs of kubelet and the container runtime; if this outlasts their repair, \
                 restart kubeboot",
            ),
            Self::NoWayBack(_) => Assessment::blocked(
                "see the pod's log, and set --etcd-image to a working image of the new version",
            ),
            Self::ToFound { .. }
            | Self::HistoryUnknown(_)
            | Self::Unsettled
            | Self::ToJoin(_)
            | Self::ForMembers(_)
            | Self::ForLeader { .. }
            | Self::ForLearner { .. }
            | Self::ToRestart(_)
            | Self::RestartingAgain
            | Self::ForKubelet(_)
            | Self::StartingChild
            | Self::Restarting => Assessment::Waiting(None),
        }
    }
}
