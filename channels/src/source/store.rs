//! Reads a file from an object store.

use anyhow::{Result, anyhow};
use kubeboot_store::{Connector, Refusal, Scheme, retry_transient};

use super::{Location, check_size};

pub(super) async fn get(
    stores: &Connector,
    scheme: Scheme,
    location: &Location,
) -> Result<Vec<u8>> {
    let path = location.path();
    let path = path.trim_start_matches('/');
    // On Azure the first directory may be the container, which a store's location must include.
    let (prefix, key) = path.split_once('/').unwrap_or(("", path));
    let directory = kubeboot_store::Location {
        scheme,
        bucket: location.host(),
        prefix: prefix.to_owned(),
    };
    let store = stores.open(directory)?.reader();
    // A single run of the program has no loop that would try again.
    let download = retry_transient(|| store.open(key)).await;
    let mut download = download.map_err(|error| explain(scheme, error))?;
    let mut bytes = Vec::new();
    while let Some(chunk) = download.next().await? {
        check_size(bytes.len() + chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// S3's own text speaks of a node's role, and this program may run anywhere.
fn explain(scheme: Scheme, error: anyhow::Error) -> anyhow::Error {
    match Refusal::of(&error) {
        Some(refusal) if refusal.code.as_deref() == Some("AccessDenied") => {
            anyhow!("AccessDenied: s3:GetObject is not allowed, or the key does not exist")
        }
        Some(refusal) if scheme == Scheme::S3 || scheme.is_s3_look_alike() => anyhow!("{refusal}"),
        _ => error,
    }
}
