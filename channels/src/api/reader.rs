//! The reading side of the API server: nothing here can send anything but GET.

use std::time::Duration;

use kube::Client;
use kube::core::{ListMeta, ObjectMeta};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{ApiError, Call, JSON, METADATA, escape, optional};

const TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_SIZE: usize = 500;
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A client that can only read.
#[derive(Clone)]
pub(crate) struct Reader(Client);

/// Any object, of which only the metadata is kept.
#[derive(Deserialize)]
pub(super) struct Partial {
    #[serde(default)]
    pub metadata: ObjectMeta,
}

/// One page of a list.
#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

impl Reader {
    pub fn new(client: &Client) -> Self {
        Self(client.clone())
    }

    pub(super) async fn get_as<T: DeserializeOwned>(
        &self,
        path: &str,
        accept: &str,
    ) -> Result<T, ApiError> {
        Call {
            method: http::Method::GET,
            path,
            accept,
            content_type: JSON,
            body: &[],
            timeout: TIMEOUT,
        }
        .send(&self.0)
        .await
    }

    /// The whole object, or nothing if it does not exist.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        optional(self.get_as(path, JSON).await)
    }

    /// The object's metadata, or nothing if it does not exist.
    pub async fn metadata(&self, path: &str) -> Result<Option<ObjectMeta>, ApiError> {
        Ok(optional(self.get_as::<Partial>(path, METADATA).await)?.map(|object| object.metadata))
    }

    /// Lists a collection page by page, and keeps only what `keep` makes of each object.
    pub async fn list_metadata<T>(
        &self,
        collection: &str,
        selectors: &[(&str, &str)],
        mut keep: impl FnMut(ObjectMeta) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let mut kept = Vec::new();
        self.pages(collection, selectors, METADATA_LIST, |object: Partial| {
            kept.extend(keep(object.metadata))
        })
        .await?;
        Ok(kept)
    }

    /// All the objects of a collection that a label selector selects.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &str,
        labels: &str,
    ) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.pages(collection, &[("labelSelector", labels)], JSON, |object| {
            all.push(object)
        })
        .await?;
        Ok(all)
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        collection: &str,
        selectors: &[(&str, &str)],
        accept: &str,
        mut each: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let mut first = format!("{collection}?limit={PAGE_SIZE}");
        for (name, selector) in selectors {
            if !selector.is_empty() {
                first += &format!("&{name}={}", escape(selector));
            }
        }
        let mut path = first.clone();
        loop {
            let page: Page<T> = self.get_as(&path, accept).await?;
            for item in page.items.unwrap_or_default() {
                each(item);
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => path = format!("{first}&continue={}", escape(&token)),
                None => return Ok(()),
            }
        }
    }

    /// The API server's release, without suffixes.
    pub async fn version(&self) -> Result<semver::Version, ApiError> {
        let info: serde_json::Value = self.get_as("/version", JSON).await?;
        let text = crate::object::text(&info, "/gitVersion");
        crate::format::range::release(text)
            .ok_or_else(|| ApiError::NoAnswer(format!("unknown version {text:?}")))
    }
}
