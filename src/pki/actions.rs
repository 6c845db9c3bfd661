//! What the CA loop does and waits for.

use jiff::Timestamp;

use super::observe::HOST_CA;
use crate::{
    host::FileEdit,
    model::{HostPath, Mount, VolumeId, join},
    reconcile::{Action, Assessment, Change, Condition, Plan},
    x509::{Authority, Fingerprint},
};

pub const SUBJECT: &str = "pki";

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
    #[error("{what} expires at {at}, and kubeboot does not renew it")]
    Expiring { what: String, at: Timestamp },
    #[error("{what} expired at {at}")]
    Expired { what: String, at: Timestamp },
}

impl Action for PkiAction {
    fn describe(&self) -> Change {
        match self {
            Self::Write(edit) => edit.describe(),
            Self::Confirm { note, .. } => {
                Change::new("remove", format!("remove {note}"), "every volume has been seen, so the CA is final")
            }
            Self::Share { url, .. } => Change::new(
                "share-ca",
                format!("store the CA at {url} (secret, not shown)"),
                "the state store has none",
            )
            .then("install whichever CA reached the store first"),
        }
    }

    fn remedy(&self) -> String {
        "check that the place it writes to has room, and may be written".to_owned()
    }
}

impl Condition for PkiCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::InUse(_) => Assessment::Ok,
            Self::Expiring { .. } => Assessment::skipped("have its issuer renew it"),
            Self::Expired { .. } => Assessment::blocked("have its issuer renew it"),
            Self::OtherVolumes(_) => Assessment::Waiting(None),
            Self::NeedsShared => Assessment::waiting(
                "run `kubeboot pki init DIR` once (or `kubeboot pki export DIR` on a running master) and copy DIR \
                 to /etc/kubernetes/pki/etcd on every master; or set --state-store",
            ),
            Self::Unreadable(_) | Self::StoreUnreadable(_) => Assessment::Unknown,
            Self::PinnedElsewhere { .. } | Self::TwoCas(..) => {
                Assessment::Blocked(format!("put the cluster's CA at {HOST_CA}.crt and .key"))
            }
            Self::Unusable(_) => Assessment::blocked("put a sound copy of that file in its place"),
        }
    }
}
