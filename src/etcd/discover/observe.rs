//! What a mounted volume holds of etcd: specs, records, and data that is someone else's.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use anyhow::{Result, bail};
use nix::errno::Errno;

use super::{etcd_manager, protokube::inherit, spec::parse_spec};
use crate::{
    etcd::{
        disk::{DATA_PARENT, Layout, RECORDS, SPECS, manager_state, read_record},
        state::{Origin, Record},
    },
    host::Host,
    model::{ClusterKey, HostPath, MemberSpec, Mount, Ports},
};

pub const ETCD_MANAGERS: &str = "etcd-manager's files";

/// What one volume holds for one cluster.
#[derive(Default)]
pub struct MemberFiles {
    /// The spec and its text.
    pub spec: Option<(MemberSpec, String)>,
    pub record: Option<Record>,
    /// The record to write for a member that protokube or etcd-manager ran.
    pub inherited: Option<Record>,
}

impl MemberFiles {
    /// The ports of a member that exists.
    pub fn ports(&self) -> Option<Ports> {
        let addressing = &self.record.as_ref().or(self.inherited.as_ref())?.addressing;
        Some(Ports {
            client: addressing.client_port,
            peer: addressing.peer_port,
            metrics: addressing.metrics_port,
        })
    }
}

/// Which of a member's files cannot be used, and why.
#[derive(Clone, Debug)]
pub enum Flaw {
    /// The read itself failed, which says nothing about the file.
    Unread(String),
    Spec(String),
    Record(String),
    Takeover(String),
    /// etcd-manager's files do not describe a member that can be taken over.
    ManagerState(String),
}

impl Flaw {
    fn of(error: anyhow::Error, in_file: fn(String) -> Self) -> Self {
        let problem = format!("{error:#}");
        let is_unread = error
            .chain()
            .any(|cause| cause.is::<io::Error>() || cause.is::<Errno>());
        if is_unread {
            Self::Unread(problem)
        } else {
            in_file(problem)
        }
    }
}

