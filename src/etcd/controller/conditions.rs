//! What the controller of one etcd cluster waits for or warns of.

use std::net::IpAddr;

use crate::{
    etcd::{
        decide::{Commands, MemberStatus, Objection},
        state::Addressing,
    },
    model::{DnsName, HostPath, MemberName},
    reconcile::{Assessment, Condition},
};

/// One row about a cluster in `kubeboot status`.
#[derive(Debug, thiserror::Error)]
pub enum EtcdCondition {
    #[error("{0}")]
    Cluster(MemberStatus, Commands),
    #[error("{0}")]
    Objection(Objection),
    #[error("the machine at {address} also answers as member {member}, and is ignored")]
    Rival { member: MemberName, address: IpAddr },
    #[error("for the retirement of {0} to finish")]
    Retiring(MemberName, DnsName),
    #[error("{0} is retired, and the member list still names it")]
    StillListed(MemberName),
    #[error("the members' quotas differ, and the smallest stops every write: {0}")]
    UnequalQuotas(String),
    #[error("etcd-manager still runs {0}, so the membership and the version stay as they are")]
    BesideManagers(String),
    #[error("the other members dial this one at {0}, but this machine's address is {1}")]
    OtherAddress(String, IpAddr),
    #[error("{0} is a file and not kubeboot's link, so something else manages this etcd")]
    ForeignManifest(HostPath),
    #[error(
        "keeping {0}, with which the cluster was founded, though --cluster-id, \
         --dns-internal-suffix and the ports now give {1}"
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
            Self::Cluster(status, commands) => status.assess(commands),
            Self::Objection(objection) => objection.assess(),
            Self::Rival { address, .. } => Assessment::skipped(format!(
                "if that machine is not wanted, power off {address}"
            )),
            Self::Retiring(member, cluster) => Assessment::waiting(format!(
                "if its command was interrupted, then on a master that stays: kubeboot retire \
                 {member} --confirm {cluster}"
            )),
            Self::StillListed(member) => Assessment::skipped(format!(
                "take {member} out of the list on every master; until then the name cannot be used \
                 again"
            )),
            Self::UnequalQuotas(_) => {
                Assessment::skipped("give every master the same quotaBytes under etcdClusters")
            }
            Self::BesideManagers(_) => Assessment::skipped("finish the roll"),
            Self::OtherAddress(..) => Assessment::blocked(
                "give this machine that address; or, if the other members serve, use `kubeboot \
                 etcd rejoin` here",
            ),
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
