//! The writing side of the API server.

use std::time::Duration;

use http::Method;
use kube::Client;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::exemption::Exemptions;
use super::reader::Partial;
use super::{ApiError, Call, JSON, METADATA, Reader, optional};
use crate::object::text;
use crate::ownership::{MANAGER, REWRITE_MANAGER};

const APPLY: &str = "application/apply-patch+yaml";
/// An admission webhook may take 30 s, and its error says more than our timeout would.
const TIMEOUT: Duration = Duration::from_secs(35);
/// The field manager of every write but an apply. kops takes whatever `kops` wrote to be part of a
/// manifest, so its next apply of a Namespace would drop the records on it.
const UPDATE_MANAGER: &str = "channels";

/// The API server takes a moment to learn of an exemption, and names one dead webhook at a time.
const TRIES_PAST_WEBHOOKS: u32 = 12;
const PAUSE_AFTER_EXEMPTION: Duration = Duration::from_millis(30);

/// A client that can change the cluster. Call `end_exemptions` when its work is over.
pub(crate) struct Writer {
    client: Client,
    exemptions: Exemptions,
}

impl Writer {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            exemptions: Exemptions::new(client),
        }
    }

    pub fn reader(&self) -> Reader {
        Reader::new(&self.client)
    }

    /// Ends those that this writer has needed, and any on the webhook configurations at `paths`.
    pub async fn end_exemptions(&self, paths: &[String]) -> Result<(), ApiError> {
        self.exemptions.end(paths).await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<ObjectMeta, ApiError> {
        let manager = match content_type {
            APPLY => MANAGER,
            _ if method == Method::PUT => REWRITE_MANAGER,
            _ => UPDATE_MANAGER,
        };
        let path = &format!("{path}?fieldManager={manager}{query}");
        let call = Call {
            method,
            path,
            accept: METADATA,
            content_type,
            body,
            timeout: TIMEOUT,
        };
        Ok(self
            .send_past_dead_webhooks::<Partial>(call)
            .await?
            .metadata)
    }

    async fn send_past_dead_webhooks<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
    ) -> Result<T, ApiError> {
        for count in 1..TRIES_PAST_WEBHOOKS {
            let error = match call.send(&self.client).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if !Box::pin(self.exemptions.grant_for(&error)).await {
                return Err(error);
            }
            tokio::time::sleep(PAUSE_AFTER_EXEMPTION * count).await;
        }
        call.send(&self.client).await
    }

    /// Replaces an object, unless it has changed since it was read.
    pub async fn replace(&self, path: &str, object: &Value) -> Result<ObjectMeta, ApiError> {
        self.send(Method::PUT, path, "", JSON, object.to_string().as_bytes())
            .await
    }

    /// Like `upsert`, for an object that probably does not exist.
    pub async fn create_or_merge(
        &self,
        collection: &str,
        object: &Value,
    ) -> Result<ObjectMeta, ApiError> {
        match self.create(collection, object).await {
            Err(error) if error.code() == 409 => {
                self.merge(
                    &format!("{collection}/{}", text(object, "/metadata/name")),
                    object,
                )
                .await
            }
            created => created,
        }
    }

    /// A server-side apply that takes conflicting fields from their owners.
    pub async fn apply(&self, path: &str, json: &[u8]) -> Result<ObjectMeta, ApiError> {
        self.send(Method::PATCH, path, "&force=true", APPLY, json)
            .await
    }

    /// Sends a merge patch. A `metadata.resourceVersion` in it makes it conditional.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<ObjectMeta, ApiError> {
        self.send(
            Method::PATCH,
            path,
            "",
            "application/merge-patch+json",
            patch.to_string().as_bytes(),
        )
        .await
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<ObjectMeta, ApiError> {
        self.send(
            Method::POST,
            collection,
            "",
            JSON,
            object.to_string().as_bytes(),
        )
        .await
    }

    /// Has the server validate an object as new, without storing it.
    pub async fn dry_run_create(&self, collection: &str, json: &[u8]) -> Result<(), ApiError> {
        match self
            .send(Method::POST, collection, "&dryRun=All", JSON, json)
            .await
        {
            // The name is checked last, so a conflict means that the object is valid.
            Err(error) if error.code() != 409 => Err(error),
            _ => Ok(()),
        }
    }

    /// Merges into an object, which is created first if need be. `object` names its kind and
    /// itself.
    pub async fn upsert(
        &self,
        collection: &str,
        name: &str,
        object: &Value,
    ) -> Result<ObjectMeta, ApiError> {
        let path = format!("{collection}/{name}");
        match self.merge(&path, object).await {
            Err(error) if error.code() == 404 => self.create_or_merge(collection, object).await,
            merged => merged,
        }
    }

    /// Deletes the object with this UID, and no other that has taken its name since.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<(), ApiError> {
        let options =
            json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"}).to_string();
        let body = options.as_bytes();
        let call = Call {
            method: Method::DELETE,
            path,
            accept: JSON,
            content_type: JSON,
            body,
            timeout: TIMEOUT,
        };
        optional(
            self.send_past_dead_webhooks::<serde::de::IgnoredAny>(call)
                .await,
        )
        .map(drop)
    }
}
