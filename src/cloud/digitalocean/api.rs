//! The calls to DigitalOcean, and the parts of its answers that are used.

use std::net::IpAddr;

use anyhow::Result;
use kubeboot_rest::{Client, Method};
use serde::Deserialize;
use serde_json::json;

use crate::cloud::rest::{all_pages, follow};

/// One region of the account that the token is for.
#[derive(Clone)]
pub struct Region {
    pub client: Client,
    pub slug: String,
}

#[derive(Deserialize)]
pub struct Volume {
    pub id: String,
    pub name: String,
    pub region: RegionName,
    pub tags: Option<Vec<String>>,
    pub droplet_ids: Option<Vec<u64>>,
}

#[derive(Deserialize)]
pub struct RegionName {
    pub slug: String,
}

#[derive(Deserialize)]
struct VolumePage {
    volumes: Vec<Volume>,
    links: Option<Links>,
}

#[derive(Deserialize)]
struct Links {
    pages: Option<Pages>,
}

#[derive(Deserialize)]
struct Pages {
    next: Option<String>,
}

/// An answer about one resource, which stands under the name of its kind.
#[derive(Deserialize)]
struct One<T> {
    #[serde(alias = "action", alias = "droplet")]
    resource: T,
}

#[derive(Deserialize)]
struct Droplet {
    networks: Networks,
}

#[derive(Deserialize)]
struct Networks {
    #[serde(default)]
    v4: Vec<Network>,
}

#[derive(Deserialize)]
struct Network {
    r#type: String,
    ip_address: IpAddr,
}

/// A change that the API has accepted. It may still fail, and never says why.
#[derive(Deserialize)]
pub struct Action {
    id: u64,
    status: String,
}

impl Region {
    /// All of the region's, since the API cannot filter by tag.
    pub async fn volumes(&self) -> Result<Vec<Volume>> {
        const ACTION: &str = "block_storage:read";
        let read_page = |link: Option<String>| async move {
            let request = match link {
                Some(link) => self.client.follow(Method::GET, ACTION, &link),
                None => (self.client.get(ACTION, &["v2", "volumes"]))
                    .query("region", &self.slug)
                    .query("per_page", 200),
            };
            let page: VolumePage = request.fetch().await?;
            Ok((page.volumes, page.links.and_then(|it| it.pages?.next)))
        };
        all_pages(read_page).await
    }

    pub async fn private_address(&self, droplet: &str) -> Result<Option<IpAddr>> {
        let request = (self.client).get("droplet:read", &["v2", "droplets", droplet]);
        let droplet: Droplet = request.fetch::<One<_>>().await?.resource;
        let private = droplet.networks.v4.iter().find(|it| it.r#type == "private");
        Ok(private.map(|network| network.ip_address))
    }

    pub async fn attach(&self, volume: &str, droplet: u64) -> Result<Action> {
        let path = ["v2", "volumes", volume, "actions"];
        let body = json!({"type": "attach", "droplet_id": droplet, "region": self.slug});
        let request = (self.client).request(Method::POST, "block_storage_action:create", &path);
        Ok(request.json(&body).fetch::<One<_>>().await?.resource)
    }

    /// False if it succeeded, or is still running.
    pub async fn has_failed(&self, volume: &str, started: Action) -> Result<bool> {
        let id = &started.id.to_string();
        let look = || async move {
            let path = ["v2", "volumes", volume, "actions", id];
            let request = self.client.get("block_storage_action:read", &path);
            let action: Action = request.fetch::<One<_>>().await?.resource;
            Ok(Some(action).filter(|it| it.status != "in-progress"))
        };
        let ended = match started.status.as_str() {
            "in-progress" => follow(look).await?,
            _ => Some(started),
        };
        Ok(ended.is_some_and(|action| action.status == "errored"))
    }

    /// A tag must exist before anything can have it. Neither step minds being repeated.
    pub async fn add_tag(&self, volume: &str, tag: &str) -> Result<()> {
        let create = (self.client).request(Method::POST, "tag:create", &["v2", "tags"]);
        create.json(&json!({"name": tag})).send().await?;
        let path = ["v2", "tags", tag, "resources"];
        let body = json!({"resources": [{"resource_id": volume, "resource_type": "volume"}]});
        let apply = (self.client).request(Method::POST, "block_storage:update", &path);
        apply.json(&body).send().await?;
        Ok(())
    }
}
