//! One request, with a deadline and a limit on its answer.

use std::{error::Error, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header::RETRY_AFTER};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{Body, Response};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Access, Cause, Client, Refusal, RequestError, explanation, root_cause, target::Target,
};

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
/// For every answer but a download, whose reader knows how large it may be.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// For a server that throttles, and does not say for how long.
const USUAL_RETRY_AFTER: Duration = Duration::from_secs(5);

enum Content {
    None,
    Whole(Bytes),
    /// It can be sent only once.
    Stream(Option<Body>),
}

/// A request that is being put together.
#[must_use]
pub struct Request {
    client: Client,
    method: Method,
    action: &'static str,
    target: Target,
    query: Vec<(&'static str, String)>,
    headers: Vec<(&'static str, String)>,
    content: Content,
    timeout: Duration,
    also_accepted: Option<StatusCode>,
}

/// An answer that reports success.
pub struct Answer {
    /// One of 2xx, or the one that the request was told to accept.
    pub status: StatusCode,
    /// Its headers.
    pub headers: HeaderMap,
    /// At most 32 MiB.
    pub body: Bytes,
    action: &'static str,
}

impl Answer {
    /// `None` if it is missing, or is not text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The error gives only the place, since the body may hold a secret.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            let cause = Cause::Other(format!(
                "the answer is not the JSON that was expected, at line {}, column {}",
                error.line(),
                error.column()
            ));
            let action = self.action;
            RequestError { action, cause }.into()
        })
    }
}

impl Request {
    pub(crate) fn new(client: Client, method: Method, action: &'static str, to: Target) -> Self {
        Self {
            client,
            method,
            action,
            target: to,
            query: Vec::new(),
            headers: Vec::new(),
            content: Content::None,
            timeout: USUAL_TIMEOUT,
            also_accepted: None,
        }
    }

    /// Adds a parameter, which is encoded.
    pub fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    /// Adds a header. A value that cannot stand in one fails the request.
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Sets the body.
    pub fn body(mut self, bytes: impl Into<Bytes>) -> Self {
        self.content = Content::Whole(bytes.into());
        self
    }

    /// Sets a body that is sent as it comes. A 401 then fails the request.
    pub fn streamed_body(mut self, body: Body) -> Self {
        self.content = Content::Stream(Some(body));
        self
    }

    /// Sets a body of JSON.
    pub fn json(self, value: &impl Serialize) -> Self {
        let text = serde_json::json!(value).to_string();
        self.header("content-type", "application/json").body(text)
    }

    /// For the login, the request and its answer together. The usual is 10 s.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// Takes this status for a success too.
    pub fn accepting(mut self, status: StatusCode) -> Self {
        self.also_accepted = Some(status);
        self
    }

    /// An error is a [`RequestError`].
    pub async fn send(mut self) -> Result<Answer> {
        let action = self.action;
        within(action, self.timeout, async {
            let response = self.exchange().await?;
            Ok(Answer {
                status: response.status(),
                headers: response.headers().clone(),
                body: read_limited(Body::from(response)).await?,
                action,
            })
        })
        .await
    }

    /// Sends it, and parses the answer as JSON.
    pub async fn fetch<T: DeserializeOwned>(self) -> Result<T> {
        self.send().await?.parse()
    }

    /// Sends it, and leaves the answer's body, with its limits of size and time, to the caller.
    pub async fn download(mut self) -> Result<Response> {
        within(self.action, self.timeout, self.exchange()).await
    }

    async fn exchange(&mut self) -> Result<Response, Cause> {
        let mut access = self.client.access().await?;
        let mut response = self.send_with(&access).await?;
        // A token can end before its time. The service has done nothing, so a repeat is safe.
        if response.status() == StatusCode::UNAUTHORIZED && access.token.is_some() {
            self.client.forget_access().await;
            if !matches!(self.content, Content::Stream(_)) {
                access = self.client.access().await?;
                response = self.send_with(&access).await?;
            }
        }
        let status = response.status();
        if status.is_success() || Some(status) == self.also_accepted {
            return Ok(response);
        }
        Err(Cause::Refused(self.refusal(response, &access).await))
    }

    async fn send_with(&mut self, access: &Access) -> Result<Response, Cause> {
        let url = self.target.url(&access.base, &self.query)?;
        let server = url.origin().ascii_serialization();
        let pool = self.client.context().pool(&access.route, &url).await;
        let pool = pool.map_err(|error| Cause::Other(format!("{error:#}")))?;
        let mut request = pool.request(self.method.clone(), url);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        for (name, value) in access.headers {
            request = request.header(*name, *value);
        }
        if let Some(token) = &access.token {
            let value = HeaderValue::try_from(format!("{}{}", token.prefix, token.secret));
            let mut value = value.map_err(|_| {
                Cause::Other(format!(
                    "{} has a character that no token has",
                    token.source
                ))
            })?;
            value.set_sensitive(true);
            request = request.header(token.header, value);
        }
        request = match &mut self.content {
            Content::None => request,
            // Some servers demand a length even of an empty body.
            Content::Whole(bytes) => request
                .header("content-length", bytes.len())
                .body(bytes.clone()),
            Content::Stream(body) => request.body(body.take().unwrap_or_default()),
        };
        self.client.count_request();
        let response = request.send().await;
        response.map_err(|error| Cause::Connection(format!("{server}: {}", root_cause(&error))))
    }

    async fn refusal(&self, response: Response, access: &Access) -> Refusal {
        let status = response.status();
        let headers = response.headers().clone();
        let body = read_limited(Body::from(response)).await.unwrap_or_default();
        let secret = access.token.as_ref().map_or("", |token| &token.secret);
        let mut refusal = explanation::refusal(status, &headers, &body, secret);
        if refusal.is_throttling() {
            let wait = retry_after(&headers).unwrap_or(USUAL_RETRY_AFTER);
            self.client.count_throttling(wait);
        } else if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && let Some(token) = &access.token
        {
            let said = refusal.message.as_deref().unwrap_or("no reason is given");
            refusal.message = Some(format!("{said} (as {})", token.source));
        }
        refusal
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}

/// The whole body of an answer, of at most 32 MiB.
pub async fn read_limited<B>(body: B) -> Result<Bytes, Cause>
where
    B: BodyExt<Error: Error + Send + Sync + 'static>,
{
    match Limited::new(body, MAX_ANSWER_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Cause::Other(format!(
            "an answer larger than the limit of {} MiB",
            MAX_ANSWER_BYTES >> 20
        ))),
        Err(error) => Err(Cause::Connection(root_cause(&*error))),
    }
}

async fn within<T>(
    action: &'static str,
    limit: Duration,
    attempt: impl Future<Output = Result<T, Cause>>,
) -> Result<T> {
    // Boxed, or every caller's future would be as large as a whole exchange.
    let result = tokio::time::timeout(limit, Box::pin(attempt)).await;
    let result = result.unwrap_or(Err(Cause::Timeout(limit)));
    result.map_err(|cause| RequestError { action, cause }.into())
}
