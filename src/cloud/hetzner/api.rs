//! The calls to Hetzner Cloud, and the parts of its answers that are used.

use std::net::IpAddr;

use anyhow::Result;
use kubeboot_rest::{Client, Method};
use serde::Deserialize;
use serde_json::json;

use super::labels::CLUSTER;
use crate::cloud::{
    labels::Labels,
    rest::{all_pages, follow},
};

/// The project that the token is for.
#[derive(Clone)]
pub struct Project(pub Client);

#[derive(Deserialize)]
pub struct Volume {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub labels: Labels,
    pub location: Location,
    pub server: Option<u64>,
}

#[derive(Deserialize)]
pub struct Server {
    pub labels: Labels,
    pub location: Location,
    pub private_net: Vec<PrivateNetwork>,
}

#[derive(Deserialize)]
pub struct Location {
    pub name: String,
}

#[derive(Deserialize)]
pub struct PrivateNetwork {
    pub ip: IpAddr,
}

/// A change that the API has accepted. It may still fail.
#[derive(Deserialize)]
pub struct Action {
    id: u64,
    status: String,
    error: Option<Problem>,
}

#[derive(Deserialize, Debug, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Problem {
    pub code: String,
    message: String,
}

/// An answer about one resource, which stands under the name of its kind.
#[derive(Deserialize)]
struct One<T> {
    #[serde(alias = "action", alias = "server", alias = "volume")]
    resource: T,
}

#[derive(Deserialize)]
struct VolumePage {
    volumes: Vec<Volume>,
    meta: Meta,
}

#[derive(Deserialize)]
struct Meta {
    pagination: Pagination,
}

#[derive(Deserialize)]
struct Pagination {
    next_page: Option<u32>,
}

impl Project {
    pub async fn volumes(&self, cluster: &str) -> Result<Vec<Volume>> {
        let read_page = |number: Option<String>| async move {
            let request = (self.0.get("listing volumes", &["volumes"]))
                .query("label_selector", format!("{CLUSTER}={cluster}"))
                .query("per_page", 50)
                .query("page", number.as_deref().unwrap_or("1"));
            let page: VolumePage = request.fetch().await?;
            let next = page.meta.pagination.next_page;
            Ok((page.volumes, next.map(|number| number.to_string())))
        };
        let mut volumes = all_pages(read_page).await?;
        volumes.retain(|volume| volume.labels.get(CLUSTER).is_some_and(|it| it == cluster));
        Ok(volumes)
    }

    pub async fn volume(&self, id: &str) -> Result<Volume> {
        let request = self.0.get("reading a volume", &["volumes", id]);
        Ok(request.fetch::<One<_>>().await?.resource)
    }

    pub async fn server(&self, id: &str) -> Result<Server> {
        let request = self.0.get("reading a server", &["servers", id]);
        Ok(request.fetch::<One<_>>().await?.resource)
    }

    pub async fn attach(&self, volume: &str, server: u64) -> Result<Action> {
        let path = ["volumes", volume, "actions", "attach"];
        let request = self.0.request(Method::POST, "attaching a volume", &path);
        let request = request.json(&json!({"server": server, "automount": false}));
        Ok(request.fetch::<One<_>>().await?.resource)
    }

    /// Replaces all of them, whatever has happened since they were read.
    pub async fn set_labels(&self, volume: &str, labels: &Labels) -> Result<()> {
        let request = (self.0).request(Method::PUT, "labelling a volume", &["volumes", volume]);
        request.json(&json!({"labels": labels})).send().await?;
        Ok(())
    }

    /// Why the action failed. `None` if it succeeded, or is still running.
    pub async fn failure_of(&self, started: Action) -> Result<Option<Problem>> {
        let id = &started.id.to_string();
        let look = || async move {
            let request = self.0.get("following an action", &["actions", id]);
            let action: Action = request.fetch::<One<_>>().await?.resource;
            Ok(Some(action).filter(|it| it.status != "running"))
        };
        let ended = match started.status.as_str() {
            "running" => follow(look).await?,
            _ => Some(started),
        };
        Ok(ended.and_then(|action| action.error))
    }
}
