//! Finding a member that another program runs on this machine, and the record that it would have.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::kubeadm_pod::{KubeadmPod, address_in};
use crate::{
    etcd::{
        discover::etcd_manager,
        disk::{DATABASE, Layout, kubeadm_manifest, read_ids, read_members},
        observe::Observer,
        state::{
            AddressedMember, Addressing, Adoption, DataDirectory, FIRST_EPOCH, FORMAT_VERSION, Id,
            Origin, Phase, Pod, Record,
        },
    },
    host::{Entry, Host},
    model::{
        ClusterKey, DnsName, Inventory, LocalMember, LocalVolume, MemberName, MemberSpec, Mount,
        PeerAddresses, Ports, join,
    },
};

/// kubeadm leaves etcd's default. It counts only when a cluster is founded.
const KUBEADM_TOKEN: &str = "etcd-cluster";

/// What the settings, the cloud and the other loops say of this node.
#[derive(Clone)]
pub struct Surroundings {
    pub suffix: DnsName,
    pub ports: BTreeMap<ClusterKey, Ports>,
    /// `None` until the cloud has answered.
    pub inventory: Option<Inventory>,
    pub mounts: Vec<Mount>,
    pub addresses: PeerAddresses,
    /// Those that kubeboot runs.
    pub local_members: BTreeMap<ClusterKey, LocalMember>,
    /// From [`Foreign::ask_names`], if that has been called.
    pub etcd_names: BTreeMap<Id, String>,
}

impl Surroundings {
    /// The volume that is tagged for this cluster.
    pub fn tagged_volume(&self, key: &ClusterKey) -> Option<&LocalVolume> {
        let mut held = self.inventory.as_ref()?.held.values();
        held.find(|volume| volume.claimed_member(key).is_some())
    }
}

/// A member as kubeboot would see it, had it taken the member over.
#[derive(Clone)]
pub struct Foreign {
    pub member: LocalMember,
    pub(super) record: Record,
    /// Some members go by their IDs. etcd 3.5 keeps the name of one that has joined out of its database.
    pub lacks_names: bool,
}

impl Foreign {
    pub(super) fn new(mount: Mount, record: Record) -> Self {
        let member = LocalMember {
            key: record.addressing.key.clone(),
            mount,
            spec: MemberSpec {
                member: record.member.clone(),
                members: record.agreed_members.clone(),
            },
            is_plain: !record.addressing.tls,
        };
        Self {
            member,
            record,
            lacks_names: false,
        }
    }

    /// `None` if kubeboot runs this node's member, or nobody does. It blocks.
    pub fn find(host: &Host, around: &Surroundings, key: &ClusterKey) -> Result<Option<Self>> {
        if around.local_members.contains_key(key) {
            return Ok(None);
        }
        if key.is_main()
            && let Some(text) = read_kubeadm_manifest(host)?
        {
            let found = of_kubeadm(host, around, key, &text);
            return found
                .map(Some)
                .with_context(|| format!("cannot take over from {}", kubeadm_manifest()));
        }
        let Some(ports) = around.ports.get(key) else {
            return Ok(None);
        };
        for mount in &around.mounts {
            if let Some(record) =
                etcd_manager::inherit(host, &Layout::new(mount, key), *ports, None)?
            {
                return Ok(Some(Self::new(mount.clone(), record)));
            }
        }
        Ok(None)
    }

    /// Asks the running member what the others are called. `observer` must have been shown it.
    pub async fn ask_names(&self, mut observer: Observer) -> Result<BTreeMap<Id, String>> {
        let seen = observer.inspect().await?.seen;
        let endpoint = seen
            .endpoints
            .get(&self.record.member)
            .context("it has no address")?;
        endpoint.member_names().await
    }

    /// Has the observer look at this member, and not at what discovery has found.
    pub fn show_to(&self, observer: &mut Observer) {
        observer.assume(self.member.clone(), self.record.clone());
    }

    pub(super) fn layout(&self) -> Layout {
        Layout::new(&self.member.mount, &self.member.key).holding(Some(&self.record))
    }
}

/// `None` if there is no such file, or our link has taken its place.
pub fn read_kubeadm_manifest(host: &Host) -> Result<Option<String>> {
    if host.entry(&kubeadm_manifest())? != Some(Entry::Other) {
        return Ok(None);
    }
    host.read_text(&kubeadm_manifest())
}

