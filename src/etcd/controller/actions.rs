//! What the controller of one etcd cluster does and waits for.

use std::{net::IpAddr, time::Duration};

use crate::{
    etcd::{
        backup::BackupJob,
        client::Endpoint,
        decide::{Commands, MemberStatus, Step},
        disk::Layout,
        pod::PodStep,
        state::{Addressing, Provenance, Record},
    },
    model::{DnsName, HostPath, MemberName},
    reconcile::{Action, Assessment, Change, Condition, Timeout, diff},
    x509::Fingerprint,
};

#[derive(Clone)]
pub enum EtcdAction {
    Pod(Layout, PodStep),
    /// Replaces the record, provided that it is still `old` and, if so marked, that etcd is still stopped.
    Store {
        layout: Layout,
        old: Option<Box<Record>>,
        new: Box<Record>,
        summary: String,
        reason: String,
        provenance: Option<Box<Provenance>>,
        move_data_aside: bool,
        provided_stopped: bool,
    },
    /// Its failure holds nothing up: a store that is down must not stop a repair.
    Backup {
        take: BackupJob,
        before: Step,
    },
    /// Asks etcd, at `endpoint`, for a change to the cluster of `record`.
    Change {
        step: Step,
        endpoint: Endpoint,
        record: Box<Record>,
    },
}

fn shown(record: &Record) -> String {
    record
        .to_yaml()
        .unwrap_or_else(|error| format!("{error:#}\n"))
}

impl Action for EtcdAction {
    fn describe(&self) -> Change {
        match self {
            Self::Pod(_, PodStep::Write(edit)) => edit.describe(),
            Self::Pod(layout, PodStep::CreateDataDirectory) => Change::new(
                "mkdir",
                format!("create {}", layout.data()),
                "etcd keeps its data there",
            ),
            Self::Pod(layout, PodStep::Link { reason, .. }) => Change::new(
                "link",
                format!("link {} to {}", layout.link(), layout.manifest()),
                *reason,
            ),
            Self::Pod(layout, PodStep::Hold { .. }) => Self::Pod(
                layout.clone(),
                PodStep::Unlink {
                    reason: "this member must not start now",
                },
            )
            .describe(),
            Self::Pod(layout, PodStep::Unlink { reason }) => Change::new(
                "unlink",
                format!("remove the link {}", layout.link()),
                *reason,
            ),
            Self::Pod(layout, PodStep::Restart { manifest, .. }) => Change {
                action: "restart",
                summary: format!("stop etcd, write {} and start it again", layout.manifest()),
                ..manifest.describe()
            },
            Self::Store {
                layout,
                old,
                new,
                summary,
                reason,
                move_data_aside,
                ..
            } => {
                let aside = if *move_data_aside {
                    format!(", after moving {} aside", layout.data())
                } else {
                    String::new()
                };
                let old = old.as_deref().map(shown).unwrap_or_default();
                let diff = Some(diff(&old, &shown(new))).filter(|diff| !diff.is_empty());
                Change {
                    diff,
                    ..Change::new("record", format!("{summary}{aside}"), reason)
                }
            }
            Self::Backup { before, .. } => {
                let (next, why) = (before.summary(), before.reason());
                Change::new(
                    "backup",
                    "take a backup",
                    format!("it is about to {next}, since {why}"),
                )
                .then(next)
            }
            Self::Change { step, .. } => {
                let action = match step {
                    Step::Store { .. } => "record",
                    Step::AddLearner { .. } => "add-learner",
                    Step::Promote { .. } => "promote",
                    Step::Remove { .. } => "remove-member",
                    Step::MoveLeader { .. } => "move-leader",
                    Step::Disarm { .. } => "disarm",
                };
                Change::new(action, step.summary(), step.reason())
            }
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Pod(_, PodStep::Restart { .. }) => {
                "check that kubelet runs, and see its log".to_owned()
            }
            Self::Pod(layout, _) | Self::Store { layout, .. } => {
                format!(
                    "check that {} and the root disk are writable and have room",
                    layout.mount.path
                )
            }
            Self::Backup { .. } => "check the backup store".to_owned(),
            Self::Change { .. } => {
                "etcd refuses changes while a member is down; see which: kubeboot etcd members"
                    .to_owned()
            }
        }
    }

    fn timeout(&self) -> Timeout {
        match self {
            // Stopping halfway would leave etcd down.
            Self::Pod(_, PodStep::Restart { .. }) => Timeout::ToTheEnd,
            Self::Backup { .. } => Timeout::Unlimited,
            Self::Change { .. } => Timeout::Within(Duration::from_secs(15)),
            _ => Timeout::Within(Duration::from_secs(60)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EtcdCondition {
    #[error("{0}")]
    Cluster(MemberStatus, Commands),
    #[error("for the cluster's CA")]
    NoCa,
    #[error("for the cloud to say where the masters are")]
    NoDirectory,
    #[error("the volume was set up with the CA {pinned}, but the node has {found}")]
    OtherCa {
        pinned: Fingerprint,
        found: Fingerprint,
    },
    #[error("the volume holds a member of cluster {held}, but this node is set to {configured}")]
    OtherCluster { held: DnsName, configured: DnsName },
    #[error("the machine at {address} also answers as member {member}, and is ignored")]
    Rival { member: MemberName, address: IpAddr },
    #[error("the members' quotas differ, and the smallest stops every write: {0}")]
    UnequalQuotas(String),
    #[error("the cluster was founded with TLS, but --etcd-plain-http is set")]
    NotPlain,
    #[error("{0} is a file and not kubeboot's link, so something else manages this etcd")]
    ForeignManifest(HostPath),
    #[error(
        "keeping {0}, with which the cluster was founded, though --cluster-id, --dns-internal-suffix and the ports now give {1}"
    )]
    FrozenAddressing(Addressing, Addressing),
    #[error("it uses plain HTTP: whoever can reach its ports can read and change everything in it")]
    PlainHttp { is_asked_for: bool },
    #[error(
        "member {member} has moved to {announced}, but `peers` or the cloud still says {listed}"
    )]
    Moved {
        member: MemberName,
        announced: IpAddr,
        listed: IpAddr,
    },
}

impl Condition for EtcdCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Cluster(standing, commands) => standing.assess(commands),
            Self::OtherCluster { held, .. } => {
                Assessment::Blocked(format!("nothing was changed; set --cluster-id to {held}"))
            }
            Self::Rival { address, .. } => Assessment::skipped(format!(
                "if that machine is not wanted, power off {address}"
            )),
            Self::UnequalQuotas(_) => {
                Assessment::skipped("give every master the same quotaBytes under etcdClusters")
            }
            Self::NoCa | Self::NoDirectory => Assessment::Waiting(None),
            Self::OtherCa { .. } => Assessment::blocked(
                "nothing was changed; put that CA, or a bundle that still holds it, in /etc/kubernetes/pki/etcd",
            ),
            Self::NotPlain => Assessment::blocked("remove --etcd-plain-http"),
            Self::ForeignManifest(_) => Assessment::blocked(
                "nothing was changed; move that file away if kubeboot is to run this member",
            ),
            Self::PlainHttp {
                is_asked_for: false,
            } => Assessment::skipped(
                "set --etcd-plain-http, without which a blank replacement cannot join",
            ),
            Self::FrozenAddressing(..) | Self::PlainHttp { .. } | Self::Moved { .. } => {
                Assessment::Skipped(None)
            }
        }
    }
}
