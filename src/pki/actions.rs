//! What the CA loop does and waits for.

use jiff::Timestamp;

use super::{
    expiry::Renewal,
    observe::{HOST_CA, VOLUME_CA},
};
use crate::{
    host::FileEdit,
    model::{HostPath, Mount, VolumeId, join},
    reconcile::{Action, Assessment, Change, Condition, Plan},
    x509::{Authority, Fingerprint},
};

const HOST_CA_DIRECTORY: &str = "/etc/kubernetes/pki/etcd";

pub type PkiPlan = Plan<PkiAction, PkiCondition>;

#[derive(Clone)]
pub enum PkiAction {
    Write(FileEdit),
    /// Drops the note that a CA is provisional.
    Confirm {
        volume: Mount,
        note: HostPath,
    },
    /// Puts a CA in the state store, unless one is there by then.
    Share {
        authority: Authority,
        url: String,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum PkiCondition {
    #[error("{0}")]
    InUse(Fingerprint),
    #[error("for volume {} before making a CA, since it may hold one", join(.0, " and "))]
    OtherVolumes(Vec<VolumeId>),
    #[error("for a CA that all masters share; none is at {HOST_CA}.crt")]
    NeedsShared,
    #[error("volume {volume} was set up with the CA {pin}, which is nowhere on this node")]
    PinnedElsewhere { volume: VolumeId, pin: Fingerprint },
    #[error("volumes {0} and {1} hold different CAs")]
    TwoCas(VolumeId, VolumeId),
    #[error("cannot use {0}")]
    Unusable(String),
    #[error("{0}")]
    Unreadable(String),
    #[error("the state store cannot be read: {0}")]
    StoreUnreadable(String),
    #[error("the CA stays out of the state store until volume {} is read", join(.0, " and "))]
    NotSharedYet(Vec<VolumeId>),
    #[error("{url} holds {}, which a new master would install", if *.is_same_key { "an old certificate of the CA" } else { "another CA" })]
    StoreOutdated { url: String, is_same_key: bool },
    #[error("{0} holds another CA than this node, whose volumes use neither yet")]
    StoreDiffers(String),
    #[error("{what} expires at {at}, and kubeboot does not renew it")]
    Expiring {
        what: String,
        at: Timestamp,
        renewal: Renewal,
    },
    #[error("{what} expired at {at}")]
    Expired {
        what: String,
        at: Timestamp,
        renewal: Renewal,
    },
    #[error("{what} is not valid until {at}")]
    NotYetValid {
        what: String,
        at: Timestamp,
        renewal: Renewal,
    },
}

impl Action for PkiAction {
    fn describe(&self) -> Change {
        match self {
            Self::Write(edit) => edit.describe(),
            Self::Confirm { note, .. } => Change::new(
                "remove",
                format!("remove {note}"),
                "every volume has been seen, so the CA is final",
            ),
            Self::Share { url, .. } => Change::new(
                "share-ca",
                format!("store the CA at {url} (secret, not shown)"),
                "the state store has none",
            )
            .then("install whichever CA reached the store first"),
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Write(edit) => edit.remedy(),
            Self::Confirm { volume, .. } => {
                format!("check that {} is mounted and writable", volume.path)
            }
            Self::Share { url, .. } => {
                format!(
                    "check that the bucket exists, and grant this node's role s3:PutObject on {url}"
                )
            }
        }
    }
}

impl Condition for PkiCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::InUse(_) => Assessment::Ok,
            Self::Expiring { renewal, .. } => Assessment::skipped(renewal.in_time()),
            Self::Expired { renewal, .. } | Self::NotYetValid { renewal, .. } => {
                Assessment::blocked(renewal.overdue())
            }
            Self::OtherVolumes(_) => Assessment::waiting(format!(
                "if that volume cannot be brought back, copy ca.crt and ca.key from {HOST_CA_DIRECTORY} on another master"
            )),
            Self::NeedsShared => Assessment::waiting(format!(
                "run `kubeboot pki init DIR` once (or `kubeboot pki export DIR` on a running master) and copy ca.crt and \
                 ca.key from DIR to {HOST_CA_DIRECTORY} on every master; or set --state-store"
            )),
            Self::Unreadable(_) | Self::StoreUnreadable(_) => Assessment::Unknown,
            Self::NotSharedYet(_) => Assessment::Skipped(None),
            Self::PinnedElsewhere { .. } => Assessment::blocked(format!(
                "copy that CA's ca.crt and ca.key to {HOST_CA_DIRECTORY}, from another master or from your backup"
            )),
            Self::TwoCas(..) => Assessment::blocked(format!(
                "if one volume belongs to another cluster, detach it; else join both {VOLUME_CA} files' certificates in \
                 {HOST_CA}.crt, and put the key of one in {HOST_CA}.key"
            )),
            Self::StoreOutdated { url, .. } => Assessment::skipped(format!(
                "run `cat {HOST_CA}.crt {HOST_CA}.key | aws s3 cp - {url}`"
            )),
            // The store's may be the only right one, so a blank master never advises overwriting it.
            Self::StoreDiffers(_) => Assessment::skipped(format!(
                "if the other masters use the store's, move ca.crt and ca.key out of {HOST_CA_DIRECTORY}"
            )),
            Self::Unusable(_) => Assessment::blocked(
                "put the certificate and its unencrypted key there, as PEM, from another master or from your backup",
            ),
        }
    }
}
