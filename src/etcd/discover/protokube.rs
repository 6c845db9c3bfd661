//! Taking over a member that protokube ran, from its manifest on the volume.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use semver::Version;
use serde_json::Value;

use crate::{
    etcd::{
        disk::Layout,
        state::{
            Addressing, FIRST_EPOCH, FORMAT_VERSION, Phase, Pins, Pod, Record, version_of_image,
        },
    },
    host::Host,
    model::{HostPath, Image, MemberName, Ports},
    x509::{Bundle, Fingerprint},
};

/// The record of the member that protokube's manifest describes, if the volume has that and its
/// log.
pub fn inherit(host: &Host, layout: &Layout, ports: Ports) -> Result<Option<Record>> {
    let path = layout.manifest();
    let has_log = host
        .list(&layout.data().join("member/wal"))?
        .is_some_and(|names| !names.is_empty());
    let Some(text) = host.read_text(&path)? else {
        return Ok(None);
    };
    if !has_log {
        return Ok(None);
    }
    let pod: Value = serde_saphyr::from_str(&text)
        .ok()
        .with_context(|| format!("{path} is not valid YAML"))?;
    let container = &pod["spec"]["containers"][0];
    let variables = Variables::of(container);
    if !variables.0.contains_key("ETCD_NAME") {
        return Ok(None);
    }
    let image = container["image"].as_str().unwrap_or_default();
    record(host, layout, ports, image, &variables)
        .map(Some)
        .with_context(|| format!("cannot take over from protokube's {path}"))
}

/// The environment of protokube's etcd container, which holds all of etcd's settings.
struct Variables<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Variables<'a> {
    fn of(container: &'a Value) -> Self {
        let mut variables = BTreeMap::new();
        for entry in container["env"].as_array().into_iter().flatten() {
            if let Some(name) = entry["name"].as_str()
                && let Some(value) = entry["value"].as_str()
            {
                variables.insert(name, value);
            }
        }
        Self(variables)
    }

    fn get(&self, name: &str) -> Result<&'a str> {
        let value = self.0.get(name).copied();
        value.with_context(|| format!("it does not set {name}"))
    }

    fn number(&self, name: &str) -> Result<Option<u64>> {
        let Some(text) = self.0.get(name) else {
            return Ok(None);
        };
        text.parse().map(Some).with_context(|| name.to_owned())
    }

    /// The fingerprint of the first CA in the file that this variable names.
    fn pin(&self, host: &Host, name: &str) -> Result<Fingerprint> {
        let path: HostPath = self.get(name)?.parse().map_err(anyhow::Error::msg)?;
        let text = host
            .read_text(&path)?
            .with_context(|| format!("its CA, {path}, is not on this node"))?;
        let bundle = Bundle::parse(&text).with_context(|| path.to_string())?;
        bundle.fingerprints.into_iter().next().context("no CA")
    }
}

fn record(
    host: &Host,
    layout: &Layout,
    ports: Ports,
    image: &str,
    variables: &Variables,
) -> Result<Record> {
    let image: Image = image.parse().map_err(anyhow::Error::msg)?;
    if version_of_image(&image).is_none_or(|version| version < Version::new(3, 4, 0)) {
        bail!("its image is {image}, and kubeboot needs a tag of etcd 3.4 or later");
    }
    let peer_url = variables.get("ETCD_INITIAL_ADVERTISE_PEER_URLS")?;
    let (tls, name, peer_port) = split(peer_url)?;
    let (client_tls, _, client_port) = split(variables.get("ETCD_ADVERTISE_CLIENT_URLS")?)?;
    ensure!(
        tls == client_tls,
        "it uses TLS for only one of clients and peers"
    );
    let suffix = name
        .split_once('.')
        .and_then(|(_, suffix)| suffix.parse().ok())
        .context("its peer URL has no DNS suffix")?;
    let addressing = Addressing {
        key: layout.key.clone(),
        tls,
        suffix,
        client_port,
        peer_port,
        metrics_port: ports.metrics,
        members: [].into(),
    };

    let member_at = |url: &str| {
        addressing
            .member_at(url)
            .with_context(|| format!("{url} is not named as protokube names members"))
    };
    let member: MemberName = member_at(peer_url)?;
    ensure!(
        variables.get("ETCD_NAME")? == layout.key.etcd_name(&member),
        "its name and its peer URL disagree"
    );
    let mut founders = BTreeSet::new();
    for entry in variables.get("ETCD_INITIAL_CLUSTER")?.split(',') {
        let url = entry.split_once('=').map_or(entry, |(_name, url)| url);
        founders.insert(member_at(url)?);
    }
    let token = variables.get("ETCD_INITIAL_CLUSTER_TOKEN")?;

    let ca = if tls {
        Some(Pins {
            clients: variables.pin(host, "ETCD_TRUSTED_CA_FILE")?,
            peers: variables.pin(host, "ETCD_PEER_TRUSTED_CA_FILE")?,
        })
    } else {
        None
    };
    let pod = Pod {
        image,
        heartbeat_ms: variables
            .number("ETCD_HEARTBEAT_INTERVAL")?
            .unwrap_or(100)
            .try_into()?,
        election_ms: variables
            .number("ETCD_ELECTION_TIMEOUT")?
            .unwrap_or(1000)
            .try_into()?,
        quota_bytes: variables.number("ETCD_QUOTA_BACKEND_BYTES")?,
        auto_compaction: None,
        extra_config: [].into(),
        trust: None,
        inherited: true,
    };
    // If the members have changed since, the controller corrects the IDs from what etcd reports.
    Ok(Record {
        format_version: FORMAT_VERSION,
        phase: Phase::Founder,
        token: token.to_owned(),
        epoch: FIRST_EPOCH,
        cluster_id: addressing.cluster_id(&founders, token),
        member_id: addressing.founder_id(&member, token),
        supersedes: Default::default(),
        has_log: true,
        initial_members: founders.clone(),
        agreed_members: founders,
        member,
        addressing,
        pod,
        ca,
        restart: None,
        rejected_pod: None,
        adoption: None,
    })
}

/// Whether it is HTTPS, the host and the port.
pub fn split(url: &str) -> Result<(bool, &str, u16)> {
    let parts = url.split_once("://").and_then(|(scheme, rest)| {
        let (host, port) = rest.rsplit_once(':')?;
        Some((scheme == "https", host, port.parse().ok()?))
    });
    parts.with_context(|| format!("{url} is not one URL with a port"))
}
