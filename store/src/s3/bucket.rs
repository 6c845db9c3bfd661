//! Requests to one bucket, in its own region.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use md5::{Digest, Md5};
use object_store::{
    ClientOptions, RetryConfig, StaticCredentialProvider,
    aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer},
    client::HttpRequestBody,
    path::Path,
};

use super::{
    KOPS_ENDPOINT, Service,
    endpoint::encode,
    transport::{Transport, cause_of},
};
use crate::{
    CallTally, Cause, Encryption, Location, Refusal, RequestError,
    aws::{Aws, CALL_TIMEOUT},
};

const LIST_BUCKET: &str = "s3:ListBucket";

/// A location in S3, and the means to reach it.
#[derive(Clone)]
pub struct Bucket {
    pub aws: Arc<Aws>,
    pub calls: CallTally,
    pub location: Location,
}

/// How a request about one object is made.
#[derive(Clone, Copy)]
pub struct Call {
    /// The permission to name if it fails.
    pub action: &'static str,
    pub timeout: Duration,
    pub encryption: Encryption,
    /// The digest of the request's body.
    pub md5: Option<[u8; 16]>,
}

impl Call {
    pub const fn needing(action: &'static str) -> Self {
        Self {
            action,
            timeout: CALL_TIMEOUT,
            encryption: Encryption::BucketDefault,
            md5: None,
        }
    }

    /// A bucket with Object Lock refuses a body that has no checksum. MD5 is the one that every
    /// S3-compatible server knows.
    pub fn sending(self, body: &[u8]) -> Self {
        Self {
            md5: Some(Md5::digest(body).into()),
            ..self
        }
    }
}

