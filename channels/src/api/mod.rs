//! Requests to the API server. `Reader` can only read; `Writer` is built only to execute a plan.

mod client;
mod discovery;
mod exemption;
mod reader;
mod writer;

use std::fmt;
use std::time::Duration;

use client::MAX_ANSWER_BYTES;
pub use client::client;
pub(crate) use discovery::{Discovery, Unserved};
use http::{Method, Request, header};
use http_body_util::{BodyExt, LengthLimitError};
use kube::Client;
use kube::core::Status;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub(crate) use reader::Reader;
use serde::de::DeserializeOwned;
pub(crate) use writer::Writer;

use crate::object::{ObjectId, Resource};

/// More at once is no faster: the API server is the limit.
pub(crate) const PARALLEL_REQUESTS: usize = 8;
const MAX_RETRIES: u32 = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// Why a request failed.
#[derive(Clone, Debug)]
pub(crate) enum ApiError {
    /// The API server answered with an error status.
    Refused(Box<Status>),
    /// No usable answer came.
    NoAnswer(String),
}

impl ApiError {
    /// The HTTP status, or 0 if there was no answer.
    pub fn code(&self) -> u16 {
        match self {
            Self::Refused(status) => status.code,
            Self::NoAnswer(_) => 0,
        }
    }

    fn of_kube(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::no_answer(&other),
        }
    }

    fn no_answer(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::NoAnswer(
            anyhow::Chain::new(error)
                .last()
                .map(ToString::to_string)
                .unwrap_or_default(),
        )
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => f.write_str(&status.message),
            Self::NoAnswer(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for ApiError {}

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.code() == 404 => Ok(None),
        other => other.map(Some),
    }
}

const USER_AGENT: &str = concat!("channels/", env!("CARGO_PKG_VERSION"));

/// Percent-encodes one path segment or query value.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b':');
    utf8_percent_encode(text, RESERVED)
}

pub(crate) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() {
        version.into()
    } else {
        format!("{group}/{version}")
    }
}

impl Resource {
    /// A built-in resource that is served as `v1`.
    pub fn builtin(group: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            group: group.into(),
            version: "v1".into(),
            plural: plural.into(),
            namespaced,
        }
    }

    pub fn pods() -> Self {
        Self::builtin("", "pods", true)
    }

    pub fn api_version(&self) -> String {
        api_version(&self.group, &self.version)
    }

    /// The URL path of a namespace's objects, or with an empty namespace, of all objects.
    pub fn collection(&self, namespace: &str) -> String {
        let version = escape(&self.version);
        let plural = escape(&self.plural);
        let root = if self.group.is_empty() {
            "/api".into()
        } else {
            format!("/apis/{}", escape(&self.group))
        };
        if self.namespaced && !namespace.is_empty() {
            format!("{root}/{version}/namespaces/{}/{plural}", escape(namespace))
        } else {
            format!("{root}/{version}/{plural}")
        }
    }

    /// The URL path of one object.
    pub fn path(&self, id: &ObjectId) -> String {
        format!("{}/{}", self.collection(&id.namespace), escape(&id.name))
    }
}

/// One request to the API server.
struct Call<'a> {
    method: Method,
    path: &'a str,
    accept: &'a str,
    content_type: &'a str,
    body: &'a [u8],
    /// For each try. The client itself would wait for ever.
    timeout: Duration,
}

impl Call<'_> {
    /// Sends it, and again for as long as the server asks for a retry, up to `MAX_RETRIES`.
    async fn send<T: DeserializeOwned>(&self, client: &Client) -> Result<T, ApiError> {
        let mut retries = 0;
        loop {
            let silence =
                || ApiError::NoAnswer(format!("no answer in {} s", self.timeout.as_secs()));
            let (head, body) = tokio::time::timeout(self.timeout, self.try_once(client))
                .await
                .map_err(|_| silence())??;
            tracing::trace!("{} {} {}", self.method, self.path, head.status);
            if head.status.is_success() {
                // serde's message could quote a Secret.
                return serde_json::from_slice(&body)
                    .map_err(|_| ApiError::NoAnswer("an answer that cannot be read".into()));
            }
            match retry_after(&head) {
                Some(pause) if retries < MAX_RETRIES => tokio::time::sleep(pause).await,
                _ => return Err(refusal(head.status, &body)),
            }
            retries += 1;
        }
    }

    async fn try_once(
        &self,
        client: &Client,
    ) -> Result<(http::response::Parts, hyper::body::Bytes), ApiError> {
        let request = Request::builder()
            .method(self.method.clone())
            .uri(self.path)
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, self.content_type)
            .body(self.body.to_vec().into())
            .map_err(|error| ApiError::no_answer(&error))?;
        let (head, body) = client
            .send(request)
            .await
            .map_err(|error| ApiError::no_answer(&error))?
            .into_parts();
        match body.collect().await {
            Ok(body) => Ok((head, body.to_bytes())),
            Err(error)
                if anyhow::Chain::new(&error).any(|cause| cause.is::<LengthLimitError>()) =>
            {
                Err(ApiError::NoAnswer(format!(
                    "an answer larger than the limit of {} MiB",
                    MAX_ANSWER_BYTES >> 20
                )))
            }
            Err(error) => Err(ApiError::no_answer(&error)),
        }
    }
}

fn retry_after(head: &http::response::Parts) -> Option<Duration> {
    let seconds = head
        .headers
        .get(header::RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let seconds = match head.status.as_u16() {
        429 => seconds.unwrap_or(1),
        500.. => seconds?,
        _ => return None,
    };
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

fn refusal(code: http::StatusCode, body: &[u8]) -> ApiError {
    let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
    status.code = code.as_u16();
    if status.message.is_empty() {
        status.message = format!("the API server answered {code}");
    }
    ApiError::Refused(Box::new(status))
}
