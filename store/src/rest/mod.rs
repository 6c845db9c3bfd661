//! The stores that take a token: Google's, Azure's and OpenStack's.
//!
//! Each implements [`Service`], with one request for each method. What follows from the answers is
//! the same for all, and is in `bucket`.

#[cfg(feature = "azure")]
pub mod azure;
mod bucket;
#[cfg(feature = "gce")]
pub mod google;
#[cfg(any(feature = "azure", feature = "gce"))]
mod parts;
#[cfg(feature = "openstack")]
pub mod swift;
#[cfg(test)]
#[cfg(all(
    feature = "aws",
    feature = "azure",
    feature = "gce",
    feature = "openstack"
))]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
pub use bucket::open;
use kubeboot_rest::{Allowance, Client, Context, Login};
use reqwest::Response;
use tokio::sync::Mutex;

use crate::{Lock, Refusal, Upload};

/// For a part of an upload, or its end. The caller sets a shorter limit on sending each part.
const LONG_TIMEOUT: Duration = Duration::from_secs(300);
const OCTETS: &str = "application/octet-stream";

/// One location's requests. Names are relative to the location.
#[async_trait]
pub trait Service: Send + Sync {
    async fn list(&self, query: &Query<'_>) -> Result<Page>;

    async fn get(&self, name: &str) -> Result<Response>;

    async fn lock(&self, name: &str) -> Result<Option<Lock>>;

    async fn put(&self, name: &str, content: Vec<u8>, mode: Mode) -> Result<()>;

    /// Whether this answers a [`Mode::Create`] of an object that exists.
    fn says_exists(&self, refusal: &Refusal) -> bool;

    /// Sends no content yet.
    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>>;

    async fn delete(&self, name: &str) -> Result<()>;
}

/// Whether a put may replace an object.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Create,
    Replace,
}

/// Which page of a listing is wanted.
pub struct Query<'a> {
    /// How the names start.
    pub start: &'a str,
    /// A whole name, before which none is wanted.
    pub after: Option<&'a str>,
    /// What the page before has named.
    pub cursor: Option<&'a str>,
    pub limit: usize,
}

/// Part of a listing.
pub struct Page {
    /// The key in the bucket that stands for [`Query::start`].
    pub start: String,
    /// Whole keys, and sizes.
    pub objects: Vec<(String, u64)>,
    /// `None` on the last page.
    pub cursor: Option<String>,
}

/// A process's clients, so that all its stores share their tokens.
#[derive(Clone)]
pub struct Clients {
    context: Context,
    made: Arc<Mutex<HashMap<(&'static str, String), Client>>>,
}

impl Clients {
    pub fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            made: Arc::default(),
        }
    }

    /// `service` is the label in the metrics. `account` is empty if there is only one.
    async fn get(
        &self,
        service: &'static str,
        account: &str,
        login: impl Login + 'static,
    ) -> Client {
        let new = || Client::new(&self.context, service, login, Allowance::UNLIMITED);
        let mut made = self.made.lock().await;
        let client = made
            .entry((service, account.to_owned()))
            .or_insert_with(new);
        client.clone()
    }
}

#[cfg(any(feature = "azure", feature = "openstack"))]
fn http_date(text: &str) -> Option<jiff::Timestamp> {
    let parser = jiff::fmt::rfc2822::DateTimeParser::new();
    parser.parse_timestamp(text).ok()
}
