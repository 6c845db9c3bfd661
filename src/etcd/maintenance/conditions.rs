//! What maintenance warns of, or cannot put right by itself.

use super::plan::{MIB, percent};
use crate::{
    etcd::state::EtcdStatus,
    host::Space,
    model::{ClusterKey, HostPath, MemberName},
    reconcile::{Assessment, Condition},
};

/// Something wrong with a cluster's use of space.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("the database of {member} is at over {percent}% of its quota of {} MiB", quota / MIB)]
    NearQuota {
        member: MemberName,
        percent: u64,
        quota: u64,
    },
    #[error("the volume at {path} is over {percent}% full")]
    VolumeFilling { path: HostPath, percent: u64 },
    #[error("the database is truly full: compacted and defragmented, it still fills its quota of {} MiB, so etcd takes no writes", quota / MIB)]
    Full { quota: u64 },
    #[error("the database is not defragmented, since that needs {} MiB free at {path}", needed / MIB)]
    NoRoom {
        path: HostPath,
        needed: u64,
        stops_writes: bool,
    },
    #[error("to defragment {member}: {error}")]
    DefragmentationFailed { member: MemberName, error: String },
    #[error("to compact and defragment once more, before NOSPACE can be cleared")]
    BetweenRounds,
    #[error(
        "for every member to serve, with no restart or restore under way, before NOSPACE can be cleared"
    )]
    NotAtRest,
}

/// A problem, with the cluster that its remedy names.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct MaintenanceCondition {
    pub key: ClusterKey,
    pub problem: Problem,
}

impl Condition for MaintenanceCondition {
    fn assess(&self) -> Assessment {
        let key = &self.key;
        match &self.problem {
            Problem::NearQuota { quota, .. } => Assessment::skipped(raise_quota(key, *quota)),
            Problem::Full { quota } => Assessment::blocked(format!(
                "{}; or delete keys, and wait up to 15 minutes: eval \"$(kubeboot etcd env {key})\"; etcdctl del --prefix PREFIX",
                raise_quota(key, *quota)
            )),
            Problem::NoRoom {
                path,
                stops_writes: true,
                ..
            } => Assessment::blocked(make_room(path)),
            Problem::NoRoom { path, .. } | Problem::VolumeFilling { path, .. } => {
                Assessment::skipped(make_room(path))
            }
            Problem::DefragmentationFailed { member, .. } => {
                Assessment::failed(after_failed_defragmentation(member))
            }
            Problem::BetweenRounds => Assessment::Waiting(None),
            Problem::NotAtRest => Assessment::waiting(format!(
                "bring back the member that is down: kubeboot etcd members {key}"
            )),
        }
    }
}

fn raise_quota(key: &ClusterKey, quota: u64) -> String {
    let doubled = quota.saturating_mul(2);
    format!(
        "set `etcdClusters: {{{key}: {{quotaBytes: {doubled}}}}}` in the config file of every master, and restart their agents"
    )
}

fn make_room(path: &HostPath) -> String {
    format!(
        "remove any {path}/var/etcd/*.old-* that you no longer need, or grow the disk and then its filesystem (resize2fs or xfs_growfs)"
    )
}

pub fn after_failed_defragmentation(member: &MemberName) -> String {
    format!(
        "run `kubeboot status` on {member}, and see that its volume has room for a second copy of the database"
    )
}

/// What is filling up, well before it stops writes.
pub fn warnings(
    member: &MemberName,
    status: Option<&EtcdStatus>,
    quota: u64,
    path: &HostPath,
    space: Space,
) -> Vec<Problem> {
    let mut warnings = Vec::new();
    let database = status.map_or(0, |status| percent(status.db_size, quota));
    if database >= 80 {
        warnings.push(Problem::NearQuota {
            member: member.clone(),
            percent: database,
            quota,
        });
    }
    let volume = percent(space.total.saturating_sub(space.free), space.total);
    if volume >= 85 {
        warnings.push(Problem::VolumeFilling {
            path: path.clone(),
            percent: volume.min(95),
        });
    }
    warnings
}
