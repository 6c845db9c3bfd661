//! Each member publishes the version of its own API server, and the oldest picks the addons.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use semver::Version;
use serde_json::json;

use super::LEASES;
use crate::api::{ApiError, Reader, Writer};
use crate::format::{hash, range};
use crate::plan::memory::after;

const MEMBER_LABEL: &str = "channels.kubeboot.io/member";
const VERSION_ANNOTATION: &str = "channels.kubeboot.io/kubernetes-version";
/// Repeats the time of the renewal. Release 0.1.0 renews without it, even where it finds one.
const SHEETS_ANNOTATION: &str = "channels.kubeboot.io/reads-sheets-at";
/// Long enough for a master to reboot without the others upgrading addons meanwhile.
const LIFETIME: Duration = Duration::from_secs(300);
/// How often a member publishes a version that has not changed.
pub(super) const REFRESH: Duration = Duration::from_secs(60);

/// What the live members' Leases say.
#[derive(PartialEq)]
pub(crate) struct Members {
    /// Among our own API server and theirs.
    pub oldest_version: Version,
    /// Whether one is of release 0.1.0. `None` if the credentials cannot tell.
    pub has_old_applier: Option<bool>,
}

impl Members {
    pub async fn read(reader: &Reader) -> Result<Self, ApiError> {
        let (own, leases) =
            tokio::join!(reader.version(), reader.list::<Lease>(LEASES, MEMBER_LABEL));
        let own = own?;
        let mut leases = match leases {
            // A person's credentials may not reach Leases. A member's do, or it would hold none.
            Err(error) if error.code() == 403 => {
                return Ok(Self {
                    oldest_version: own,
                    has_old_applier: None,
                });
            }
            leases => leases?,
        };
        let now = Timestamp::now();
        leases.retain(|lease| !is_expired(lease, now));
        let published = leases
            .iter()
            .filter_map(|lease| range::release(annotation(lease, VERSION_ANNOTATION)?));
        let oldest_version = published.fold(own.clone(), Version::min);
        if oldest_version < own {
            tracing::debug!(
                "choosing addons for Kubernetes {oldest_version}, which another member's API server still runs"
            );
        }
        Ok(Self {
            oldest_version,
            has_old_applier: Some(!leases.iter().all(reads_sheets)),
        })
    }
}

fn annotation<'a>(lease: &'a Lease, key: &str) -> Option<&'a str> {
    Some(lease.metadata.annotations.as_ref()?.get(key)?)
}

fn reads_sheets(lease: &Lease) -> bool {
    let claimed = annotation(lease, SHEETS_ANNOTATION).and_then(|time| time.parse().ok());
    claimed.is_some()
        && claimed.map(MicroTime) == lease.spec.as_ref().and_then(|spec| spec.renew_time.clone())
}

fn is_expired(lease: &Lease, now: Timestamp) -> bool {
    let renewed = lease
        .spec
        .as_ref()
        .and_then(|spec| spec.renew_time.as_ref());
    renewed.is_none_or(|renewed| after(renewed.0, LIFETIME) < now)
}

/// Writes this member's own Lease, annotated with its API server's version.
pub(super) async fn publish(
    writer: &Writer,
    identity: &str,
    version: &Version,
) -> Result<(), ApiError> {
    let name = format!("channels-{}", &hash::sha256(identity.as_bytes())[..12]);
    let now = MicroTime(Timestamp::now());
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": name,
            "labels": {MEMBER_LABEL: ""},
            "annotations": {VERSION_ANNOTATION: version.to_string(), SHEETS_ANNOTATION: now},
        },
        "spec": {
            "holderIdentity": identity,
            "leaseDurationSeconds": LIFETIME.as_secs(),
            "renewTime": now,
        },
    });
    writer.upsert(LEASES, &name, &lease).await.map(drop)
}

/// Deletes the expired Leases of members, which would pile up as masters are replaced.
pub(super) async fn forget_departed(writer: &Writer) -> Result<(), ApiError> {
    for lease in writer.reader().list::<Lease>(LEASES, MEMBER_LABEL).await? {
        if is_expired(&lease, Timestamp::now())
            && let Some(name) = lease.metadata.name
            && let Some(uid) = lease.metadata.uid
        {
            writer.delete(&format!("{LEASES}/{name}"), &uid).await?;
        }
    }
    Ok(())
}
