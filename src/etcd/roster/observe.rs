//! What a mounted volume holds of etcd: specs, records, and data that is someone else's.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::spec::parse_spec;
use crate::{
    etcd::{
        layout::{DATA_PARENT, Layout, RECORDS, SPECS},
        record::Record,
    },
    host::Host,
    model::{ClusterKey, HostPath, MemberName, MemberSpec, Mount, Ports},
};

#[derive(Default)]
pub struct Stored {
    /// The spec and its text.
    pub spec: Option<(MemberSpec, String)>,
    pub recorded_member: Option<MemberName>,
    pub is_plain: bool,
    /// The record to write for a member that protokube ran.
    pub inherited: Option<Record>,
}

pub struct Contents {
    pub clusters: BTreeMap<ClusterKey, Result<Stored, String>>,
    /// Files that seem meant as specs, but are not named `<key>.yaml`.
    pub misnamed: BTreeMap<ClusterKey, HostPath>,
    /// etcd data that kubeboot has no record of, in words.
    pub foreign: Option<String>,
}

pub fn observe(host: &Host, mount: &Mount, known: &BTreeMap<ClusterKey, Ports>) -> Result<Contents> {
    let names = |directory| anyhow::Ok(host.list(&mount.path.join(directory))?.unwrap_or_default());
    let mut keys: Vec<ClusterKey> = names(RECORDS)?.iter().filter_map(|name| name.parse().ok()).collect();
    let mut misnamed = BTreeMap::new();
    for name in names(SPECS)?.iter().filter(|name| !name.starts_with('.')) {
        let path = mount.path.join(SPECS).join(name);
        match key_meant_by(name) {
            Some(Ok(key)) if path == Layout::new(mount, &key).spec() => keys.push(key),
            // A `notes.yml` is meant for no cluster.
            Some(Ok(key)) if known.contains_key(&key) => {
                misnamed.insert(key.clone(), path);
                keys.push(key);
            }
            Some(Err(problem)) if name.ends_with(".yaml") => bail!("{path}: {problem}"),
            _ => {}
        }
    }
    keys.extend(
        mount
            .volume
            .claims
            .keys()
            .filter(|key| host.exists(&Layout::new(mount, key).manifest()).unwrap_or(false))
            .cloned(),
    );
    // Where etcd-manager has been, its data is the newer.
    let is_managed = host.exists(&mount.path.join("state"))?;
    let stored = |key| {
        stored(host, &Layout::new(mount, key), known.get(key).copied().filter(|_| !is_managed))
            .map_err(|error| format!("{error:#}"))
    };
    let contents = Contents {
        clusters: keys.iter().map(|key| (key.clone(), stored(key))).collect(),
        misnamed,
        foreign: foreign(host, mount)?,
    };
    // Finding nothing means something only if the volume was there throughout.
    ensure!(host.device_of(&mount.path)? == Some(mount.device), "the volume is no longer mounted at {}", mount.path);
    Ok(contents)
}

/// `None` for a file that is not meant as a spec, such as a copy in `main.yaml.bak`.
fn key_meant_by(file_name: &str) -> Option<Result<ClusterKey, String>> {
    let name = file_name.trim().to_ascii_lowercase();
    let name = name.strip_suffix(".txt").unwrap_or(&name);
    name.strip_suffix(".yaml").or(name.strip_suffix(".yml")).map(str::parse)
}

/// Without `ports`, nothing is inherited.
fn stored(host: &Host, layout: &Layout, ports: Option<Ports>) -> Result<Stored> {
    let path = layout.spec();
    let parse = |text: String| parse_spec(&path, &text, &layout.key).map(|spec| (spec, text));
    let spec = host.read_text(&path)?.map(parse).transpose()?;
    let record = Record::read(host, layout)?;
    let inherited = ports
        .filter(|_| record.is_none())
        .map(|ports| super::protokube::inherit(host, layout, ports))
        .transpose()?
        .flatten();
    let is_plain = record.as_ref().is_some_and(|record| !record.addressing.tls);
    Ok(Stored { spec, recorded_member: record.map(|record| record.member), is_plain, inherited })
}

fn foreign(host: &Host, mount: &Mount) -> Result<Option<String>> {
    let is_filled = |relative: &str| {
        let path = mount.path.join(relative);
        anyhow::Ok(
            host.metadata(&path)?.is_some_and(|found| found.is_dir())
                && host.list(&path)?.is_some_and(|names| !names.is_empty()),
        )
    };
    let found = |whose: &str, relative: &str| Ok(Some(format!("{whose} ({})", mount.path.join(relative))));
    // Even an empty `state` means that etcd-manager has been here.
    for file in ["state", "myid"] {
        if host.exists(&mount.path.join(file))? {
            return found("etcd-manager's files", file);
        }
    }
    for (whose, directory) in [
        ("etcd-manager's data", "data"),
        ("etcd-manager's retired data", "data-trashcan"),
        ("an etcd data directory", "member"),
        ("an etcd data directory", "etcd/member"),
    ] {
        if is_filled(directory)? {
            return found(whose, directory);
        }
    }
    for name in host.list(&mount.path.join(DATA_PARENT))?.unwrap_or_default() {
        let key = if name == "data" { Some("main") } else { name.strip_prefix("data-") };
        let Some(key) = key.and_then(|key| key.parse().ok()) else { continue };
        let relative = format!("{DATA_PARENT}/{name}");
        // In this order: the record is written before etcd starts.
        if is_filled(&relative)? && !host.exists(&Layout::new(mount, &key).record())? {
            return found(
                "etcd data in protokube's layout, with neither its manifest nor a record of kubeboot's",
                &relative,
            );
        }
    }
    Ok(None)
}
