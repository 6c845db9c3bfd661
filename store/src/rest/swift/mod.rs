//! OpenStack's Swift, at the endpoint in Keystone's catalog.

mod upload;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use kubeboot_rest::{Client, Method, Request, StatusCode, login::Keystone};
use reqwest::Response;
use serde::Deserialize;

use super::{Clients, Mode, OCTETS, Page, Query, Service, http_date};
use crate::{Location, Lock, Refusal, Upload};

/// Swift has no names for permissions. A role in the project, or the container's ACL, gives these.
const READ: &str = "read access to the container";
const WRITE: &str = "write access to the container";

/// Marks an object that was created under a condition.
const CONTESTED: &str = "x-object-meta-kubeboot-created";
/// Swift checks the condition when a request starts, so creates that overlap all succeed, and the
/// last one stays. Such an object is believed only when it is this old.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// A location in one of the project's containers.
pub struct Swift(pub Clients, pub Location);

#[derive(Deserialize)]
struct Item {
    name: String,
    bytes: u64,
}

impl Swift {
    async fn client(&self) -> Client {
        self.0.get("swift", "", Keystone(&["object-store"])).await
    }

    async fn object(&self, method: Method, action: &'static str, name: &str) -> Request {
        let key = self.1.key(name);
        let mut path = vec![&*self.1.bucket];
        path.extend(key.split('/'));
        self.client().await.object(method, action, &path)
    }

    /// Without the header, any one replica may answer, however far behind it is.
    async fn get_newest(&self, name: &str) -> Result<Response> {
        let request = self.object(Method::GET, READ, name).await;
        request.header("x-newest", "true").download().await
    }
}

/// Both dates are by the server's clock, in whole seconds.
fn is_unsettled(response: &Response) -> bool {
    let headers = response.headers();
    let date = |name| http_date(headers.get(name)?.to_str().ok()?);
    let age = || Some(date("date")?.duration_since(date("last-modified")?));
    let is_old = |age: jiff::SignedDuration| age.as_secs_f64() > SETTLING_TIME.as_secs_f64();
    headers.contains_key(CONTESTED) && !age().is_some_and(is_old)
}

#[async_trait]
impl Service for Swift {
    /// A site may cut pages shorter than they are asked for, so only an empty one is the last.
    async fn list(&self, query: &Query<'_>) -> Result<Page> {
        let start = self.1.key(query.start);
        let mut request = (self
            .client()
            .await
            .object(Method::GET, READ, &[&self.1.bucket]))
        .header("x-newest", "true")
        .query("format", "json")
        .query("prefix", &start)
        .query("limit", query.limit);
        let after = query.after.map(|name| self.1.key(name));
        if let Some(marker) = query.cursor.or(after.as_deref()) {
            request = request.query("marker", marker);
        }
        let answer = request.accepting(StatusCode::NOT_FOUND).send().await?;
        let items: Vec<Item> = match answer.status {
            StatusCode::NO_CONTENT => Vec::new(),
            StatusCode::NOT_FOUND => bail!("the container {:?} does not exist", self.1.bucket),
            _ => answer.parse()?,
        };
        Ok(Page {
            start,
            cursor: items.last().map(|item| item.name.clone()),
            objects: items.into_iter().map(|it| (it.name, it.bytes)).collect(),
        })
    }

    async fn get(&self, name: &str) -> Result<Response> {
        let response = self.get_newest(name).await?;
        if !is_unsettled(&response) {
            return Ok(response);
        }
        let first = response.headers().get("etag").cloned();
        drop(response);
        tokio::time::sleep(SETTLING_TIME).await;
        let response = self.get_newest(name).await?;
        let is_same = response.headers().get("etag") == first.as_ref();
        ensure!(is_same, "another master has just replaced it");
        Ok(response)
    }

    /// Swift has no locks.
    async fn lock(&self, _: &str) -> Result<Option<Lock>> {
        Ok(None)
    }

    async fn put(&self, name: &str, content: Vec<u8>, mode: Mode) -> Result<()> {
        let mut request = self.object(Method::PUT, WRITE, name).await;
        if mode == Mode::Create {
            request = request
                .header("if-none-match", "*")
                .header(CONTESTED, "once");
        }
        let request = request.header("content-type", OCTETS).body(content);
        request.send().await.map(drop)
    }

    fn says_exists(&self, refusal: &Refusal) -> bool {
        refusal.status == StatusCode::PRECONDITION_FAILED
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        let request = self.object(Method::PUT, WRITE, name).await;
        let request = request.header("content-type", OCTETS);
        Ok(Box::new(upload::Chunked::new(request)))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let request = self.object(Method::DELETE, WRITE, name).await;
        request.send().await.map(drop)
    }
}
