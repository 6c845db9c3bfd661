//! The writing side of the API server.

use std::time::Duration;

use http::Method;
use kube::Client;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::reader::Partial;
use super::{ApiError, Call, JSON, METADATA, Reader, optional};
use crate::ownership::MANAGER;

const APPLY: &str = "application/apply-patch+yaml";
/// An admission webhook may take 30 s, and its error says more than our timeout would.
const TIMEOUT: Duration = Duration::from_secs(35);
/// The field manager of every write but an apply. kops takes whatever `kops` wrote to be part of a
/// manifest, so its next apply of a Namespace would drop the records on it.
const UPDATE_MANAGER: &str = "channels";

/// A client that can change the cluster.
#[derive(Clone)]
pub(crate) struct Writer(Client);

impl Writer {
    pub fn new(client: &Client) -> Self {
        Self(client.clone())
    }

    pub fn reader(&self) -> Reader {
        Reader::new(&self.0)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<ObjectMeta, ApiError> {
        let manager = if content_type == APPLY {
            MANAGER
        } else {
            UPDATE_MANAGER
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
        Ok(call.send::<Partial>(&self.0).await?.metadata)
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
            Err(error) if error.code() == 404 => match self.create(collection, object).await {
                Err(error) if error.code() == 409 => self.merge(&path, object).await,
                created => created,
            },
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
        optional(call.send::<serde::de::IgnoredAny>(&self.0).await).map(drop)
    }
}