impl Bucket {
    /// Runs `request` once, with a client and the path of the object `name` for that client.
    pub async fn call<T, F>(
        &self,
        call: Call,
        name: &str,
        request: impl FnOnce(AmazonS3, Path) -> F,
    ) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let region = self.region().await?;
        let attempt = async {
            let (client, path) = self.client(&region, name, call).await?;
            request(client, path).await.map_err(cause_of)
        };
        Ok(within(call.action, call.timeout, attempt).await?)
    }

    /// Gets the bucket itself, with an encoded `query`, and gives what `parse` makes of the answer.
    pub async fn query<T>(&self, query: &str, parse: fn(&[u8]) -> Result<T, Cause>) -> Result<T> {
        let region = self.region().await?;
        let attempt = async { parse(self.send(Method::GET, &region, query).await?.body()) };
        Ok(within(LIST_BUCKET, CALL_TIMEOUT, attempt).await?)
    }

    /// The headers of the object `name`, of which `object_store` would pass on only a few.
    pub async fn head(&self, name: &str) -> Result<HeaderMap> {
        let region = self.region().await?;
        let path = Vec::from_iter(self.location.key(name).split('/').map(encode)).join("/");
        let attempt = self.send(Method::HEAD, &region, &path);
        let answer = within("s3:GetObject", CALL_TIMEOUT, attempt).await?;
        Ok(answer.into_parts().0.headers)
    }

    async fn service(&self) -> Result<&Service, Cause> {
        let load = || async {
            let variables = self.aws.context.variables().await;
            let variables = variables.map_err(|error| Cause::Other(format!("{error:#}")))?;
            self.check_endpoint(variables.get(KOPS_ENDPOINT).is_some())?;
            Service::load(&self.aws, &variables).await
        };
        let service = self.aws.s3.get_or_try_init(load).await?;
        self.check_endpoint(service.is_from_kops)?;
        Ok(service)
    }

    /// At AWS, a look-alike's bucket of the same name would be a stranger's.
    fn check_endpoint(&self, is_from_kops: bool) -> Result<(), Cause> {
        let scheme = self.location.scheme;
        if scheme.is_s3_look_alike() && !is_from_kops {
            return Err(Cause::Other(format!(
                "{scheme}:// needs {KOPS_ENDPOINT}, which is not set"
            )));
        }
        Ok(())
    }

    fn transport(&self, service: &Service) -> Transport {
        Transport {
            http: service.http.clone(),
            calls: self.calls.clone(),
        }
    }

    async fn region(&self) -> Result<String, RequestError> {
        within(LIST_BUCKET, CALL_TIMEOUT, async {
            let service = self.service().await?;
            let cell = service.region_cell(&self.location.bucket).await;
            match cell.get_or_try_init(|| self.find_region(service)).await {
                Ok(region) => Ok(region.clone()),
                // There is no such bucket. The request itself will say so.
                Err(Cause::Refused(_)) => Ok(service.default_region.clone()),
                Err(cause) => Err(cause),
            }
        })
        .await
    }

    /// What this finds is kept for good, so it fails while the answer may yet change.
    async fn find_region(&self, service: &Service) -> Result<String, Cause> {
        let guess = &service.default_region;
        let refusal = match self.send(Method::HEAD, guess, "").await {
            Ok(_) => return Ok(guess.clone()),
            Err(Cause::Refused(refusal)) => refusal,
            Err(cause) => return Err(cause),
        };
        match refusal {
            // A redirect names the region, and so does a denial.
            Refusal {
                region: Some(region),
                ..
            } => Ok(region),
            // Some S3-compatible servers lack this request.
            _ if refusal.status == StatusCode::NOT_IMPLEMENTED => Ok(guess.clone()),
            _ if refusal.is_transient() => Err(Cause::RegionUnknown(refusal.status)),
            _ if refusal.status == StatusCode::NOT_FOUND => Err(Cause::Refused(refusal)),
            _ => Ok(guess.clone()),
        }
    }

    /// Signs and sends a request with no body. `target` is an encoded key, or a query.
    async fn send(
        &self,
        method: Method,
        region: &str,
        target: &str,
    ) -> Result<Response<Bytes>, Cause> {
        let service = self.service().await?;
        let url = service.endpoint.bucket_url(&self.location.bucket, region)?;
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{url}/{target}"))
            .body(HttpRequestBody::empty())
            .map_err(|error| Cause::Other(format!("the endpoint is not a URL: {error}")))?;
        let credential = service.credentials.get().await?;
        AwsAuthorizer::new(&credential, "s3", region)
            .try_authorize(&mut request, None)
            .map_err(cause_of)?;
        self.transport(service).fetch(request).await
    }

    /// A client for one request. It holds only settings, since the connections are shared.
    async fn client(
        &self,
        region: &str,
        name: &str,
        call: Call,
    ) -> Result<(AmazonS3, Path), Cause> {
        let service = self.service().await?;
        let bucket_url = service.endpoint.bucket_url(&self.location.bucket, region)?;
        let (directory_url, path) = split_key(bucket_url, &self.location.key(name))?;
        let credential = service.credentials.get().await?;
        let mut headers = HeaderMap::new();
        if let Some(digest) = call.md5 {
            let value = HeaderValue::try_from(BASE64_STANDARD.encode(digest));
            headers.insert(
                "content-md5",
                value.map_err(|error| Cause::Other(error.to_string()))?,
            );
        }
        let options = ClientOptions::new()
            .with_default_content_type("application/octet-stream")
            .with_default_headers(headers);
        let no_retries = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(&self.location.bucket)
            .with_region(region)
            // Together, these two make it take the URL as it is.
            .with_endpoint(directory_url)
            .with_virtual_hosted_style_request(true)
            // Given none, it would ask the metadata service.
            .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
            .with_http_connector(self.transport(service))
            .with_client_options(options)
            .with_retry(no_retries)
            // Bulk deletion needs a checksum, and not every server has it.
            .with_disable_bulk_delete(true);
        if let Some(header) = encryption_header(call.encryption) {
            let setting = "aws_server_side_encryption".parse().map_err(cause_of)?;
            builder = builder.with_config(setting, header);
        }
        Ok((builder.build().map_err(cause_of)?, path))
    }
}

/// The URL of the key's directory, and its last segment. A [`Path`] cannot hold every key: it
/// refuses two slashes in a row.
fn split_key(bucket_url: String, key: &str) -> Result<(String, Path), Cause> {
    let mut segments: Vec<_> = key.split('/').collect();
    // A URL would resolve the dots, and so name another object.
    if key.is_empty() || segments.contains(&".") || segments.contains(&"..") {
        return Err(Cause::Other(format!("{key:?} cannot be used as a key")));
    }
    // Unlike `Path::from`, this does not encode the name a second time.
    let path = Path::parse(segments.pop().unwrap_or_default())
        .map_err(|error| Cause::Other(error.to_string()))?;
    let mut url = bucket_url;
    for segment in segments {
        url.push('/');
        url.push_str(&encode(segment));
    }
    Ok((url, path))
}

fn encryption_header(encryption: Encryption) -> Option<&'static str> {
    match encryption {
        Encryption::BucketDefault => None,
        Encryption::Aes256 => Some("AES256"),
        Encryption::Kms => Some("aws:kms"),
    }
}

async fn within<T>(
    action: &'static str,
    limit: Duration,
    attempt: impl Future<Output = Result<T, Cause>>,
) -> Result<T, RequestError> {
    tokio::time::timeout(limit, attempt)
        .await
        .unwrap_or(Err(Cause::Timeout(limit)))
        .map_err(|cause| RequestError { action, cause })
}