/// All that one volume holds of etcd.
#[derive(Default)]
pub struct VolumeContents {
    pub clusters: BTreeMap<ClusterKey, Result<MemberFiles, Flaw>>,
    /// Files that seem meant as specs, but are not named `<key>.yaml`.
    pub misnamed: BTreeMap<ClusterKey, HostPath>,
    /// etcd data that kubeboot has no record of: what it is, and where.
    pub foreign: Vec<(&'static str, HostPath)>,
}

/// `known` are the clusters that have ports in the settings.
pub fn observe(
    host: &Host,
    mount: &Mount,
    known: &BTreeMap<ClusterKey, Ports>,
) -> Result<VolumeContents> {
    let mut contents = VolumeContents::default();
    let mut keys = BTreeSet::new();
    for name in list(host, mount, RECORDS)? {
        keys.extend(name.parse::<ClusterKey>());
    }
    for name in list(host, mount, SPECS)? {
        if name.starts_with('.') {
            continue;
        }
        let path = mount.path.join(SPECS).join(&name);
        match key_meant_by(&name) {
            Some(Ok(key)) if path == Layout::new(mount, &key).spec() => {
                keys.insert(key);
            }
            // Only for a known key, since a `notes.yml` is meant for no cluster.
            Some(Ok(key)) if known.contains_key(&key) => {
                contents.misnamed.insert(key.clone(), path);
                keys.insert(key);
            }
            Some(Err(problem)) if name.ends_with(".yaml") => bail!("{path}: {problem}"),
            _ => {}
        }
    }
    for key in mount.volume.claimed_keys() {
        if host.exists(&Layout::new(mount, key).manifest())? {
            keys.insert(key.clone());
        }
    }
    // etcd-manager comes after protokube, so where it has been, protokube's data is out of date.
    let has_etcd_manager = host.exists(&mount.path.join("state"))?;
    for key in keys {
        let ports = if has_etcd_manager {
            None
        } else {
            known.get(&key).copied()
        };
        let layout = Layout::new(mount, &key);
        let mut files = stored(host, &layout, ports);
        // A record proves nothing once etcd-manager has had the volume since.
        if let Ok(files) = &mut files
            && is_etcd_managers(host, &layout, files)?
        {
            files.record = None;
            contents.foreign.push((ETCD_MANAGERS, layout.record()));
        }
        contents.clusters.insert(key, files);
    }
    contents.foreign.splice(..0, foreign(host, mount)?);
    host.check_still_mounted(mount)?;
    Ok(contents)
}

fn is_etcd_managers(host: &Host, layout: &Layout, files: &MemberFiles) -> Result<bool> {
    let Some(record) = &files.record else {
        return Ok(false);
    };
    let state = host.metadata(&manager_state::path(layout))?;
    Ok(record.origin() == Some(Origin::EtcdManager) || state.is_some_and(|it| it.len() > 0))
}

/// Like [`observe`], in kops' pod. There etcd-manager's files are ours, and a volume has one member.
pub fn observe_for_kops(
    host: &Host,
    mount: &Mount,
    known: &BTreeMap<ClusterKey, Ports>,
) -> Result<VolumeContents> {
    let mut contents = VolumeContents::default();
    for (key, ports) in known {
        let files = stored_for_kops(host, &Layout::in_kops_pod(mount, key), *ports);
        contents.clusters.insert(key.clone(), files);
    }
    contents.foreign = foreign(host, mount)?;
    contents
        .foreign
        .retain(|(whose, _)| *whose != ETCD_MANAGERS);
    host.check_still_mounted(mount)?;
    Ok(contents)
}

fn stored_for_kops(host: &Host, layout: &Layout, ports: Ports) -> Result<MemberFiles, Flaw> {
    let mut files = stored(host, layout, None)?;
    let known = files.record.as_ref();
    if known.is_some_and(|record| record.origin() != Some(Origin::EtcdManager)) {
        let problem = format!(
            "{} is of a member that etcd-manager could not take back",
            layout.record()
        );
        return Err(Flaw::ManagerState(problem));
    }
    let inherited = etcd_manager::inherit(host, layout, ports, known);
    files.inherited = inherited.map_err(|error| Flaw::of(error, Flaw::ManagerState))?;
    Ok(files)
}

/// The names in a directory of the volume. One that does not exist is empty.
fn list(host: &Host, mount: &Mount, directory: &str) -> Result<Vec<String>> {
    Ok(host.list(&mount.path.join(directory))?.unwrap_or_default())
}

fn is_filled_directory(host: &Host, path: &HostPath) -> Result<bool> {
    if !host.metadata(path)?.is_some_and(|found| found.is_dir()) {
        return Ok(false);
    }
    Ok(host.list(path)?.is_some_and(|names| !names.is_empty()))
}

/// `None` for a file that is not meant as a spec, such as a copy in `main.yaml.bak`.
fn key_meant_by(file_name: &str) -> Option<Result<ClusterKey, String>> {
    let name = file_name.trim().to_ascii_lowercase();
    let name = name.strip_suffix(".txt").unwrap_or(&name);
    name.strip_suffix(".yaml")
        .or(name.strip_suffix(".yml"))
        .map(str::parse)
}

/// Without `ports`, nothing is inherited.
fn stored(host: &Host, layout: &Layout, ports: Option<Ports>) -> Result<MemberFiles, Flaw> {
    let spec = read_spec(host, layout).map_err(|error| Flaw::of(error, Flaw::Spec))?;
    let record = read_record(host, layout).map_err(|error| Flaw::of(error, Flaw::Record))?;
    let inherited = match (&record, ports) {
        (None, Some(ports)) => {
            inherit(host, layout, ports).map_err(|error| Flaw::of(error, Flaw::Takeover))?
        }
        _ => None,
    };
    Ok(MemberFiles {
        spec,
        record,
        inherited,
    })
}

fn read_spec(host: &Host, layout: &Layout) -> Result<Option<(MemberSpec, String)>> {
    let path = layout.spec();
    let Some(text) = host.read_text(&path)? else {
        return Ok(None);
    };
    Ok(Some((parse_spec(&path, &text, &layout.key)?, text)))
}

fn foreign(host: &Host, mount: &Mount) -> Result<Vec<(&'static str, HostPath)>> {
    let mut found = Vec::new();
    // Even an empty `state` means that etcd-manager has been here.
    for file in ["state", "myid"] {
        if host.exists(&mount.path.join(file))? {
            found.push((ETCD_MANAGERS, mount.path.join(file)));
        }
    }
    for (whose, directory) in [
        (ETCD_MANAGERS, "data"),
        (ETCD_MANAGERS, "data-trashcan"),
        ("an etcd data directory", "member"),
        ("an etcd data directory", "etcd/member"),
    ] {
        if is_filled_directory(host, &mount.path.join(directory))? {
            found.push((whose, mount.path.join(directory)));
        }
    }
    for name in list(host, mount, DATA_PARENT)? {
        let key = if name == "data" {
            Some("main")
        } else {
            name.strip_prefix("data-")
        };
        let Some(key) = key.and_then(|key| key.parse().ok()) else {
            continue;
        };
        let path = mount.path.join(DATA_PARENT).join(&name);
        // The data is looked for first, since the record is written before etcd starts.
        if is_filled_directory(host, &path)? && !host.exists(&Layout::new(mount, &key).record())? {
            let whose = "etcd data in protokube's layout, with neither its manifest nor \
                 a record of kubeboot's";
            found.push((whose, path));
        }
    }
    Ok(found)
}
