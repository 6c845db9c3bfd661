//! OpenStack's Nova and Cinder behind the compute seam.

mod api;
pub(super) mod labels;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use api::{Project, Server, Volume};
use async_trait::async_trait;
use ipnet::IpNet;
use kubeboot_rest::{
    Allowance, Client, Context, Refusal,
    login::{Keystone, Metadata},
};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::{
    AttachOutcome, Attachment, AttachmentState, Cloud, CloudVolume, CloudWriter, Machine,
    VolumeList,
    labels::{MARKER_VALUE, cluster_in, marker_key, markers, volume_id},
    rest::{each_address, failed_attach, follow, volume_list},
};
use crate::{
    config::{CloudSettings, Settings},
    host::{Host, blocking, hostname},
    model::{CloudWording, DeviceHint, DnsName, Fill, HostPath, Instance, Marker, Origin},
};

const ALLOWANCE: Allowance = Allowance {
    burst: 60,
    interval: Duration::from_secs(2),
};
/// Nova's libvirt driver puts the server's ID here.
const FIRMWARE_ID: &str = "/sys/class/dmi/id/product_uuid";

/// OpenStack, as one of its servers sees it.
struct OpenStack {
    project: Project,
    machine: Machine,
    instance: Instance,
    networks: Vec<IpNet>,
}

pub async fn connect(
    context: &Context,
    settings: &Settings,
    own: &CloudSettings,
    host: &Host,
) -> Result<Arc<dyn Cloud>> {
    let cinder = Keystone(&["volumev3", "block-storage"]);
    let project = Project {
        cinder: Client::new(context, "cinder", cinder, ALLOWANCE),
        nova: Client::new(context, "nova", Keystone(&["compute"]), ALLOWANCE),
    };
    let (id, server) = find_own_server(context, &project, host).await?;
    let address = settings.internal_ip.or(address_of(&server, &own.networks));
    let address =
        address.context("this server has no fixed address, or none within --network-cidr")?;
    Ok(Arc::new(OpenStack {
        project,
        machine: Machine {
            node_names: vec![hostname()?.to_lowercase(), server.name.to_lowercase()],
            address,
        },
        instance: Instance {
            id,
            zone: server.zone,
            region: String::new(),
        },
        networks: own.networks.clone(),
    }))
}

/// Some sites have no metadata service. There the firmware's ID serves, if Nova knows it.
async fn find_own_server(
    context: &Context,
    project: &Project,
    host: &Host,
) -> Result<(String, Server)> {
    #[derive(Deserialize)]
    struct MetaData {
        uuid: String,
    }

    let path = ["openstack", "latest", "meta_data.json"];
    let request = (Metadata::PLAIN.client(context)).get("the metadata service", &path);
    let error = match request.fetch().await {
        Ok(MetaData { uuid }) => return Ok((uuid.clone(), project.server(&uuid).await?)),
        Err(error) => error,
    };
    let host = host.clone();
    let Ok(Some(id)) = blocking(move || host.read_text(&HostPath::new(FIRMWARE_ID))).await else {
        return Err(error);
    };
    let id = id.trim().to_lowercase();
    let server = project.server(&id).await;
    let server = server.with_context(|| format!("{error:#}; and with the ID in {FIRMWARE_ID}"))?;
    Ok((id, server))
}

/// The first fixed one within `networks`, if any are given. IPv4 comes first.
fn address_of(server: &Server, networks: &[IpNet]) -> Option<IpAddr> {
    let mut found = Vec::new();
    for address in server.addresses.values().flatten() {
        let is_within = networks.iter().any(|it| it.contains(&address.addr));
        if address.kind == "fixed" && (is_within || networks.is_empty()) {
            found.push(address.addr);
        }
    }
    found.into_iter().min_by_key(IpAddr::is_ipv6)
}

#[async_trait]
impl Cloud for OpenStack {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }

    fn wording(&self) -> &'static dyn CloudWording {
        &labels::WORDING
    }

    fn pause_owed(&self) -> Duration {
        self.project.cinder.wait().max(self.project.nova.wait())
    }

    async fn cluster_name(&self) -> Result<DnsName> {
        let server = self.project.server(&self.instance.id).await?;
        let name = server.metadata.get(labels::CLUSTER);
        cluster_in(name, "property KubernetesCluster")
    }

    async fn volumes(&self, cluster: &DnsName) -> Result<VolumeList> {
        let variables = self.project.cinder.context().variables().await?;
        // At some sites, storage has zones of its own.
        let ignores_zones = variables.get("OS_IGNORE_VOLUME_AZ") == Some("true");
        let own_zone = Some(&self.instance.zone);
        let mut volumes = Vec::new();
        for volume in self.project.volumes(cluster.as_str()).await? {
            let is_in_reach = ignores_zones || volume.availability_zone.as_ref() == own_zone;
            volumes.push(decode(&volume, is_in_reach)?);
        }
        Ok(volume_list(volumes))
    }

    async fn addresses(&self, instances: Vec<String>) -> Result<BTreeMap<String, IpAddr>> {
        let look_up = |id: String| async move {
            Ok(address_of(&self.project.server(&id).await?, &self.networks))
        };
        each_address(instances, look_up).await
    }

    fn writer(&self) -> Box<dyn CloudWriter> {
        Box::new(OpenStackWriter {
            project: self.project.clone(),
            server: self.instance.id.clone(),
            turn: Mutex::default(),
        })
    }
}