fn of_kubeadm(
    host: &Host,
    around: &Surroundings,
    key: &ClusterKey,
    manifest: &str,
) -> Result<Foreign> {
    let pod = KubeadmPod::parse(&kubeadm_manifest(), manifest)?;
    let data = pod.data_directory()?;
    let ids = read_ids(host, &data)?.with_context(|| format!("{data} holds no member"))?;
    let ports = pod.ports()?;
    let stored = read_members(host, &data.join(DATABASE));
    let mut members = BTreeMap::new();
    let mut lacks_names = false;
    for voter in stored.with_context(|| format!("the database in {data} cannot be read"))? {
        let socket = address_in(&voter.peer_urls.join(","))?;
        ensure!(
            socket.port() == ports.peer,
            "the members use different peer ports"
        );
        let id = Id(voter.id);
        let mut etcd_name = around.etcd_names.get(&id).cloned().unwrap_or(voter.name);
        if id == ids.member {
            etcd_name = pod.flag("name")?.to_owned();
        } else if etcd_name.is_empty() {
            etcd_name = id.to_string();
            lacks_names = true;
        }
        let addressed = AddressedMember {
            name: etcd_name,
            address: socket.ip(),
        };
        let name = member_name(around, key, &addressed)?;
        ensure!(
            members.insert(name.clone(), addressed).is_none(),
            "two members would be called {name}; name them under `peers`"
        );
    }
    let addressing = Addressing {
        key: key.clone(),
        tls: true,
        suffix: around.suffix.clone(),
        client_port: ports.client,
        peer_port: ports.peer,
        metrics_port: ports.metrics,
        members,
    };
    let own_url = pod.flag("initial-advertise-peer-urls")?;
    let member = addressing
        .member_at(own_url)
        .with_context(|| format!("no voter has the URL {own_url}"))?;
    let names = BTreeSet::from_iter(addressing.members.keys().cloned());
    if !lacks_names {
        check_tag(around, key, &member, &names)?;
    }
    let record = Record {
        format_version: FORMAT_VERSION,
        member,
        phase: Phase::Founder,
        token: KUBEADM_TOKEN.to_owned(),
        epoch: FIRST_EPOCH,
        cluster_id: ids.cluster,
        member_id: ids.member,
        supersedes: BTreeSet::new(),
        has_log: true,
        initial_members: names.clone(),
        agreed_members: names,
        addressing,
        pod: Pod::plain(pod.image()?),
        ca: None,
        restart: None,
        rejected_pod: None,
        adoption: None,
    };
    let record = record.adopted(Some(Adoption {
        origin: Origin::Kubeadm,
        data_directory: DataDirectory::whole_volume(),
        urls: None,
        settings: pod.settings()?,
    }));
    Ok(Foreign {
        lacks_names,
        ..Foreign::new(host.directory_as_volume(&data, key)?, record)
    })
}

/// The name that is listed for its address, or else the first label of its node's name.
fn member_name(
    around: &Surroundings,
    key: &ClusterKey,
    member: &AddressedMember,
) -> Result<MemberName> {
    let AddressedMember { name, address } = member;
    if let Some((listed, _)) = around.addresses.members(key).find(|(_, it)| it == address) {
        return Ok(listed.clone());
    }
    let label = name.split('.').next().unwrap_or_default();
    label
        .parse()
        .map_err(|problem| anyhow!("{problem}; give {address} a name under `peers`"))
}

/// A tag that differs would have the agents resize the cluster, once they all run.
fn check_tag(
    around: &Surroundings,
    key: &ClusterKey,
    member: &MemberName,
    names: &BTreeSet<MemberName>,
) -> Result<()> {
    let Some(volume) = around.tagged_volume(key) else {
        return Ok(());
    };
    let Some(tagged) = volume.claims.get(key) else {
        bail!(
            "the tags of volume {} list no members; set --etcd-members",
            volume.id
        );
    };
    if tagged.member != *member || tagged.members != *names {
        bail!(
            "volume {} is tagged {tagged}, but by their addresses the members are {member}/{}",
            volume.id,
            join(names, ",")
        );
    }
    Ok(())
}
