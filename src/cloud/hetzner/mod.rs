//! Hetzner Cloud behind the compute seam.

mod api;
pub(super) mod labels;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use api::{PrivateNetwork, Project, Server, Volume};
use async_trait::async_trait;
use kubeboot_rest::{
    Allowance, Client, Context,
    login::{Endpoint, Metadata, VariableToken},
};
use tokio::sync::{Mutex, OnceCell};

use super::{
    AttachOutcome, Attachment, Cloud, CloudVolume, CloudWriter, Machine, VolumeList,
    labels::{MARKER_VALUE, cluster_in, marker_key, markers, volume_id},
    rest::{each_address, failed_attach, metadata_text, volume_list},
};
use crate::{
    config::Settings,
    model::{CloudWording, DeviceHint, DnsName, Fill, Instance, Marker, Origin},
};

/// A tenth of the project's 3,600 an hour, which the cloud controller and the CSI driver share.
const ALLOWANCE: Allowance = Allowance {
    burst: 60,
    interval: Duration::from_secs(10),
};
const ALREADY_ATTACHED: &str = "volume_already_attached";

/// Hetzner Cloud, as one of its servers sees it.
struct Hetzner {
    project: Project,
    machine: Machine,
    instance: Instance,
    server_id: u64,
    /// It is asked for only when it is needed, since a worker has no token.
    server: OnceCell<Server>,
    /// etcd-manager names a member after its volume's ID.
    is_in_kops_pod: bool,
}

pub async fn connect(context: &Context, settings: &Settings) -> Result<Arc<dyn Cloud>> {
    let metadata = Metadata::PLAIN.client(context);
    let id = read(&metadata, "instance-id").await?;
    let hostname = read(&metadata, "hostname").await?;
    let zone = read(&metadata, "availability-zone").await?;
    let networks = read(&metadata, "private-networks").await?;
    let networks: Option<Vec<PrivateNetwork>> =
        serde_yaml::from_str(&networks).context("the metadata's private-networks")?;
    let first = networks.unwrap_or_default().into_iter().next();
    let first = first.context("this server is in no private network; attach it to one")?;

    let login = VariableToken {
        variable: "HCLOUD_TOKEN",
        endpoint: Endpoint {
            variable: "HCLOUD_ENDPOINT",
            default: "https://api.hetzner.cloud/v1".to_owned(),
        },
    };
    let location = zone.split('-').next().unwrap_or_default();
    Ok(Arc::new(Hetzner {
        project: Project(Client::new(context, "hetzner", login, ALLOWANCE)),
        machine: Machine {
            node_names: vec![hostname.to_lowercase()],
            address: first.ip,
        },
        server_id: id.parse().context("the metadata's instance-id")?,
        instance: Instance {
            id,
            zone: location.to_owned(),
            region: location.to_owned(),
        },
        server: OnceCell::new(),
        is_in_kops_pod: settings.etcd.kops.is_some(),
    }))
}

async fn read(metadata: &Client, name: &str) -> Result<String> {
    metadata_text(metadata, &format!("hetzner/v1/metadata/{name}")).await
}

impl Hetzner {
    async fn own_server(&self) -> Result<&Server> {
        let read = || self.project.server(&self.instance.id);
        self.server.get_or_try_init(read).await
    }

    fn decode(&self, volume: &Volume, server: &Server) -> Result<CloudVolume> {
        let handle = volume.id.to_string();
        let as_is = self.is_in_kops_pod.then(|| format!("vol-{handle}"));
        let link = DeviceHint::by_id(&format!("scsi-0HC_Volume_{handle}"));
        let holder = volume.server.map(|id| Attachment::to(id.to_string()));
        Ok(CloudVolume {
            id: volume_id(&handle)?,
            handle,
            is_in_reach: volume.location.name == server.location.name
                && labels::is_for(&volume.labels, &server.labels),
            claims: labels::claims(&volume.labels, &volume.name, as_is),
            markers: markers(volume.labels.keys()),
            // Hetzner has no way to make a volume from another.
            origin: Origin::Empty,
            new_disk_reads_as: Fill::Zeros,
            is_shareable: false,
            is_ready: volume.status == "available",
            device_hints: Vec::from_iter(link.map(DeviceHint::IdLink)),
            attachments: Vec::from_iter(holder),
        })
    }
}

#[async_trait]
impl Cloud for Hetzner {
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
        self.project.0.wait()
    }

    /// The label is read afresh, so that one which is added later is seen.
    async fn cluster_name(&self) -> Result<DnsName> {
        let server = self.project.server(&self.instance.id).await?;
        let name = server.labels.get(labels::CLUSTER);
        let cluster = cluster_in(name, "label kops.k8s.io/cluster")?;
        self.server.set(server).ok();
        Ok(cluster)
    }

    async fn volumes(&self, cluster: &DnsName) -> Result<VolumeList> {
        let server = self.own_server().await?;
        let mut volumes = Vec::new();
        for volume in self.project.volumes(cluster.as_str()).await? {
            volumes.push(self.decode(&volume, server)?);
        }
        Ok(volume_list(volumes))
    }

    async fn addresses(&self, instances: Vec<String>) -> Result<BTreeMap<String, IpAddr>> {
        let look_up = |id: String| async move {
            let networks = self.project.server(&id).await?.private_net;
            Ok(networks.first().map(|network| network.ip))
        };
        each_address(instances, look_up).await
    }

    fn writer(&self) -> Box<dyn CloudWriter> {
        Box::new(HetznerWriter {
            project: self.project.clone(),
            server_id: self.server_id,
            turn: Mutex::default(),
        })
    }
}

struct HetznerWriter {
    project: Project,
    server_id: u64,
    /// An attach locks the server.
    turn: Mutex<()>,
}

#[async_trait]
impl CloudWriter for HetznerWriter {
    async fn attach(&self, handle: &str, _: &[String]) -> Result<AttachOutcome> {
        let _turn = self.turn.lock().await;
        let action = match self.project.attach(handle, self.server_id).await {
            Ok(action) => action,
            Err(error) => return failed_attach(error, |it| it.code() == ALREADY_ATTACHED),
        };
        Ok(match self.project.failure_of(action).await? {
            None => AttachOutcome::Accepted,
            Some(problem) if problem.code == ALREADY_ATTACHED => AttachOutcome::InUse,
            Some(problem) => AttachOutcome::Refused(problem.into()),
        })
    }

    /// Hetzner has no conditional write, so the labels are read just before.
    async fn mark(&self, handle: &str, marker: &Marker) -> Result<()> {
        let mut found = self.project.volume(handle).await?.labels;
        ensure!(
            found.contains_key(labels::CLUSTER),
            "the volume no longer has the label {}",
            labels::CLUSTER
        );
        found.insert(marker_key(marker), MARKER_VALUE.into());
        self.project.set_labels(handle, &found).await
    }
}
