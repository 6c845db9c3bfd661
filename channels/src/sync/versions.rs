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
/// Long enough for a master to reboot without the others upgrading addons meanwhile.
const LIFETIME: Duration = Duration::from_secs(300);
/// How often a member publishes a version that has not changed.
pub(super) const REFRESH: Duration = Duration::from_secs(60);

/// The oldest version among our own API server and those of the live members.
pub(crate) async fn oldest_version(reader: &Reader) -> Result<Version, ApiError> {
    let (own, members) = tokio::join!(reader.version(), reader.list::<Lease>(LEASES, MEMBER_LABEL));
    let own = own?;
    let now = Timestamp::now();
    let members = match members {
        // A person's credentials may not reach Leases. A member's do, or it would hold none.
        Err(error) if error.code() == 403 => Vec::new(),
        members => members?,
    };
    let published = |lease: &Lease| {
        let annotations = lease.metadata.annotations.as_ref()?;
        range::release(annotations.get(VERSION_ANNOTATION)?)
    };
    let oldest = members
        .iter()
        .filter(|lease| !is_expired(lease, now))
        .filter_map(published)
        .fold(own.clone(), Version::min);
    if oldest < own {
        tracing::debug!(
            "choosing addons for Kubernetes {oldest}, which another member's API server still runs"
        );
    }
    Ok(oldest)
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
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": name,
            "labels": {MEMBER_LABEL: ""},
            "annotations": {VERSION_ANNOTATION: version.to_string()},
        },
        "spec": {
            "holderIdentity": identity,
            "leaseDurationSeconds": LIFETIME.as_secs(),
            "renewTime": MicroTime(Timestamp::now()),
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