fn decode(volume: &Volume, is_in_reach: bool) -> Result<CloudVolume> {
    let state = match volume.status.as_str() {
        "reserved" | "attaching" => AttachmentState::Attaching,
        "detaching" => AttachmentState::Detaching,
        _ => AttachmentState::Attached,
    };
    let mut attachments = Vec::new();
    for attachment in &volume.attachments {
        let holder = attachment.server_id.as_deref().unwrap_or("outside-nova");
        attachments.push(Attachment {
            state,
            ..Attachment::to(holder.to_owned())
        });
    }
    Ok(CloudVolume {
        id: volume_id(&volume.id)?,
        handle: volume.id.clone(),
        is_in_reach,
        claims: labels::claims(&volume.metadata),
        markers: markers(volume.metadata.keys()),
        origin: origin(volume),
        new_disk_reads_as: if volume.encrypted {
            Fill::ZerosOrNoise
        } else {
            Fill::Zeros
        },
        is_shareable: volume.multiattach,
        is_ready: volume.status == "available",
        device_hints: device_hints(&volume.id),
        attachments,
    })
}

fn origin(volume: &Volume) -> Origin {
    let sources = [
        ("snapshot", volume.snapshot_id.as_ref()),
        ("volume", volume.source_volid.as_ref()),
        ("backup", volume.metadata.get("src_backup_id")),
    ];
    for (kind, id) in sources {
        if let Some(id) = id.filter(|id| !id.is_empty()) {
            return Origin::CopyOf(format!("{kind} {id}"));
        }
    }
    if volume.volume_image_metadata.is_empty() {
        Origin::Empty
    } else {
        Origin::CopyOf("an image".to_owned())
    }
}

/// The API's own name for the device is only a guess of Nova's, and is never used.
fn device_hints(id: &str) -> Vec<DeviceHint> {
    let names = [
        format!("virtio-{id:.20}"),
        format!("virtio-{id}"),
        format!("scsi-0QEMU_QEMU_HARDDISK_{id}"),
        format!("scsi-0QEMU_QEMU_HARDDISK_{id:.20}"),
        format!("wwn-0x{}", id.replace('-', "")),
    ];
    let links = names.iter().filter_map(|name| DeviceHint::by_id(name));
    links.map(DeviceHint::IdLink).collect()
}

struct OpenStackWriter {
    project: Project,
    server: String,
    /// Nova attaches one volume to a server at a time.
    turn: Mutex<()>,
}

#[async_trait]
impl CloudWriter for OpenStackWriter {
    async fn attach(&self, handle: &str, _: &[String]) -> Result<AttachOutcome> {
        let _turn = self.turn.lock().await;
        if let Err(error) = self.project.attach(handle, &self.server).await {
            return failed_attach(error, is_taken);
        }
        let look = || async move {
            let status = self.project.volume(handle).await?.status;
            Ok(Some(status).filter(|it| it != "reserved" && it != "attaching"))
        };
        match follow(look).await? {
            Some(status) if status != "in-use" => bail!(
                "Nova took the request, but the volume is now {status}; \
                 see `openstack server event list {}`",
                self.server
            ),
            _ => Ok(AttachOutcome::Accepted),
        }
    }

    async fn mark(&self, handle: &str, marker: &Marker) -> Result<()> {
        let key = marker_key(marker);
        self.project.add_metadata(handle, &key, MARKER_VALUE).await
    }
}

/// Nova passes on Cinder's refusal of a second reservation as text.
fn is_taken(refusal: &Refusal) -> bool {
    let signs = ["already attached", "status must be available"];
    refusal.status == 400 && signs.iter().any(|words| refusal.says(words))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_servers_address_is_a_fixed_one_in_the_clusters_network() {
        let entry = |addr, kind| json!({"addr": addr, "OS-EXT-IPS:type": kind});
        let server = json!({"name": "a", "addresses": {
            "a": [entry("fd00::1", "fixed"), entry("192.0.2.1", "floating")],
            "b": [entry("10.1.0.1", "fixed")],
            "c": [entry("10.2.0.1", "fixed")],
        }});
        let server = serde_json::from_value(server).unwrap();
        let within = |network: &str| address_of(&server, &[network.parse().unwrap()]);
        assert_eq!(address_of(&server, &[]), "10.1.0.1".parse().ok());
        assert_eq!(within("10.2.0.0/16"), "10.2.0.1".parse().ok());
        assert_eq!(within("192.0.2.0/24"), None);
    }
}
