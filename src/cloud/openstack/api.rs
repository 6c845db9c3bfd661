//! The calls to Cinder and Nova, and the parts of their answers that are used.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use kubeboot_rest::{Client, Method};
use serde::Deserialize;
use serde_json::json;

use super::labels::CLUSTER;
use crate::cloud::{labels::Labels, rest::all_pages};

/// The project that the credentials are for.
#[derive(Clone)]
pub struct Project {
    pub cinder: Client,
    pub nova: Client,
}

#[derive(Deserialize)]
pub struct Volume {
    pub id: String,
    pub status: String,
    pub availability_zone: Option<String>,
    pub metadata: Labels,
    /// Empty while it is `reserved` or `attaching`.
    pub attachments: Vec<VolumeAttachment>,
    #[serde(default)]
    pub multiattach: bool,
    #[serde(default)]
    pub encrypted: bool,
    pub snapshot_id: Option<String>,
    pub source_volid: Option<String>,
    #[serde(default)]
    pub volume_image_metadata: BTreeMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
pub struct VolumeAttachment {
    /// `None` for a host that is no server of Nova's.
    pub server_id: Option<String>,
}

#[derive(Deserialize)]
struct VolumePage {
    volumes: Vec<Volume>,
    #[serde(default)]
    volumes_links: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    rel: String,
}

#[derive(Deserialize)]
pub struct Server {
    pub name: String,
    #[serde(rename = "OS-EXT-AZ:availability_zone", default)]
    pub zone: String,
    #[serde(default)]
    pub metadata: Labels,
    /// By the network's name.
    #[serde(default)]
    pub addresses: BTreeMap<String, Vec<Address>>,
}

#[derive(Deserialize)]
pub struct Address {
    pub addr: IpAddr,
    #[serde(rename = "OS-EXT-IPS:type", default)]
    pub kind: String,
}

/// An answer about one resource, which stands under the name of its kind.
#[derive(Deserialize)]
struct One<T> {
    #[serde(alias = "server", alias = "volume")]
    resource: T,
}

impl Project {
    pub async fn volumes(&self, cluster: &str) -> Result<Vec<Volume>> {
        let read_page = |marker: Option<String>| async move {
            let mut request = (self.cinder.get("volume:get_all", &["volumes", "detail"]))
                .query("metadata", json!({CLUSTER: cluster}));
            if let Some(marker) = marker {
                request = request.query("marker", marker);
            }
            let page: VolumePage = request.fetch().await?;
            // Behind a proxy, the link often has the wrong origin. The last ID says the same.
            let has_next = page.volumes_links.iter().any(|link| link.rel == "next");
            let last = page.volumes.last().filter(|_| has_next);
            let next = last.map(|volume| volume.id.clone());
            Ok((page.volumes, next))
        };
        let mut volumes = all_pages(read_page).await?;
        volumes.retain(|volume| volume.metadata.get(CLUSTER).is_some_and(|it| it == cluster));
        Ok(volumes)
    }

    pub async fn volume(&self, id: &str) -> Result<Volume> {
        let request = self.cinder.get("volume:get", &["volumes", id]);
        Ok(request.fetch::<One<_>>().await?.resource)
    }

    pub async fn server(&self, id: &str) -> Result<Server> {
        let request = (self.nova).get("os_compute_api:servers:show", &["servers", id]);
        Ok(request.fetch::<One<_>>().await?.resource)
    }

    /// Nova reserves the volume before it answers, and attaches it afterwards.
    pub async fn attach(&self, volume: &str, server: &str) -> Result<()> {
        let action = "os_compute_api:os-volumes-attachments:create";
        let path = ["servers", server, "os-volume_attachments"];
        let body = json!({"volumeAttachment": {"volumeId": volume}});
        let request = self.nova.request(Method::POST, action, &path);
        request.json(&body).send().await?;
        Ok(())
    }

    /// A POST keeps the other keys, where a PUT would drop them.
    pub async fn add_metadata(&self, volume: &str, key: &str, value: &str) -> Result<()> {
        let path = ["volumes", volume, "metadata"];
        let request = (self.cinder).request(Method::POST, "volume:create_volume_metadata", &path);
        let body = json!({"metadata": {key: value}});
        request.json(&body).send().await?;
        Ok(())
    }
}
