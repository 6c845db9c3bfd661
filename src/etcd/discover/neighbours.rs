//! What else on this machine holds a pod name or a port that a member needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

use super::{conditions::Conflict, unattended::parse_link};
use crate::{
    etcd::disk::{AdoptionNote, RECORDS, kubeadm_manifest, link_stamp},
    host::{Entry, Host},
    model::{ClusterKey, HostPath, Ports},
    static_pod::{MANIFESTS, PodResources},
};

/// kubelet ignores a larger file.
const MANIFEST_LIMIT: u64 = 10 << 20;

/// The static pods and the listeners on this machine.
#[derive(Default)]
pub struct Neighbours {
    /// The files in kubelet's directory that are not kubeboot's links.
    pub foreign: BTreeMap<HostPath, PodResources>,
    /// Those of our ports on which something listens.
    pub listening: BTreeSet<u16>,
    /// The volume that each of kubeboot's links leads to, mounted or not.
    pub links: BTreeMap<ClusterKey, HostPath>,
    /// The clusters whose etcd kubelet may be running for us.
    pub started: BTreeSet<ClusterKey>,
    /// The directory in which kubeadm has a member of `main`.
    pub kubeadms_data: Option<HostPath>,
    /// A member that was adopted from kubeadm runs from this volume, which the settings no longer name.
    pub stray_adoption: Option<HostPath>,
}

impl Neighbours {
    /// `own_volumes` are the paths at which this node's volumes are or will be mounted.
    pub fn observe(
        host: &Host,
        ports: &BTreeMap<ClusterKey, Ports>,
        own_volumes: &[HostPath],
    ) -> Result<Self> {
        // Our etcd is linked before it listens. Reading the ports first keeps it from being taken
        // for
        // someone else's.
        let mut found = Self {
            listening: listening(ports)?,
            kubeadms_data: AdoptionNote::kubeadms_data(host)?,
            ..Self::default()
        };
        for key in ports.keys() {
            if host.exists(&link_stamp(key))? {
                found.started.insert(key.clone());
            }
        }
        let directory = HostPath::new(MANIFESTS);
        for name in host.list(&directory)?.unwrap_or_default() {
            let path = directory.join(&name);
            // kubelet passes over hidden files.
            if name.starts_with('.') || found.take_link(host, &path, own_volumes)? {
                continue;
            }
            if let Some(pod) = read_pod(host, &path)? {
                found.foreign.insert(path, pod);
            }
        }
        if let Some(Entry::Symlink(target)) = host.entry(&kubeadm_manifest())?
            && let Some((_, volume)) = parse_link(&kubeadm_manifest(), &target)
            && !own_volumes.contains(&volume)
            && AdoptionNote::is_adopted(host)
            && host.exists(&kubeadm_manifest())?
        {
            found.stray_adoption = Some(volume);
        }
        Ok(found)
    }

    /// Notes the link at `path` if it is kubeboot's, and says whether it is.
    fn take_link(
        &mut self,
        host: &Host,
        path: &HostPath,
        own_volumes: &[HostPath],
    ) -> Result<bool> {
        let Some(Entry::Symlink(target)) = host.entry(path)? else {
            return Ok(false);
        };
        let Some((key, volume)) = parse_link(path, &target) else {
            return Ok(false);
        };
        // A link that was made since the boot is not followed, since its volume may hang. One that
        // cannot be followed counts as live: an etcd may still run from a failing volume.
        if !self.started.contains(&key) && host.exists(path).unwrap_or(true) {
            // protokube makes the same links. We take its member over only from one of our volumes.
            if !own_volumes.contains(&volume) && !host.exists(&volume.join(RECORDS).join(&key))? {
                return Ok(false);
            }
            self.started.insert(key.clone());
        }
        self.links.insert(key, volume);
        Ok(true)
    }

    /// Whether kubeboot has never run etcd on this machine.
    pub fn is_new_to_us(&self) -> bool {
        self.links.is_empty() && self.started.is_empty()
    }

    /// One for each manifest that stands in the way of this cluster's pod.
    pub fn rival_pods(&self, key: &ClusterKey, ports: Ports) -> Vec<Conflict> {
        let name = key.cluster_name();
        let link = HostPath::new(MANIFESTS).join(format!("{name}.manifest"));
        let mut conflicts = Vec::new();
        if key.is_main() {
            conflicts.extend(self.stray_adoption.clone().map(Conflict::AdoptedElsewhere));
        }
        for (path, pod) in &self.foreign {
            let manifest = path.clone();
            if *path == link {
                conflicts.push(Conflict::LinkTaken { manifest });
            } else if pod.names.contains(&name) {
                conflicts.push(Conflict::SameName {
                    manifest,
                    name: name.clone(),
                });
            } else if let Some((role, port)) = by_role(ports)
                .into_iter()
                .find(|(_, port)| pod.ports.contains(port))
            {
                conflicts.push(Conflict::PortClaimed {
                    manifest,
                    key: key.clone(),
                    role,
                    port,
                });
            }
        }
        conflicts
    }

