//! The reading side of a store in S3.

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use http::StatusCode;
use kubeboot_rest::root_cause;
use object_store::{ObjectStoreExt, aws::AmazonS3};

use super::{Bucket, bucket::Call, listing};
use crate::{Download, Lock, OnObject, Refusal, Store, text};

/// Lists and reads a location.
pub struct Reader(pub Bucket);

impl Reader {
    async fn get(&self, action: &'static str, name: &str) -> Result<Body> {
        let get = |client: AmazonS3, path| async move { client.get(&path).await };
        let object = self.0.call(Call::needing(action), name, get).await?;
        Ok(Body(object.into_stream()))
    }

    async fn read_text(&self, name: &str) -> Result<Option<String>> {
        // Without the second permission, a missing key is denied rather than reported.
        match self.get("s3:GetObject or s3:ListBucket", name).await {
            Ok(body) => text::read(body).await.map(Some),
            Err(error) if is_missing_key(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// A missing bucket, or a wrong endpoint, gives the same status but says nothing of the object.
fn is_missing_key(error: &anyhow::Error) -> bool {
    Refusal::of(error).is_some_and(|refusal| refusal.code.as_deref() == Some("NoSuchKey"))
}

#[async_trait]
impl Store for Reader {
    fn url(&self, name: &str) -> String {
        self.0.location.url(name)
    }

    async fn list_after(
        &self,
        directory: &str,
        after: &str,
        found: &mut OnObject<'_>,
    ) -> Result<()> {
        listing::list(&self.0, directory, after, found).await
    }

    async fn read(&self, name: &str) -> Result<Option<String>> {
        self.read_text(name).await.with_context(|| self.url(name))
    }

    async fn open(&self, name: &str) -> Result<Box<dyn Download>> {
        Ok(Box::new(self.get("s3:GetObject", name).await?))
    }

    /// S3 shows a lock only to those who have `s3:GetObjectRetention` and `s3:GetObjectLegalHold`.
    async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let headers = match self.0.head(name).await {
            Ok(headers) => headers,
            Err(error) if is_not_found(&error) => return Ok(None),
            Err(error) => return Err(error.context(self.url(name))),
        };
        let text = |name| headers.get(name)?.to_str().ok();
        if text("x-amz-object-lock-legal-hold") == Some("ON") {
            return Ok(Some(Lock::LegalHold));
        }
        let Some(date) = text("x-amz-object-lock-retain-until-date") else {
            return Ok(None);
        };
        let until = date
            .parse()
            .with_context(|| format!("the lock on {}", self.url(name)))?;
        Ok(Some(Lock::Until(until)))
    }
}

/// The answer to a HEAD request has no body, and so no code.
fn is_not_found(error: &anyhow::Error) -> bool {
    Refusal::of(error).is_some_and(|refusal| refusal.status == StatusCode::NOT_FOUND)
}

/// The content of an object, as it arrives.
struct Body(BoxStream<'static, object_store::Result<Bytes>>);

#[async_trait]
impl Download for Body {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let chunk = self.0.try_next().await;
        chunk.map_err(|error| anyhow!(root_cause(&error)).context("the download broke off"))
    }
}
