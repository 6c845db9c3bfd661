//! The HTTP layer beneath `object_store`. It counts requests, limits answers, and keeps S3's error
//! codes, which `object_store` would reduce to a status and a text that differs each time.

use std::{error::Error, iter};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderValue, Method, Response, Uri, header::CONTENT_LENGTH, response::Parts};
use kubeboot_rest::{read_limited, root_cause};
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
        HttpResponseBody, HttpService,
    },
};
use serde::{Deserialize, de::DeserializeOwned};

use super::endpoint::Endpoint;
use crate::{CallTally, Cause, Refusal, aws::CONNECT_TIMEOUT};

/// The label in the metrics.
const SERVICE: &str = "s3";

/// A pool of connections, which obeys the usual proxy variables.
pub fn http_client(endpoint: &Endpoint) -> Result<HttpClient, Cause> {
    let mut builder = reqwest::Client::builder()
        .user_agent("kubeboot")
        .connect_timeout(CONNECT_TIMEOUT)
        // A signature holds for one host only.
        .redirect(reqwest::redirect::Policy::none())
        .http1_only();
    if endpoint.is_plain_http() {
        // The system's root certificates take memory, and a system need not have any.
        builder = builder.tls_certs_only([]);
    }
    match builder.build() {
        Ok(client) => Ok(HttpClient::new(client)),
        Err(error) => Err(Cause::Other(root_cause(&error))),
    }
}

/// Sends signed requests.
#[derive(Clone, Debug)]
pub struct Transport {
    pub http: HttpClient,
    pub calls: CallTally,
}

/// An error as S3 writes it. The variant's name is that of the root element.
#[derive(Deserialize)]
enum ErrorDocument {
    #[serde(rename_all = "PascalCase")]
    Error {
        code: Option<String>,
        message: Option<String>,
    },
}

impl Transport {
    /// Gives an answer that reports success.
    pub async fn fetch(&self, request: HttpRequest) -> Result<Response<Bytes>, Cause> {
        let (head, body) = self.send(request).await?.into_parts();
        let body = self.read_answer(&head, body).await?;
        Ok(Response::from_parts(head, body))
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Cause> {
        self.calls
            .send_modify(|tally| tally.entry(SERVICE).or_default().sent += 1);
        let server = server_of(request.uri());
        let response = self.http.execute(request).await;
        response.map_err(|error| Cause::Connection(format!("{server}: {}", root_cause(&error))))
    }

    async fn read_answer(&self, head: &Parts, body: HttpResponseBody) -> Result<Bytes, Cause> {
        let body = read_limited(body).await?;
        // The completion of an upload can fail after its status has been sent.
        let (code, message) = match parse_xml(&body) {
            Some(ErrorDocument::Error { code, message }) => (code, message),
            None if head.status.is_success() => return Ok(body),
            None => (None, None),
        };
        if code.as_deref() == Some("SlowDown") {
            self.calls
                .send_modify(|tally| tally.entry(SERVICE).or_default().throttled += 1);
        }
        let region = head.headers.get("x-amz-bucket-region");
        Err(Cause::Refused(Refusal {
            status: head.status,
            code,
            message,
            region: region.and_then(|name| Some(name.to_str().ok()?.to_owned())),
        }))
    }

    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, Cause> {
        let is_download = request.method() == Method::GET;
        let (mut head, body) = self.send(request).await?.into_parts();
        if is_download && head.status.is_success() {
            // `object_store` demands a length, which a chunked answer lacks. Nothing here uses it.
            let length = head.headers.entry(CONTENT_LENGTH);
            length.or_insert(HeaderValue::from(0));
            return Ok(HttpResponse::from_parts(head, body));
        }
        let body = self.read_answer(&head, body).await?;
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.exchange(request).await;
        response.map_err(|cause| HttpError::new(HttpErrorKind::Unknown, cause))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// The URL without its path, and without any password.
fn server_of(url: &Uri) -> String {
    let scheme = url.scheme_str().unwrap_or_default();
    let host = url.host().unwrap_or_default();
    match url.port() {
        Some(port) => format!("{scheme}://{host}:{port}"),
        None => format!("{scheme}://{host}"),
    }
}

pub fn parse_xml<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    quick_xml::de::from_str(str::from_utf8(body).ok()?.trim()).ok()
}

/// Takes back the cause that [`Transport`] handed to `object_store`, if the error is from there.
pub fn cause_of(error: object_store::Error) -> Cause {
    let ours = chain(&error).find_map(|error| error.downcast_ref::<Cause>());
    ours.cloned()
        .unwrap_or_else(|| Cause::Other(root_cause(&error)))
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}
