//! Google Cloud Storage, by its JSON API.

mod upload;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use kubeboot_rest::{
    Client, Method, Request, StatusCode,
    login::{Endpoint, InstanceToken, Issuer},
};
use reqwest::Response;
use serde::Deserialize;

use super::{Clients, Mode, OCTETS, Page, Query, Service, parts};
use crate::{Location, Lock, Refusal, Upload};

const CREATE: &str = "storage.objects.create";
const GET: &str = "storage.objects.get";
const LIST: &str = "storage.objects.list";

/// A location in one of Google's buckets.
pub struct Google(pub Clients, pub Location);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    /// Every other field may be missing, so without this any JSON would be an empty listing.
    kind: String,
    #[serde(default)]
    items: Vec<Item>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    name: String,
    size: String,
}

/// What keeps an object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Holds {
    temporary_hold: bool,
    event_based_hold: bool,
    /// By the bucket's policy.
    retention_expiration_time: Option<Timestamp>,
    /// By the object's own.
    retention: Option<Retention>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retention {
    retain_until_time: Option<Timestamp>,
}

impl Google {
    async fn client(&self) -> Client {
        let login = InstanceToken {
            issuer: Issuer::Google,
            endpoint: Endpoint {
                variable: "GCS_ENDPOINT",
                default: "https://storage.googleapis.com".to_owned(),
            },
        };
        self.0.get("gcs", "", login).await
    }

    /// `root` is what stands before the API's own path. A key is one segment, slashes and all.
    async fn request(
        &self,
        method: Method,
        action: &'static str,
        root: Option<&str>,
        name: Option<&str>,
    ) -> Request {
        let key = name.map(|name| self.1.key(name));
        let mut path = Vec::from_iter(root);
        path.extend(["storage", "v1", "b", &self.1.bucket, "o"]);
        path.extend(key.as_deref());
        self.client().await.object(method, action, &path)
    }

    async fn insert(&self, name: &str, kind: &str) -> Request {
        let request = self.request(Method::POST, CREATE, Some("upload"), None);
        let request = request.await.query("uploadType", kind);
        request.query("name", self.1.key(name))
    }
}

#[async_trait]
impl Service for Google {
    async fn list(&self, query: &Query<'_>) -> Result<Page> {
        let start = self.1.key(query.start);
        let mut request = (self.request(Method::GET, LIST, None, None).await)
            .query("prefix", &start)
            .query("maxResults", query.limit)
            .query("fields", "kind,nextPageToken,items(name,size)");
        if let Some(after) = query.after {
            request = request.query("startOffset", self.1.key(after));
        }
        if let Some(cursor) = query.cursor {
            request = request.query("pageToken", cursor);
        }
        let listing: Listing = request.fetch().await?;
        ensure!(
            listing.kind == "storage#objects",
            "{LIST}: the answer is not a listing"
        );
        let mut objects = Vec::new();
        for Item { name, size } in listing.items {
            let size = size.parse().ok();
            objects.push((name, size.context("the listing has a bad size")?));
        }
        Ok(Page {
            start,
            objects,
            cursor: listing.next_page_token.filter(|token| !token.is_empty()),
        })
    }

    async fn get(&self, name: &str) -> Result<Response> {
        let request = self.request(Method::GET, GET, Some("download"), Some(name));
        request.await.query("alt", "media").download().await
    }

    async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let request = self.request(Method::GET, GET, None, Some(name)).await;
        let holds: Holds = request.fetch().await?;
        if holds.temporary_hold || holds.event_based_hold {
            return Ok(Some(Lock::LegalHold));
        }
        let own = holds.retention.and_then(|own| own.retain_until_time);
        Ok(own.max(holds.retention_expiration_time).map(Lock::Until))
    }

    async fn put(&self, name: &str, content: Vec<u8>, mode: Mode) -> Result<()> {
        let mut request = self.insert(name, "media").await;
        if mode == Mode::Create {
            request = request.query("ifGenerationMatch", 0);
        }
        let request = request.header("content-type", OCTETS).body(content);
        request.send().await.map(drop)
    }

    fn says_exists(&self, refusal: &Refusal) -> bool {
        // A policy of the organisation refuses with 412 too, under another reason.
        let is_unmet = refusal.status == StatusCode::PRECONDITION_FAILED
            && refusal.code() == "conditionNotMet";
        is_unmet || refusal.code() == "retentionPolicyNotMet"
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        let request = self.insert(name, "resumable").await;
        let request = request.header("x-upload-content-type", OCTETS).body("");
        let answer = request.send().await?;
        let url = answer.header("location");
        let url = url.with_context(|| format!("{CREATE}: the answer names no upload"))?;
        Ok(parts::upload(upload::Session::new(
            self.client().await,
            url,
        )))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let request = self.request(Method::DELETE, "storage.objects.delete", None, Some(name));
        request.await.send().await.map(drop)
    }
}
