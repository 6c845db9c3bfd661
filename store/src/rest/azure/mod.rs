//! Azure Blob Storage.

mod account;
mod listing;
mod upload;

use account::ACCOUNT_VARIABLE;
use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use kubeboot_rest::{Client, Method, Request};
use reqwest::Response;

use super::{Clients, Mode, OCTETS, Page, Query, Service, http_date, parts};
use crate::{Location, Lock, Refusal, Upload};

/// The ends of the data actions, which start with `Microsoft.Storage/storageAccounts/blobServices/`.
const READ: &str = "containers/blobs/read";
const WRITE: &str = "containers/blobs/write";
const DELETE: &str = "containers/blobs/delete";

/// It shows a blob's locks.
const VERSION: &str = "2021-12-02";
/// The first in which a listing can start at a name.
const VERSION_WITH_START: &str = "2026-02-06";

/// A location as its URL gives it, in either form.
pub struct Azure(pub Clients, pub Location);

/// A location whose bucket is the container, and the client of its account.
struct Container {
    client: Client,
    location: Location,
}

impl Azure {
    async fn container(&self) -> Result<Container> {
        let variables = self.0.context.variables().await?;
        let (account, location) = account::resolve(&self.1, &variables)?;
        let name = account.0.clone();
        let client = self.0.get("azure-blob", &name, account).await;
        Ok(Container { client, location })
    }

    /// A URL that is read in the wrong form ends here.
    fn explain(&self, container: &Container, error: anyhow::Error) -> anyhow::Error {
        if !has_code(&error, "ContainerNotFound") {
            return error;
        }
        let name = &container.location.bucket;
        let is_set = match container.location == self.1 {
            true => "is set",
            false => "is not set",
        };
        error.context(format!(
            "the container is taken to be {name:?}, since {ACCOUNT_VARIABLE} {is_set}"
        ))
    }
}

fn has_code(error: &anyhow::Error, code: &str) -> bool {
    Refusal::of(error).is_some_and(|refusal| refusal.code() == code)
}

fn in_version(request: Request, version: &str) -> Request {
    let now = Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT");
    request
        .header("x-ms-version", version)
        .header("x-ms-date", now)
}

impl Container {
    fn blob(&self, method: Method, action: &'static str, name: &str) -> Request {
        let key = self.location.key(name);
        let mut path = vec![&*self.location.bucket];
        path.extend(key.split('/'));
        in_version(self.client.object(method, action, &path), VERSION)
    }

    async fn list(&self, query: &Query<'_>, after: Option<&str>) -> Result<Page> {
        let start = self.location.key(query.start);
        let mut request = (self
            .client
            .object(Method::GET, READ, &[&self.location.bucket]))
        .query("restype", "container")
        .query("comp", "list")
        .query("prefix", &start)
        .query("maxresults", query.limit);
        if let Some(cursor) = query.cursor {
            request = request.query("marker", cursor);
        }
        request = match after.map(|name| self.location.key(name)) {
            Some(key) => in_version(request.query("startFrom", key), VERSION_WITH_START),
            None => in_version(request, VERSION),
        };
        let page = listing::parse(start, &request.send().await?.body);
        page.with_context(|| format!("{READ}: the answer is not a listing"))
    }
}

#[async_trait]
impl Service for Azure {
    async fn list(&self, query: &Query<'_>) -> Result<Page> {
        let container = self.container().await?;
        let page = match container.list(query, query.after).await {
            // Not every one of Azure's clouds has the later version.
            Err(error) if query.after.is_some() && has_code(&error, "InvalidHeaderValue") => {
                container.list(query, None).await
            }
            page => page,
        };
        page.map_err(|error| self.explain(&container, error))
    }

    async fn get(&self, name: &str) -> Result<Response> {
        let container = self.container().await?;
        let response = container.blob(Method::GET, READ, name).download().await;
        response.map_err(|error| self.explain(&container, error))
    }

    /// A blob shows only the locks on its version, and not those on its whole container.
    async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let request = self.container().await?.blob(Method::HEAD, READ, name);
        let answer = request.send().await?;
        let hold = answer.header("x-ms-legal-hold");
        if hold.is_some_and(|hold| hold.eq_ignore_ascii_case("true")) {
            return Ok(Some(Lock::LegalHold));
        }
        let Some(date) = answer.header("x-ms-immutability-policy-until-date") else {
            return Ok(None);
        };
        let until = http_date(date).context("the date of its lock cannot be read")?;
        Ok(Some(Lock::Until(until)))
    }

    async fn put(&self, name: &str, content: Vec<u8>, mode: Mode) -> Result<()> {
        let mut request = (self.container().await?.blob(Method::PUT, WRITE, name))
            .header("x-ms-blob-type", "BlockBlob")
            .header("content-type", OCTETS);
        if mode == Mode::Create {
            request = request.header("if-none-match", "*");
        }
        request.body(content).send().await.map(drop)
    }

    fn says_exists(&self, refusal: &Refusal) -> bool {
        matches!(
            refusal.code(),
            "BlobAlreadyExists"
                | "ConditionNotMet"
                | "BlobImmutableDueToPolicy"
                | "BlobImmutableDueToLegalHold"
        )
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        let blocks = upload::Blocks::new(self.container().await?, name);
        Ok(parts::upload(blocks))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let request = self.container().await?.blob(Method::DELETE, DELETE, name);
        request.send().await.map(drop)
    }
}
