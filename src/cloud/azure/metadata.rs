//! What Azure's metadata service says of this instance.

use std::net::IpAddr;

use anyhow::{Result, bail};
use kubeboot_rest::Client;
use serde::Deserialize;

use super::labels::in_lower_case;
use crate::cloud::labels::Labels;

#[derive(Deserialize)]
pub struct Document {
    pub compute: Compute,
    network: Network,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Compute {
    pub subscription_id: String,
    pub resource_group_name: String,
    #[serde(default)]
    pub vm_scale_set_name: String,
    pub name: String,
    #[serde(default)]
    pub location: String,
    /// Empty outside any zone.
    #[serde(default)]
    pub zone: String,
    #[serde(default)]
    az_environment: String,
    pub os_profile: Option<OsProfile>,
    #[serde(default)]
    tags_list: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OsProfile {
    pub computer_name: String,
}

#[derive(Deserialize)]
struct Tag {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct Network {
    interface: Vec<Interface>,
}

#[derive(Deserialize)]
struct Interface {
    ipv4: Addresses,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Addresses {
    ip_address: Vec<Address>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Address {
    private_ip_address: IpAddr,
}

pub async fn read(metadata: &Client) -> Result<Document> {
    let request = metadata.get("the metadata service", &["metadata", "instance"]);
    request.query("api-version", "2020-06-01").fetch().await
}

impl Document {
    pub fn address(&self) -> Option<IpAddr> {
        let first = self.network.interface.first()?.ipv4.ip_address.first()?;
        Some(first.private_ip_address)
    }
}

impl Compute {
    pub fn tags(self) -> Labels {
        in_lower_case(self.tags_list.into_iter().map(|tag| (tag.name, tag.value)))
    }

    /// The resource manager of the cloud that this instance is in.
    pub fn resource_manager(&self) -> Result<&'static str> {
        Ok(match self.az_environment.to_lowercase().as_str() {
            "" | "azurepubliccloud" => "https://management.azure.com/",
            "azurechinacloud" => "https://management.chinacloudapi.cn/",
            "azureusgovernmentcloud" => "https://management.usgovcloudapi.net/",
            other => bail!("kubeboot does not know the Azure cloud {other:?}"),
        })
    }
}
