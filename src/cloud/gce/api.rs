//! The calls to Compute Engine, and the parts of its answers that are used.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Result, bail};
use jiff::Timestamp;
use kubeboot_rest::{Client, Method, Request};
use serde::Deserialize;
use serde_json::json;

use super::{labels::CLUSTER, last_segment};
use crate::cloud::{
    labels::Labels,
    rest::{all_pages, follow},
};

/// One project. An instance or a disk is named as `zone/name`.
#[derive(Clone)]
pub struct Compute {
    pub client: Client,
    pub project: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub name: String,
    /// A URL. A regional disk has none.
    pub zone: Option<String>,
    pub status: String,
    #[serde(default)]
    pub labels: Labels,
    pub label_fingerprint: Option<String>,
    /// The URLs of the instances that hold it.
    #[serde(default)]
    pub users: Vec<String>,
    pub last_attach_timestamp: Option<Timestamp>,
    pub access_mode: Option<String>,
    #[serde(default)]
    pub multi_writer: bool,
    /// Google keeps adding kinds of source, so they are not listed here.
    #[serde(flatten)]
    pub others: BTreeMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DiskPage {
    /// Required, so that no other JSON passes for an empty list.
    #[serde(rename = "kind")]
    _kind: String,
    /// By `zones/NAME` or `regions/NAME`.
    #[serde(default)]
    items: BTreeMap<String, Scope>,
    #[serde(default)]
    unreachables: Vec<String>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Scope {
    #[serde(default)]
    disks: Vec<Disk>,
    warning: Option<Problem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    #[serde(default)]
    pub disks: Vec<AttachedDisk>,
    #[serde(default)]
    pub network_interfaces: Vec<Interface>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachedDisk {
    /// A URL. A local SSD has none.
    #[serde(default)]
    pub source: String,
    pub device_name: String,
    #[serde(default)]
    pub boot: bool,
    #[serde(default)]
    pub auto_delete: bool,
}

#[derive(Deserialize)]
pub struct Interface {
    #[serde(rename = "networkIP")]
    pub address: Option<IpAddr>,
}

/// A change that the API has accepted. It may still fail.
#[derive(Deserialize)]
pub struct Operation {
    name: String,
    status: String,
    error: Option<Problems>,
}

#[derive(Deserialize)]
struct Problems {
    errors: Vec<Problem>,
}

#[derive(Deserialize, Default, Debug, thiserror::Error)]
#[serde(default)]
#[error("{code}: {message}")]
pub struct Problem {
    pub code: String,
    message: String,
}

impl Compute {
    fn in_zone(
        &self,
        method: Method,
        action: &'static str,
        collection: &str,
        resource: &str,
        verb: Option<&str>,
    ) -> Request {
        let (zone, name) = resource.split_once('/').unwrap_or_default();
        let mut path = vec!["projects", &self.project, "zones", zone, collection, name];
        path.extend(verb);
        self.client.request(method, action, &path)
    }

    /// Those in `region` that have this value in the cluster's label.
    pub async fn disks(&self, region: &str, cluster: &str) -> Result<Vec<Disk>> {
        let mut disks = all_pages(|token| self.disk_page(region, cluster, token)).await?;
        disks.retain(|disk| disk.labels.get(CLUSTER).is_some_and(|it| it == cluster));
        Ok(disks)
    }

    async fn disk_page(
        &self,
        region: &str,
        cluster: &str,
        token: Option<String>,
    ) -> Result<(Vec<Disk>, Option<String>)> {
        let path = ["projects", &self.project, "aggregated", "disks"];
        let mut request = (self.client.get("compute.disks.list", &path))
            .query("filter", format!("labels.{CLUSTER}={cluster}"))
            // Otherwise an outage on another continent fails the list.
            .query("returnPartialSuccess", true);
        if let Some(token) = token {
            request = request.query("pageToken", token);
        }
        let page: DiskPage = request.fetch().await?;

        let is_in_region = |place: &str| {
            let name = last_segment(place);
            name == region || super::region_of(name) == region
        };
        let mut unreachable = page.unreachables;
        let mut disks = Vec::new();
        for (place, scope) in page.items {
            if is_in_region(&place) {
                disks.extend(scope.disks);
            }
            if scope.warning.is_some_and(|it| it.code == "UNREACHABLE") {
                unreachable.push(place);
            }
        }
        if let Some(place) = unreachable.iter().find(|place| is_in_region(place)) {
            bail!("compute.disks.list: Compute Engine cannot reach {place}");
        }
        Ok((disks, page.next_page_token))
    }

    pub async fn disk(&self, disk: &str) -> Result<Disk> {
        let request = self.in_zone(Method::GET, "compute.disks.get", "disks", disk, None);
        request.fetch().await
    }

    pub async fn instance(&self, instance: &str) -> Result<Instance> {
        let action = "compute.instances.get";
        let request = self.in_zone(Method::GET, action, "instances", instance, None);
        request.fetch().await
    }

    pub async fn attach(&self, disk: &str, instance: &str) -> Result<Operation> {
        let (zone, name) = disk.split_once('/').unwrap_or_default();
        let body = json!({
            "source": format!("projects/{}/zones/{zone}/disks/{name}", self.project),
            // etcd-manager looks for the device under the disk's name.
            "deviceName": name,
            "mode": "READ_WRITE",
            "autoDelete": false,
        });
        let action = "compute.instances.attachDisk";
        let verb = Some("attachDisk");
        let request = self.in_zone(Method::POST, action, "instances", instance, verb);
        request.json(&body).fetch().await
    }

    /// Replaces all of them. It gets 412 if they have changed since `changed` was read.
    pub async fn set_labels(&self, disk: &str, changed: &Disk) -> Result<Operation> {
        let body = json!({"labels": changed.labels, "labelFingerprint": changed.label_fingerprint});
        let action = "compute.disks.setLabels";
        let request = self.in_zone(Method::POST, action, "disks", disk, Some("setLabels"));
        request.json(&body).fetch().await
    }

    /// Why the operation failed. `None` if it succeeded, or is still running.
    pub async fn failure_of(&self, zone: &str, started: Operation) -> Result<Option<Problem>> {
        let name = &format!("{zone}/{}", started.name);
        let look = || async move {
            let action = "compute.zoneOperations.get";
            let request = self.in_zone(Method::GET, action, "operations", name, None);
            let operation: Operation = request.fetch().await?;
            Ok(Some(operation).filter(|it| it.status == "DONE"))
        };
        let ended = match started.status.as_str() {
            "DONE" => Some(started),
            _ => follow(look).await?,
        };
        let problems = ended.and_then(|operation| operation.error);
        Ok(problems.map(|it| it.errors.into_iter().next().unwrap_or_default()))
    }
}
