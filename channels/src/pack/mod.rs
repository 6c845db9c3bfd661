//! Turns manifests as people have them into an entry of a channel.

mod edit;
mod gather;
#[cfg(feature = "fuzzing")]
pub(crate) mod invariants;

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::format::{hash, is_addon_name, range};
use crate::source::open_regular;

const NEW_CHANNEL: &str = "kind: Addons\nspec:\n  addons:\n";

/// Which entry to write.
pub(crate) struct Request<'a> {
    pub addon: &'a str,
    pub id: Option<&'a str>,
    pub kubernetes_version: Option<&'a str>,
}

/// What the channel's entry says afterwards.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Packed {
    pub manifest: String,
    pub manifest_hash: String,
    pub objects: usize,
    pub changed: bool,
    /// The channel had no such entry.
    pub is_new: bool,
}

/// Writes the manifest under a new name, and then replaces the channel. Earlier manifests stay, since an
/// applier may still have the earlier channel.
pub(crate) fn pack(request: &Request, from: &Path, into: &Path, dry_run: bool) -> Result<Packed> {
    let name = request.addon;
    ensure!(
        is_addon_name(name),
        "the name {name:.80} must be 1 to 63 letters, digits, dots, dashes or underscores"
    );
    if let Some(text) = request.kubernetes_version {
        let is_readable = range::contains(text, &semver::Version::new(1, 0, 0)).is_some();
        ensure!(
            is_readable,
            "cannot read the range {text:.80}; write it like \">=1.30.0 <1.32.0\""
        );
    }
    ensure!(
        !into.to_string_lossy().contains("://"),
        "--into is a local file; upload the manifest, and then the channel, afterwards"
    );
    let channel = resolve(into).with_context(|| format!("the directory of {}", into.display()))?;
    let directory = channel.parent().context("--into names no file")?;
    let is_inside = fs::canonicalize(from).is_ok_and(|from| directory.join(name).starts_with(from));
    ensure!(
        !is_inside,
        "the result would go under --from, and be packed too next time; keep the manifests outside the channel's directory"
    );

    let (text, objects) = gather::manifest(from)?;
    let manifest_hash = hash::content_hash(text.as_bytes());
    let manifest = format!("{name}/{manifest_hash:.16}.yaml");

    // Two runs for different addons must not lose each other's entry.
    let lock = File::open(directory)?;
    lock.lock()?;
    let old = read_channel(&channel).with_context(|| format!("cannot read {}", into.display()))?;
    let (new, is_new) = edit::with_entry(&old, request, &manifest, &manifest_hash)
        .with_context(|| into.display().to_string())?;
    let changed = new.as_bytes() != old;
    if !dry_run {
        let path = directory.join(&manifest);
        fs::create_dir_all(directory.join(name))
            .and_then(|()| replace(&path, &text, &channel))
            .with_context(|| format!("cannot write {}", path.display()))?;
        if changed {
            replace(&channel, &new, &channel)
                .with_context(|| format!("cannot write {}", into.display()))?;
        }
    }
    Ok(Packed {
        manifest,
        manifest_hash,
        objects,
        changed,
        is_new,
    })
}

/// The file that a link leads to. Only its directory must exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    if path.exists() {
        return fs::canonicalize(path);
    }
    let path = std::path::absolute(path)?;
    let (directory, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidFilename)?;
    Ok(fs::canonicalize(directory)?.join(name))
}

fn read_channel(path: &Path) -> io::Result<Vec<u8>> {
    if !path.exists() {
        return Ok(NEW_CHANNEL.into());
    }
    let mut bytes = Vec::new();
    open_regular(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Nobody sees half of the file. It is as private as the channel, since it may hold Secrets.
fn replace(path: &Path, text: &str, channel: &Path) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    let mode = fs::metadata(channel).map_or(0o644, |found| found.permissions().mode());
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests;
