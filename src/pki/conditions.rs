//! What the CA loop reports and waits for.

use jiff::Timestamp;
use kubeboot_store::Scheme;

use super::{
    expiry::Renewal,
    observe::{HOST_CA, VOLUME_CA},
    rotation::Step,
};
use crate::{
    model::{VolumeId, join},
    reconcile::{Assessment, Condition},
    x509::Fingerprint,
};

const HOST_CA_DIRECTORY: &str = "/etc/kubernetes/pki/etcd";

/// The state of a CA or a certificate.
#[derive(Debug, thiserror::Error)]
pub enum PkiCondition {
    #[error("{0}")]
    InUse(Fingerprint),
    #[error("the CA is being rotated, and the masters now {}", .0.aim())]
    Rotating(Step),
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
    #[error("{url} holds {}, which a new master would install", outdated_ca(*.is_same_key))]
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

fn outdated_ca(is_same_key: bool) -> &'static str {
    if is_same_key {
        "an old certificate of the CA"
    } else {
        "another CA"
    }
}

/// How to put the host's CA at `url`, with the store's own tool.
pub(super) fn upload_remedy(url: &str) -> String {
    let cat = format!("cat {HOST_CA}.crt {HOST_CA}.key");
    let (scheme, path) = url.split_once("://").unwrap_or_default();
    match Scheme::named(scheme) {
        Some(Scheme::S3) | None => format!("run `{cat} | aws s3 cp - {url}`"),
        Some(Scheme::Google) => format!("run `{cat} | gcloud storage cp - {url}`"),
        Some(Scheme::Swift) => {
            let (container, key) = path.split_once('/').unwrap_or_default();
            format!("run `{cat} | swift upload --object-name '{key}' '{container}' -`")
        }
        // The URL alone does not tell its account from its container.
        Some(Scheme::Azure) => format!(
            "replace {url} by the output of `{cat}`, with `az storage blob upload --overwrite`"
        ),
        Some(Scheme::DigitalOcean | Scheme::Hetzner | Scheme::Scaleway | Scheme::Linode) => {
            format!(
                "run `{cat} | aws --endpoint-url URL s3 cp - s3://{path}`, with S3_ENDPOINT's URL and keys"
            )
        }
    }
}

impl Condition for PkiCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::InUse(_) => Assessment::Ok,
            Self::Rotating(_) => Assessment::skipped(
                "if `kubeboot pki rotate` is no longer running, run it again on any master",
            ),
            Self::Expiring { renewal, .. } => Assessment::skipped(renewal.in_time()),
            Self::Expired { renewal, .. } | Self::NotYetValid { renewal, .. } => {
                Assessment::blocked(renewal.overdue())
            }
            Self::OtherVolumes(_) => Assessment::waiting(format!(
                "if that volume cannot be brought back, copy ca.crt and ca.key from \
                 {HOST_CA_DIRECTORY} on another master"
            )),
            Self::NeedsShared => Assessment::waiting(format!(
                "run `kubeboot pki init DIR` once (or `kubeboot pki export DIR` on a running \
                 master) and copy ca.crt and ca.key from DIR to {HOST_CA_DIRECTORY} on every \
                 master; or set --state-store; or, to rebuild a cluster from encrypted backups, run \
                 `kubeboot backup restore-keys --identity FILE` on every master"
            )),
            Self::Unreadable(_) | Self::StoreUnreadable(_) => Assessment::Unknown,
            Self::NotSharedYet(_) => Assessment::Skipped(None),
            Self::PinnedElsewhere { .. } => Assessment::blocked(format!(
                "copy that CA's ca.crt and ca.key to {HOST_CA_DIRECTORY}, from another master or \
                 from your backup"
            )),
            Self::TwoCas(..) => Assessment::blocked(format!(
                "if one volume belongs to another cluster, detach it; else join both {VOLUME_CA} \
                 files' certificates in {HOST_CA}.crt, and put the key of one in {HOST_CA}.key"
            )),
            Self::StoreOutdated {
                url,
                is_same_key: true,
            } => Assessment::skipped(upload_remedy(url)),
            // This node's volumes may be from before a rotation.
            Self::StoreOutdated { url, .. } => Assessment::skipped(format!(
                "only if the other masters use this node's CA, {}",
                upload_remedy(url)
            )),
            // The store's may be the only right one, so a blank master never advises overwriting
            // it.
            Self::StoreDiffers(_) => Assessment::skipped(format!(
                "if the other masters use the store's, move ca.crt and ca.key out of \
                 {HOST_CA_DIRECTORY}"
            )),
            Self::Unusable(_) => Assessment::blocked(
                "put the certificate and its unencrypted key there, as PEM, from another master \
                 or from your backup",
            ),
        }
    }
}
