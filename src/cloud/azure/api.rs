//! The calls to Azure's resource manager, and the parts of its answers that are used.

use std::net::IpAddr;

use anyhow::Result;
use jiff::Timestamp;
use kubeboot_rest::{Answer, Client, Method, Request, StatusCode};
use serde::Deserialize;
use serde_json::json;

use crate::cloud::{
    labels::Labels,
    rest::{all_pages, follow},
};

const COMPUTE_VERSION: &str = "2024-11-01";
const DISKS_VERSION: &str = "2024-03-02";
/// A scale set's interfaces are served by this version alone.
const INTERFACES_VERSION: &str = "2018-10-01";
const TAGS_VERSION: &str = "2021-04-01";

/// One resource group. An instance is named as `<scale set>_<number>`.
#[derive(Clone)]
pub struct Group {
    pub client: Client,
    pub subscription: String,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub id: String,
    pub name: String,
    pub tags: Option<Labels>,
    pub zones: Option<Vec<String>>,
    /// The ID of the instance that holds it.
    pub managed_by: Option<String>,
    pub properties: DiskProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskProperties {
    #[serde(default)]
    pub provisioning_state: String,
    #[serde(default)]
    pub disk_state: String,
    pub creation_data: CreationData,
    pub max_shares: Option<u32>,
    pub os_type: Option<String>,
    #[serde(rename = "LastOwnershipUpdateTime")]
    pub last_ownership_update_time: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreationData {
    pub create_option: String,
    pub source_resource_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    value: Vec<T>,
    next_link: Option<String>,
}

#[derive(Deserialize)]
struct Resource<T> {
    properties: T,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    #[serde(default)]
    pub provisioning_state: String,
    pub storage_profile: StorageProfile,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct StorageProfile {
    #[serde(default)]
    pub data_disks: Vec<DataDisk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataDisk {
    pub lun: u8,
    pub managed_disk: Option<Reference>,
    #[serde(default)]
    pub to_be_detached: bool,
    pub delete_option: Option<String>,
}

#[derive(Deserialize)]
pub struct Reference {
    #[serde(default)]
    pub id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    #[serde(default)]
    primary: bool,
    ip_configurations: Vec<Resource<IpConfiguration>>,
}

#[derive(Deserialize)]
struct IpConfiguration {
    #[serde(default)]
    primary: bool,
    #[serde(rename = "privateIPAddress")]
    address: Option<IpAddr>,
}

#[derive(Deserialize)]
struct Operation {
    status: String,
    error: Option<Problem>,
}

#[derive(Deserialize, Debug, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Problem {
    code: String,
    #[serde(default)]
    pub message: String,
}

impl Group {
    fn compute(&self, method: Method, action: &'static str, below: &[&str]) -> Request {
        let mut path = vec!["subscriptions", &self.subscription];
        path.extend([
            "resourceGroups",
            &self.name,
            "providers",
            "Microsoft.Compute",
        ]);
        path.extend(below);
        self.client.request(method, action, &path)
    }

    fn of_instance(
        &self,
        method: Method,
        action: &'static str,
        instance: &str,
        below: Option<&str>,
    ) -> Request {
        let (set, number) = instance.rsplit_once('_').unwrap_or((instance, "0"));
        let mut path = vec!["virtualMachineScaleSets", set, "virtualMachines", number];
        path.extend(below);
        self.compute(method, action, &path)
    }

    /// All of the group's, since the API cannot filter by tag.
    pub async fn disks(&self) -> Result<Vec<Disk>> {
        const ACTION: &str = "Microsoft.Compute/disks/read";
        let read_page = |link: Option<String>| async move {
            let request = match link {
                Some(link) => self.client.follow(Method::GET, ACTION, &link),
                None => (self.compute(Method::GET, ACTION, &["disks"]))
                    .query("api-version", DISKS_VERSION),
            };
            let page: Page<Disk> = request.fetch().await?;
            Ok((page.value, page.next_link))
        };
        all_pages(read_page).await
    }

    pub async fn machine(&self, instance: &str) -> Result<Machine> {
        let action = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read";
        let request = self.of_instance(Method::GET, action, instance, None);
        let request = request.query("api-version", COMPUTE_VERSION);
        Ok(request.fetch::<Resource<_>>().await?.properties)
    }

    /// The primary address of the primary interface.
    pub async fn address(&self, instance: &str) -> Result<Option<IpAddr>> {
        let action =
            "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/read";
        let request = self.of_instance(Method::GET, action, instance, Some("networkInterfaces"));
        let request = request.query("api-version", INTERFACES_VERSION);
        let page: Page<Resource<Interface>> = request.fetch().await?;
        let interfaces = page.value.into_iter().map(|it| it.properties);
        let Some(interface) = interfaces.min_by_key(|it| !it.primary) else {
            return Ok(None);
        };
        let configurations = interface.ip_configurations.iter().map(|it| &it.properties);
        let primary = configurations.min_by_key(|it| !it.primary);
        Ok(primary.and_then(|it| it.address))
    }

    /// Adds one disk, at a LUN of Azure's choice. A PUT of the instance would replace its whole list
    /// of disks, and so could detach someone else's.
    pub async fn attach(&self, disk: &str, instance: &str) -> Result<Answer> {
        let action = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/attachDetachDataDisks/action";
        let entry = json!({"diskId": disk, "caching": "None", "deleteOption": "Detach"});
        self.of_instance(
            Method::POST,
            action,
            instance,
            Some("attachDetachDataDisks"),
        )
        .query("api-version", COMPUTE_VERSION)
        .json(&json!({"dataDisksToAttach": [entry]}))
        .send()
        .await
    }

    /// Why the change that `started` has accepted failed. `None` if it succeeded, or is still running.
    pub async fn failure_of(&self, started: &Answer) -> Result<Option<Problem>> {
        let link = started.header("azure-asyncoperation");
        let Some(link) = link.filter(|_| started.status == StatusCode::ACCEPTED) else {
            return Ok(None);
        };
        let look = || async move {
            let action = "Microsoft.Compute/locations/operations/read";
            let request = self.client.follow(Method::GET, action, link);
            let operation: Operation = request.fetch().await?;
            Ok(Some(operation).filter(|it| it.status != "InProgress"))
        };
        Ok(follow(look).await?.and_then(|operation| operation.error))
    }

    /// A PATCH of the disk itself would replace all of its tags.
    pub async fn add_tag(&self, disk: &str, key: &str, value: &str) -> Result<()> {
        let mut path = Vec::from_iter(disk.trim_start_matches('/').split('/'));
        path.extend(["providers", "Microsoft.Resources", "tags", "default"]);
        let body = json!({"operation": "Merge", "properties": {"tags": {key: value}}});
        (self.client)
            .request(Method::PATCH, "Microsoft.Resources/tags/write", &path)
            .query("api-version", TAGS_VERSION)
            .json(&body)
            .send()
            .await?;
        Ok(())
    }
}
