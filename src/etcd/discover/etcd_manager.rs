//! Taking over a member that etcd-manager ran, from its `state` file and its data.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::protokube::split;
use crate::{
    etcd::{
        disk::{
            DATABASE, Layout,
            manager_state::{self, Node},
            read_database, read_ids,
        },
        state::{
            Addressing, Adoption, DataDirectory, FIRST_EPOCH, FORMAT_VERSION, ManagerUrls, Origin,
            Phase, Pod, Record, parse_version, version, version_of_image,
        },
    },
    host::Host,
    model::Ports,
};

/// The record of the member that etcd-manager would start on this volume. `None` if it would start
/// none, or if `known` still describes it.
pub fn inherit(
    host: &Host,
    layout: &Layout,
    ports: Ports,
    known: Option<&Record>,
) -> Result<Option<Record>> {
    let volume = &layout.mount.volume;
    let Some(member) = volume.claimed_member(&layout.key) else {
        return Ok(None);
    };
    let path = manager_state::path(layout);
    let state = manager_state::read(host, layout)?.unwrap_or_default();
    let Some(cluster) = &state.cluster else {
        return Ok(None);
    };
    ensure!(
        !state.is_new,
        "{path} says that etcd-manager is still founding the cluster"
    );
    ensure!(
        !state.is_quarantined,
        "{path} says that etcd-manager is in the middle of a restore or an upgrade"
    );

    let data_directory = DataDirectory::of_token(&cluster.token);
    let data = layout.mount.path.join(data_directory.as_str());
    let Some(ids) = read_ids(host, &data)? else {
        // The controller knows what to do about a member of ours that has lost its log.
        ensure!(
            known.is_some(),
            "{path} names a member, but {data} holds no log"
        );
        return Ok(None);
    };
    let version = parse_version(&state.etcd_version).filter(|it| version::minor(it) >= (3, 4));
    let version = version.with_context(|| format!("{path} does not name etcd 3.4 or later"))?;
    if let Some(known) = known
        && (known.cluster_id, known.member_id, &known.token)
            == (ids.cluster, ids.member, &cluster.token)
        && version_of_image(&known.pod.image)
            .is_some_and(|it| version::minor(&it) >= version::minor(&version))
    {
        return Ok(None);
    }

    let name = layout.key.etcd_name(member);
    let node = cluster.nodes.iter().find(|node| node.name == name);
    let node = node
        .with_context(|| format!("{path} does not list {name}, which the volume is tagged for"))?;
    let (addressing, urls) = addresses(layout, node, ports).with_context(|| path.to_string())?;
    let voters = read_database(host, &data.join(DATABASE), &addressing)
        .unwrap_or_default()
        .voters;
    if let Some((held, _)) = voters
        .iter()
        .find(|(name, id)| **id == ids.member && *name != member)
    {
        bail!("{data} is the data of member {held}, but the volume is tagged for {member}");
    }
    let mut members = BTreeSet::from_iter(voters.into_keys());
    if members.is_empty() {
        let spec = volume.claims.get(&layout.key);
        let spec = spec.with_context(|| format!("neither {data} nor the tags list the members"))?;
        members = spec.members.clone();
    }
    members.insert(member.clone());

    let record = Record {
        format_version: FORMAT_VERSION,
        member: member.clone(),
        phase: Phase::Founder,
        token: cluster.token.clone(),
        epoch: known.map_or(FIRST_EPOCH, |known| known.epoch),
        cluster_id: ids.cluster,
        member_id: ids.member,
        supersedes: known
            .map(|known| known.supersedes.clone())
            .unwrap_or_default(),
        has_log: true,
        initial_members: members.clone(),
        agreed_members: members,
        addressing,
        // The controller fills in the pod's settings and the CAs before etcd starts.
        pod: Pod::plain(version::bundled_image(&version).map_err(anyhow::Error::msg)?),
        ca: None,
        restart: None,
        rejected_pod: None,
        adoption: None,
    };
    Ok(Some(record.adopted(Some(Adoption {
        origin: Origin::EtcdManager,
        data_directory,
        urls: Some(urls),
        settings: [].into(),
    }))))
}

fn addresses(layout: &Layout, node: &Node, ports: Ports) -> Result<(Addressing, ManagerUrls)> {
    let ([peer], [client], [quarantine]) = (
        &node.peer_urls[..],
        &node.client_urls[..],
        &node.quarantine_urls[..],
    ) else {
        bail!("{} does not have one URL of each kind", node.name);
    };
    let (tls, host, peer_port) = split(peer)?;
    let suffix = host
        .strip_prefix(&format!("{}.", node.name))
        .and_then(|it| it.parse().ok());
    let addressing = Addressing {
        key: layout.key.clone(),
        tls,
        suffix: suffix.with_context(|| format!("{peer} is not the member's name with a suffix"))?,
        client_port: split(client)?.2,
        peer_port,
        metrics_port: ports.metrics,
        members: [].into(),
    };
    let urls = ManagerUrls {
        client: client.clone(),
        quarantine: quarantine.clone(),
    };
    Ok((addressing, urls))
}
