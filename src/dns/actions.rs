//! What the DNS loop does and waits for.

use std::net::IpAddr;

use super::{
    etcd_hosts::Detached,
    hosts::{self, HostsFile},
    wanted::Addresses,
};
use crate::{
    model::{DnsName, ETCD_HOSTS_FILE, RecordChange, join},
    reconcile::{Action, Assessment, Change, Condition, diff},
};

/// What kops creates records with, so that nobody caches "no such name".
const PLACEHOLDERS: [&str; 2] = ["203.0.113.123", "fd00:dead:add::"];
/// Beyond this many bytes, a diff shows only our own lines.
const LONG_HOSTS_FILE: usize = 256 << 10;

/// A change to the hosts files or to a zone.
#[derive(Clone)]
pub enum DnsAction {
    /// `old` is `None` if there is no such file. `with_copy` writes etcd's copy too.
    WriteHosts {
        old: Option<HostsFile>,
        new: HostsFile,
        with_copy: bool,
    },
    /// Writes etcd's copy alone.
    CopyHosts(HostsFile),
    /// One action for all names, so that a provider can send each zone a single request.
    Publish(Vec<RecordChange>),
    /// Removes the records of former members.
    Delete(Vec<RecordChange>),
}

/// For a message. It points out kops' placeholders.
pub fn describe_addresses(addresses: &Addresses) -> String {
    if addresses.is_empty() {
        return "nothing".to_owned();
    }
    let listed = join(addresses, " and ");
    if addresses.iter().all(is_placeholder) {
        return format!("kops' placeholder {listed}");
    }
    listed
}

fn is_placeholder(address: &IpAddr) -> bool {
    PLACEHOLDERS.contains(&address.to_string().as_str())
}

impl Action for DnsAction {
    fn describe(&self) -> Change {
        match self {
            Self::WriteHosts { old, new, .. } => {
                let is_long = new.0.len() > LONG_HOSTS_FILE;
                let old = old
                    .as_ref()
                    .map(|old| old.excerpt(is_long))
                    .unwrap_or_default();
                Change::new(
                    "write",
                    format!("write kubeboot's block in {}", hosts::PATH),
                    "its names or addresses differ",
                )
                .with_diff(diff(&old, &new.excerpt(is_long)))
            }
            Self::CopyHosts(_) => Change::new(
                "write",
                format!("copy {} to {ETCD_HOSTS_FILE}", hosts::PATH),
                "etcd reads that copy",
            ),
            Self::Publish(changes) => {
                let mut summaries = Vec::new();
                let mut reasons = Vec::new();
                for change in changes {
                    let new = describe_addresses(&change.addresses);
                    let old = describe_addresses(&change.found.addresses());
                    summaries.push(format!("{} at {new}", change.name));
                    reasons.push(format!("zone {} has {old}", change.found.zone));
                }
                let summary = format!("point {}", summaries.join(", "));
                Change::new("publish", summary, reasons.join("; "))
            }
            Self::Delete(changes) => {
                let names = join(changes.iter().map(|change| &change.name), ", ");
                let summary = format!("delete the record of {names}");
                Change::new("unpublish", summary, "the cluster has no such member now")
            }
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::WriteHosts { .. } | Self::CopyHosts(_) => {
                "make that file writable: check `df` for room, \
                 `findmnt -T` for a read-only mount, and `lsattr` for the immutable flag"
                    .to_owned()
            }
            Self::Publish(_) | Self::Delete(_) => "let this node change the zone: \
                 on Route 53, grant its role route53:ChangeResourceRecordSets; \
                 on an RFC 2136 server, allow updates with the key in --dns-tsig-key-file"
                .to_owned(),
        }
    }
}

/// What a name waits for, or why it cannot be kept.
#[derive(Debug, thiserror::Error)]
pub enum DnsCondition {
    #[error("{0}")]
    InPlace(String),
    #[error("for a master to point {0} at; until then it stays as it is")]
    NoMasters(DnsName),
    #[error("for etcd's members to say that this master is not retired, before it keeps {0}")]
    Unasked(DnsName),
    #[error("for the change to {0} to reach all of the zone's servers")]
    Spreading(DnsName),
    #[error(
        "for {name} to resolve to {}: it is stale, and gives {}",
        describe_addresses(wanted),
        describe_addresses(found)
    )]
    Stale {
        name: DnsName,
        wanted: Addresses,
        found: Addresses,
    },
    #[error(
        "{name} is shadowed: line {line} of {} says {found}, in conflict with {}",
        hosts::PATH,
        describe_addresses(wanted)
    )]
    Shadowed {
        name: DnsName,
        line: usize,
        found: IpAddr,
        wanted: Addresses,
    },
    #[error("cannot keep {name}: {problem}")]
    Unkeepable { name: DnsName, problem: String },
    #[error("cannot check how {name} resolves: {problem}")]
    Unchecked { name: DnsName, problem: String },
    #[error("{0}")]
    ZoneUnreadable(String),
    #[error(
        "the hosts file was replaced under the running etcd of {}, \
         which will not see a member move",
        .0.key
    )]
    Detached(Detached),
}

impl Condition for DnsCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::InPlace(_) => Assessment::Ok,
            Self::NoMasters(_) | Self::Unasked(_) | Self::Spreading(_) => Assessment::Waiting(None),
            Self::Stale { name, .. } => Assessment::waiting(format!(
                "if this lasts, correct the record of {name} in the zone \
                 that the servers in /etc/resolv.conf answer from"
            )),
            Self::Shadowed { name, line, .. } => {
                Assessment::blocked(format!("remove {name} from line {line} of {}", hosts::PATH))
            }
            Self::Unkeepable { name, .. } => Assessment::blocked(format!(
                "delete any CNAME, alias or routed record at {name}; \
                 if the zone is at fault, name one that holds it in \
                 --dns-zone-name or --dns-zone-id, and restart the agent"
            )),
            Self::Detached(Detached { pid, .. }) => Assessment::blocked(format!(
                "on one master at a time, run `kubeboot etcd safe-to-stop && kill {pid}`: \
                 kubelet starts etcd again with the present file. \
                 With fewer than three members, run only the kill, which is a short outage"
            )),
            Self::Unchecked { .. } | Self::ZoneUnreadable(_) => Assessment::Unknown,
        }
    }
}
