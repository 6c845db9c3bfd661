//! Taking over a member that protokube ran, from its manifest on the volume.

use std::collections::BTreeMap;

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
    x509::Bundle,
};

/// The record of the member that protokube's manifest describes, if the volume has that and its log.
pub fn inherit(host: &Host, layout: &Layout, ports: Ports) -> Result<Option<Record>> {
    let path = layout.manifest();
    let has_log = host
        .list(&layout.data().join("member/wal"))?
        .is_some_and(|names| !names.is_empty());
    let Some(text) = host.read_text(&path)?.filter(|_| has_log) else {
        return Ok(None);
    };
    let pod: Value = serde_saphyr::from_str(&text)
        .ok()
        .with_context(|| format!("{path} is not valid YAML"))?;
    let container = &pod["spec"]["containers"][0];
    let variables = container["env"].as_array().into_iter().flatten();
    let variables: BTreeMap<_, _> = variables
        .filter_map(|entry| Some((entry["name"].as_str()?, entry["value"].as_str()?)))
        .collect();
    if !variables.contains_key("ETCD_NAME") {
        return Ok(None);
    }
    let image = container["image"]
        .as_str()
        .unwrap_or_default()
        .parse()
        .map_err(anyhow::Error::msg);
    image
        .and_then(|image| record(host, layout, ports, image, &variables))
        .map(Some)
        .with_context(|| format!("cannot take over from protokube's {path}"))
}

fn record(
    host: &Host,
    layout: &Layout,
    ports: Ports,
    image: Image,
    variables: &BTreeMap<&str, &str>,
) -> Result<Record> {
    let get = |name: &str| {
        variables
            .get(name)
            .copied()
            .with_context(|| format!("it does not set {name}"))
    };
    let number = |name: &str| {
        variables
            .get(name)
            .map(|text| text.parse::<u64>().with_context(|| name.to_owned()))
            .transpose()
    };
    if version_of_image(&image).is_none_or(|version| version < Version::new(3, 4, 0)) {
        bail!("its image is {image}, and kubeboot needs a tag of etcd 3.4 or later");
    }
    let peer_url = get("ETCD_INITIAL_ADVERTISE_PEER_URLS")?;
    let (tls, name, peer_port) = split(peer_url)?;
    let (client_tls, _, client_port) = split(get("ETCD_ADVERTISE_CLIENT_URLS")?)?;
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
    };

    let member_at = |url: &str| {
        addressing
            .member_at(url)
            .with_context(|| format!("{url} is not named as protokube names members"))
    };
    let member: MemberName = member_at(peer_url)?;
    ensure!(
        get("ETCD_NAME")? == layout.key.etcd_name(&member),
        "its name and its peer URL disagree"
    );
    let founders = get("ETCD_INITIAL_CLUSTER")?
        .split(',')
        .map(|entry| member_at(entry.split_once('=').map_or(entry, |(_, url)| url)));
    let (founders, token) = (
        founders.collect::<Result<_>>()?,
        get("ETCD_INITIAL_CLUSTER_TOKEN")?,
    );

    let pin = |variable: &str| {
        let path: HostPath = get(variable)?.parse().map_err(anyhow::Error::msg)?;
        let text = host
            .read_text(&path)?
            .with_context(|| format!("its CA, {path}, is not on this node"))?;
        Bundle::parse(&text)
            .with_context(|| path.to_string())?
            .fingerprints
            .into_iter()
            .next()
            .context("no CA")
    };
    let ca = if tls {
        Some(Pins {
            clients: pin("ETCD_TRUSTED_CA_FILE")?,
            peers: pin("ETCD_PEER_TRUSTED_CA_FILE")?,
        })
    } else {
        None
    };
    let pod = Pod {
        image,
        heartbeat_ms: number("ETCD_HEARTBEAT_INTERVAL")?
            .unwrap_or(100)
            .try_into()?,
        election_ms: number("ETCD_ELECTION_TIMEOUT")?
            .unwrap_or(1000)
            .try_into()?,
        quota_bytes: number("ETCD_QUOTA_BACKEND_BYTES")?,
        trust: None,
        inherited: true,
    };
    // The IDs are corrected from etcd's own word, should the members have changed since.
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
    })
}

/// Whether it is HTTPS, the host and the port.
fn split(url: &str) -> Result<(bool, &str, u16)> {
    let parts = url.split_once("://").and_then(|(scheme, rest)| {
        let (host, port) = rest.rsplit_once(':')?;
        Some((scheme == "https", host, port.parse().ok()?))
    });
    parts.with_context(|| format!("{url} is not one URL with a port"))
}
