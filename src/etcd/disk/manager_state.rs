//! etcd-manager's `state` file, which must always tell it the truth about the volume.
//!
//! It starts etcd on `data/<token>` if the file names a cluster, and waits to be added to one if
//! the file is empty. With the wrong one, etcd votes under a live ID having forgotten its log.

use anyhow::{Context, Result};
use prost::Message;

use super::{Layout, fences, has_log};
use crate::{
    etcd::state::{Origin, Phase, Record, version_of_image},
    host::{Host, HostWriter, PUBLIC},
    model::HostPath,
};

/// A real one of nine members is under 2 KiB.
const LIMIT: u64 = 64 << 10;

/// The field numbers are those of etcd-manager's `EtcdState`.
#[derive(Clone, PartialEq, Message)]
pub struct State {
    /// The cluster is still being founded.
    #[prost(bool, tag = "1")]
    pub is_new: bool,
    #[prost(message, optional, tag = "2")]
    pub cluster: Option<Cluster>,
    #[prost(string, tag = "3")]
    pub etcd_version: String,
    /// The member is kept from its clients, for a restore or an upgrade.
    #[prost(bool, tag = "4")]
    pub is_quarantined: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Cluster {
    #[prost(string, tag = "5")]
    pub token: String,
    /// It need not be current, as long as it has this member.
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub client_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub quarantine_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub tls: bool,
}

/// What the volume lacks, before it could be handed back.
#[derive(Clone, Debug, PartialEq)]
pub enum Correction {
    /// The file must describe the member, or while that is fenced, none.
    Write(State),
    /// The file must be empty, and the data in the trashcan.
    Retire,
}

pub fn path(layout: &Layout) -> HostPath {
    layout.mount.path.join("state")
}

/// `None` if there is no such file. An empty one has no cluster.
pub fn read(host: &Host, layout: &Layout) -> Result<Option<State>> {
    let path = path(layout);
    let Some(bytes) = host.read_up_to(&path, LIMIT)? else {
        return Ok(None);
    };
    let state = State::decode(&bytes[..]);
    state
        .map(Some)
        .with_context(|| format!("{path} is damaged"))
}

fn state_of(record: &Record) -> Option<State> {
    let urls = record.adoption.as_ref()?.urls.as_ref()?;
    let node = Node {
        name: record.addressing.etcd_name(&record.member),
        peer_urls: vec![record.addressing.peer_url(&record.member)],
        client_urls: vec![urls.client.clone()],
        quarantine_urls: vec![urls.quarantine.clone()],
        tls: record.addressing.tls,
    };
    Some(State {
        cluster: Some(Cluster {
            token: record.token.clone(),
            nodes: vec![node],
        }),
        etcd_version: version_of_image(&record.pod.image)?.to_string(),
        ..State::default()
    })
}

impl State {
    /// Whether etcd-manager would start the same etcd on the same data from both.
    fn starts_as(&self, other: &Self) -> bool {
        let token = |state: &Self| Some(state.cluster.as_ref()?.token.clone());
        token(self) == token(other) && self.etcd_version == other.etcd_version
    }
}

/// `None` if the volume is fit to hand back, or is not etcd-manager's.
pub fn correction(host: &Host, layout: &Layout, record: &Record) -> Result<Option<Correction>> {
    if record.origin() != Some(Origin::EtcdManager) {
        return Ok(None);
    }
    let data = layout.holding(Some(record)).data();
    let found = read(host, layout).ok().flatten().unwrap_or_default();
    // etcd-manager knows no fence, and would bring the old cluster back beside the restored one.
    if !fences::binding(host, layout, Some(record))?.is_empty() {
        return Ok(found.cluster.map(|_| Correction::Write(State::default())));
    }
    if record.has_started() && has_log(host, &data)? {
        let wanted = state_of(record).filter(|wanted| !found.starts_as(wanted));
        return Ok(wanted.map(Correction::Write));
    }
    let is_over = record.phase == Phase::Removed || record.has_log;
    let is_due = is_over && (found.cluster.is_some() || host.exists(&data)?);
    Ok(is_due.then_some(Correction::Retire))
}

/// Makes the correction, if any is due. The caller holds the volume's lock.
pub(super) fn correct(volume: &HostWriter, layout: &Layout, record: &Record) -> Result<()> {
    match correction(volume.host(), layout, record)? {
        Some(Correction::Write(state)) => {
            volume.write(&path(layout), &state.encode_to_vec(), PUBLIC)
        }
        Some(Correction::Retire) => {
            empty(volume, layout)?;
            let layout = layout.holding(Some(record));
            if volume.host().exists(&layout.data())? {
                volume.move_directory(&layout.data(), &layout.retired_data(record))?;
            }
            Ok(())
        }
        None => Ok(()),
    }
}

/// Must come before the data is moved away.
pub(super) fn empty(volume: &HostWriter, layout: &Layout) -> Result<()> {
    volume.write(&path(layout), b"", PUBLIC)
}
