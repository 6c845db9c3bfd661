//! Reads `s3://bucket/key`.

use anyhow::{Result, anyhow};
use kubeboot_store::{Connector, Refusal, Scheme, retry_transient};

use super::{Location, check_size};

pub(super) async fn get(stores: &Connector, location: &Location) -> Result<Vec<u8>> {
    let bucket = kubeboot_store::Location {
        scheme: Scheme::S3,
        bucket: location.url().host_str().unwrap_or_default().to_owned(),
        prefix: String::new(),
    };
    let store = stores.open(bucket)?.reader();
    let key = location.path();
    // A single run of the program has no loop that would try again.
    let download = retry_transient(|| store.open(&key)).await;
    let mut download = download.map_err(explain)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = download.next().await? {
        check_size(bytes.len() + chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// The store's own text speaks of a node's role, and this program may run anywhere.
fn explain(error: anyhow::Error) -> anyhow::Error {
    match Refusal::of(&error) {
        Some(refusal) if refusal.code.as_deref() == Some("AccessDenied") => {
            anyhow!("AccessDenied: s3:GetObject is not allowed, or the key does not exist")
        }
        Some(refusal) => anyhow!("{refusal}"),
        None => error,
    }
}
