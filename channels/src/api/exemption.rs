//! Lets our own writes past an addon's webhook that cannot be called.
//!
//! Such a webhook would block the release that mends it. So it gets a match condition that leaves
//! out our user, for as long as we write. For everyone else it still fails closed. A webhook that
//! answers is obeyed, and so is any that no addon has applied.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::Method;
use kube::Client;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{ApiError, Call, JSON, Reader, escape, optional};
use crate::format::hash;
use crate::object::{items, text};
use crate::ownership::{self, EXEMPTION_MANAGER};

const COLLECTIONS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
];
const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const CONDITION_PREFIX: &str = "channels.kubeboot.io/exempt-";
const TIMEOUT: Duration = Duration::from_secs(10);
/// Requests that fail side by side share one attempt. After this, another writer may have ended it.
const ATTEMPT_VALIDITY: Duration = Duration::from_millis(500);

/// The exemptions of one writer.
pub(super) struct Exemptions {
    client: Client,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By webhook: when an exemption was last tried, and whether that worked.
    attempts: BTreeMap<String, (Instant, bool)>,
    /// The paths of the configurations that have one.
    changed: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Configuration {
    metadata: ObjectMeta,
    #[serde(default)]
    webhooks: Vec<Value>,
}

/// The webhook that a refusal says could not be called.
fn dead_webhook(error: &ApiError) -> Option<&str> {
    let ApiError::Refused(status) = error else {
        return None;
    };
    let rest = status
        .message
        .strip_prefix("Internal error occurred: failed calling webhook \"")?;
    Some(rest.split_once('"')?.0)
}

impl Exemptions {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            state: Mutex::default(),
        }
    }

    /// Whether the request that failed so is now worth sending again.
    pub async fn grant_for(&self, error: &ApiError) -> bool {
        let Some(webhook) = dead_webhook(error) else {
            return false;
        };
        let mut state = self.state.lock().await;
        if let Some((at, is_granted)) = state.attempts.get(webhook)
            && at.elapsed() < ATTEMPT_VALIDITY
        {
            return *is_granted;
        }
        let is_granted = self
            .grant(webhook, &mut state.changed)
            .await
            .unwrap_or_else(|error| {
                tracing::warn!("cannot get past webhook {webhook}: {error}");
                false
            });
        state
            .attempts
            .insert(webhook.into(), (Instant::now(), is_granted));
        is_granted
    }

    async fn grant(&self, webhook: &str, changed: &mut BTreeSet<String>) -> Result<bool, ApiError> {
        let paths = self.addons_configurations_with(webhook).await?;
        if paths.is_empty() {
            return Ok(false);
        }
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let review: Value = self.send(Method::POST, WHO_AM_I, JSON, &review).await?;
        let user = text(&review, "/status/userInfo/username");
        let condition = json!({
            "name": format!("{CONDITION_PREFIX}{}", &hash::sha256(user.as_bytes())[..10]),
            // A JSON string is one in CEL too.
            "expression": format!("request.userInfo.username != {}", Value::from(user)),
        });
        for path in paths {
            if changed.insert(path.clone()) {
                tracing::warn!(
                    "webhook {webhook} is an addon's and cannot be called, so it skips user {user} while we write"
                );
            }
            self.patch(
                &path,
                vec![json!({"name": webhook, "matchConditions": [condition]})],
            )
            .await?;
        }
        Ok(true)
    }

    async fn addons_configurations_with(&self, webhook: &str) -> Result<Vec<String>, ApiError> {
        let mut paths = Vec::new();
        for collection in COLLECTIONS {
            for found in Reader::new(&self.client)
                .list::<Configuration>(collection, "")
                .await?
            {
                if ownership::applied_by_us(&found.metadata)
                    && found
                        .webhooks
                        .iter()
                        .any(|listed| listed["name"] == webhook)
                    && let Some(name) = &found.metadata.name
                {
                    paths.push(format!("{collection}/{}", escape(name)));
                }
            }
        }
        Ok(paths)
    }

    /// Ends ours, and any on the configurations at `others`.
    pub async fn end(&self, others: &[String]) -> Result<(), ApiError> {
        let state = std::mem::take(&mut *self.state.lock().await);
        for path in state.changed.iter().chain(others) {
            let Some(found) = Reader::new(&self.client).get::<Configuration>(path).await? else {
                continue;
            };
            let removals = Vec::from_iter(found.webhooks.iter().filter_map(removal));
            let mut metadata = found.metadata;
            if !removals.is_empty() {
                metadata = optional(self.patch(path, removals).await)?
                    .map(|it| it.metadata)
                    .unwrap_or_default();
            }
            // It goes on owning the list if that has other conditions, and would look like an exemption.
            if ownership::has_manager(&metadata, EXEMPTION_MANAGER) {
                let patch = ownership::without_manager(&metadata, EXEMPTION_MANAGER);
                match self
                    .send::<IgnoredAny>(Method::PATCH, path, "application/merge-patch+json", &patch)
                    .await
                {
                    // Another job has just been at it, and will end its own.
                    Err(error) if error.code() != 409 => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn patch(&self, path: &str, webhooks: Vec<Value>) -> Result<Configuration, ApiError> {
        let path = format!("{path}?fieldManager={EXEMPTION_MANAGER}");
        let patch = json!({"webhooks": webhooks});
        self.send(
            Method::PATCH,
            &path,
            "application/strategic-merge-patch+json",
            &patch,
        )
        .await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<T, ApiError> {
        let body = body.to_string();
        let call = Call {
            method,
            path,
            accept: JSON,
            content_type,
            body: body.as_bytes(),
            timeout: TIMEOUT,
        };
        call.send(&self.client).await
    }
}

/// The patch that takes every exemption out of a webhook, if it has any.
fn removal(webhook: &Value) -> Option<Value> {
    let mut removed = Vec::new();
    for condition in items(webhook, "/matchConditions") {
        if text(condition, "/name").starts_with(CONDITION_PREFIX) {
            removed.push(json!({"name": condition["name"], "$patch": "delete"}));
        }
    }
    (!removed.is_empty()).then(|| json!({"name": webhook["name"], "matchConditions": removed}))
}
