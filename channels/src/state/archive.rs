//! A release's objects, compressed, in as many Secrets as they need. Calls here take CPU time.

use std::io::{self, Read};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::AddonId;
use super::history::Release;
use crate::format::manifest::Manifest;
use crate::object::Object;

pub(crate) const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
pub(super) const PREFIX: &str = "channels-release-";
const LABEL: &str = "channels.kubeboot.io/release-of";
const TYPE: &str = "channels.kubeboot.io/release.v1";
const KEY: &str = "objects.json.gz";
const HASH_KEY: &str = "contentHash";
/// A Secret holds 1 MiB.
const PART_BYTES: usize = 1_000_000;
/// As much as all manifests may take.
const MAX_BYTES: u64 = 128 << 20;

/// Objects, each with the namespace that it went to. Whoever rolls back may have another default.
pub(crate) type Objects = Vec<(String, Arc<Object>)>;

/// Selects the Secrets of all of an addon's releases.
pub(crate) fn selector(addon: &AddonId) -> String {
    format!("{LABEL}={}", addon.digest())
}

/// The names of a release's Secrets, in order.
pub(crate) fn names(addon: &AddonId, release: &Release) -> impl Iterator<Item = String> {
    (0..release.parts).map(|part| name(addon, release, part.into()))
}

fn name(addon: &AddonId, release: &Release, part: usize) -> String {
    format!("{PREFIX}{}-{}-{part}", addon.slug(), release.number)
}

/// The Secrets that hold these objects.
pub(crate) fn pack(addon: &AddonId, release: &Release, objects: &Objects) -> Vec<Value> {
    let mut lines = String::new();
    for (namespace, object) in objects {
        let mut value = object.value();
        if !namespace.is_empty() {
            value["metadata"]["namespace"] = namespace.as_str().into();
        }
        lines += &format!("{value}\n");
    }
    let secret = |(part, bytes)| {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": TYPE,
            "metadata": {"name": name(addon, release, part), "labels": {LABEL: addon.digest()}},
            "data": {KEY: BASE64_STANDARD.encode(bytes), HASH_KEY: BASE64_STANDARD.encode(&release.content_hash)},
        })
    };
    compress(lines.as_bytes())
        .chunks(PART_BYTES)
        .enumerate()
        .map(secret)
        .collect()
}

/// `None` unless these are all of the release's Secrets, and undamaged.
pub(crate) fn unpack(release: &Release, secrets: Vec<Secret>) -> Option<Manifest> {
    let mut packed = Vec::new();
    for secret in secrets {
        let data = secret.data?;
        if data.get(HASH_KEY)?.0 != release.content_hash.as_bytes() {
            return None;
        }
        packed.extend(&data.get(KEY)?.0);
    }
    let manifest = Manifest::parse(&decompress(&packed).ok()?, release.verified).ok()?;
    Some(Manifest {
        content_hash: release.content_hash.clone(),
        ..manifest
    })
}

pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    // Memory cannot fail to be read.
    GzEncoder::new(bytes, Compression::new(3))
        .read_to_end(&mut packed)
        .ok();
    packed
}

pub(super) fn decompress(packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed)
        .take(MAX_BYTES)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 == MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}
