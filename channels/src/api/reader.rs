//! The reading side of the API server: nothing here can send anything but GET.

use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use kube::Client;
use kube::core::{ListMeta, ObjectMeta, WatchEvent};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{ApiError, Call, JSON, METADATA, USER_AGENT, escape, optional};

const TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_SIZE: usize = 500;
/// A whole object takes far more memory than its metadata.
const WHOLE_PAGE_SIZE: usize = 100;
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A query parameter and its value, such as `labelSelector`. An empty value selects everything.
type Selector<'a> = (&'a str, &'a str);

type Events<T> = BoxStream<'static, Result<WatchEvent<T>, ApiError>>;

/// A client that can only read.
#[derive(Clone)]
pub(crate) struct Reader(Client);

/// Any object, of which only the metadata is kept.
#[derive(Clone, Deserialize)]
pub(crate) struct Partial {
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
        selectors: &[Selector<'_>],
        mut keep: impl FnMut(ObjectMeta) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let mut kept = Vec::new();
        self.each_metadata(collection, selectors, |object| kept.extend(keep(object)))
            .await?;
        Ok(kept)
    }

    /// Returns the resource version from which to watch.
    pub async fn each_metadata(
        &self,
        collection: &str,
        selectors: &[Selector<'_>],
        mut each: impl FnMut(ObjectMeta),
    ) -> Result<String, ApiError> {
        let first = format!("{collection}?limit={PAGE_SIZE}{}", query(selectors));
        self.pages(&first, METADATA_LIST, |object: Partial| {
            each(object.metadata)
        })
        .await
    }

    /// All the objects of a collection that a label selector selects.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &str,
        labels: &str,
    ) -> Result<Vec<T>, ApiError> {
        let mut all = Vec::new();
        self.each(collection, labels, |object| all.push(object))
            .await?;
        Ok(all)
    }

    /// Like `list`, but holds only a page at a time.
    pub async fn each<T: DeserializeOwned>(
        &self,
        collection: &str,
        labels: &str,
        each: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let first = format!(
            "{collection}?limit={WHOLE_PAGE_SIZE}{}",
            query(&[("labelSelector", labels)])
        );
        self.pages(&first, JSON, each).await.map(drop)
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        first: &str,
        accept: &str,
        mut each: impl FnMut(T),
    ) -> Result<String, ApiError> {
        let mut path = first.to_owned();
        loop {
            let page: Page<T> = self.get_as(&path, accept).await?;
            for item in page.items.unwrap_or_default() {
                each(item);
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => path = format!("{first}&continue={}", escape(&token)),
                None => return Ok(page.metadata.resource_version.unwrap_or_default()),
            }
        }
    }

    /// Changes to the objects' metadata after `version`, for the half hour or more that the server allows.
    pub async fn watch_metadata(
        &self,
        collection: &str,
        selector: Selector<'_>,
        version: &str,
    ) -> Result<Events<Partial>, ApiError> {
        self.watch_as(collection, selector, version, METADATA).await
    }

    /// The same, of whole objects.
    pub async fn watch<T: Clone + DeserializeOwned + Send + 'static>(
        &self,
        collection: &str,
        selector: Selector<'_>,
        version: &str,
    ) -> Result<Events<T>, ApiError> {
        self.watch_as(collection, selector, version, JSON).await
    }

    async fn watch_as<T: Clone + DeserializeOwned + Send + 'static>(
        &self,
        collection: &str,
        selector: Selector<'_>,
        version: &str,
        accept: &str,
    ) -> Result<Events<T>, ApiError> {
        let rest = query(&[selector, ("resourceVersion", version)]);
        let request = http::Request::get(format!(
            "{collection}?watch=true&allowWatchBookmarks=true{rest}"
        ))
        .header(http::header::USER_AGENT, USER_AGENT)
        .header(http::header::ACCEPT, accept)
        .body(Vec::new())
        .map_err(|error| ApiError::no_answer(&error))?;
        let started = tokio::time::timeout(TIMEOUT, self.0.request_events(request)).await;
        let events = started
            .map_err(|error| ApiError::no_answer(&error))?
            .map_err(ApiError::of_kube)?;
        Ok(events.map(|event| event.map_err(ApiError::of_kube)).boxed())
    }

    /// The API server's release, without suffixes.
    pub async fn version(&self) -> Result<semver::Version, ApiError> {
        let info: serde_json::Value = self.get_as("/version", JSON).await?;
        let text = crate::object::text(&info, "/gitVersion");
        crate::format::range::release(text)
            .ok_or_else(|| ApiError::NoAnswer(format!("unknown version {text:?}")))
    }
}

fn query(selectors: &[Selector]) -> String {
    let mut query = String::new();
    for (name, value) in selectors {
        if !value.is_empty() {
            query += &format!("&{name}={}", escape(value));
        }
    }
    query
}