    /// The rival pods or, if there is none to explain them, the ports that are in use.
    pub fn conflicts(&self, key: &ClusterKey, ports: Ports) -> Vec<Conflict> {
        let rivals = self.rival_pods(key, ports);
        if !rivals.is_empty() || self.started.contains(key) {
            return rivals;
        }
        let mut conflicts = Vec::new();
        // Its manifest is often moved away for a moment, to restart it.
        if let Some(data) = self
            .kubeadms_data
            .clone()
            .filter(|_| key.is_main() && self.is_new_to_us())
        {
            conflicts.push(Conflict::KubeadmsData(data));
        }
        for (role, port) in by_role(ports) {
            if self.listening.contains(&port) {
                let key = key.clone();
                conflicts.push(Conflict::PortInUse { key, role, port });
            }
        }
        conflicts
    }
}

fn by_role(ports: Ports) -> [(&'static str, u16); 3] {
    [
        ("client", ports.client),
        ("peer", ports.peer),
        ("metrics", ports.metrics),
    ]
}

/// `None` for what kubelet would not read either: a directory, a link that leads nowhere, a huge
/// file.
fn read_pod(host: &Host, path: &HostPath) -> Result<Option<PodResources>> {
    if !host
        .metadata(path)?
        .is_some_and(|file| file.is_file() && file.len() <= MANIFEST_LIMIT)
    {
        return Ok(None);
    }
    let Some(bytes) = host.read_up_to(path, MANIFEST_LIMIT)? else {
        return Ok(None);
    };
    let text = String::from_utf8_lossy(&bytes);
    Ok(Some(PodResources::parse(
        text.trim_start_matches('\u{feff}'),
        |file| host.read_text(file).ok().flatten(),
    )))
}

fn listening(clusters: &BTreeMap<ClusterKey, Ports>) -> Result<BTreeSet<u16>> {
    let mut found = BTreeSet::new();
    for ports in clusters.values() {
        for port in [ports.client, ports.peer, ports.metrics] {
            if is_in_use(port, port == ports.metrics)
                .with_context(|| format!("cannot tell if port {port} is free"))?
            {
                found.insert(port);
            }
        }
    }
    Ok(found)
}

/// Whether etcd would be refused the port.
fn is_in_use(port: u16, is_on_loopback: bool) -> io::Result<bool> {
    let address = if is_on_loopback {
        Ipv4Addr::LOCALHOST
    } else {
        Ipv4Addr::UNSPECIFIED
    };
    let is_taken = |error: &io::Error| error.kind() == ErrorKind::AddrInUse;
    match try_bind(address.into(), port) {
        Err(error) if is_taken(&error) => Ok(true),
        Err(error) => Err(error),
        Ok(()) if is_on_loopback => Ok(false),
        // etcd takes 0.0.0.0 to mean IPv6 as well, on a machine that has it.
        Ok(()) => {
            Ok(try_bind(Ipv6Addr::UNSPECIFIED.into(), port).is_err_and(|error| is_taken(&error)))
        }
    }
}

/// The socket has `SO_REUSEADDR` and never listens. So it collides only with a listener, and keeps
/// nobody from starting one.
fn try_bind(address: IpAddr, port: u16) -> io::Result<()> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind((address, port).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        etcd::{discover::sample, disk::Layout},
        host::{HostWriter, PUBLIC},
    };

    #[test]
    fn a_link_is_ours_unless_it_leads_to_a_pod_on_someone_elses_volume() {
        let root = tempfile::tempdir().unwrap();
        let writer = HostWriter::new(Host::new(root.path(), false).unwrap());
        let layout = Layout::new(&sample::mount("main", "main"), &sample::key("main"));
        let rivals = |own_volumes: &[HostPath]| {
            let neighbours =
                Neighbours::observe(writer.host(), &BTreeMap::new(), own_volumes).unwrap();
            neighbours
                .rival_pods(&layout.key, sample::known()[&layout.key])
                .len()
        };
        writer.link(&layout.link(), &layout.manifest()).unwrap();
        assert_eq!(rivals(&[]), 0);
        writer
            .write(&layout.manifest(), b"kind: Pod", PUBLIC)
            .unwrap();
        assert_eq!(rivals(&[]), 1);
        assert_eq!(rivals(std::slice::from_ref(&layout.mount.path)), 0);
        writer.write(&layout.record(), b"", PUBLIC).unwrap();
        assert_eq!(rivals(&[]), 0);
    }
}
