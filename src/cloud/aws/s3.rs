//! Small objects under an S3 prefix.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aws_config::Region;
use aws_sdk_s3::{
    Client,
    config::{Builder, RequestChecksumCalculation},
    error::ProvideErrorMetadata,
};
use channels::AwsAnswerLimit;
use tokio::sync::OnceCell;

use super::{Session, failure};
use crate::model::S3Url;

const OBJECT_LIMIT: i64 = 1 << 20;

/// The reading side of a store.
#[derive(Clone)]
pub struct Store {
    session: Session,
    location: S3Url,
    client: Arc<OnceCell<Client>>,
}

impl Store {
    pub fn new(session: &Session, location: S3Url) -> Self {
        Self {
            session: session.clone(),
            location,
            client: Arc::default(),
        }
    }

    pub(super) fn bucket(&self) -> &str {
        &self.location.bucket
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.location.prefix)
            .trim_start_matches('/')
            .to_owned()
    }

    pub fn url(&self, name: &str) -> String {
        format!("s3://{}/{}", self.location.bucket, self.key(name))
    }

    /// A client for the bucket's own region.
    pub(super) async fn client(&self) -> Result<&Client> {
        let config = &*self.session.0;
        // S3-compatible servers seldom have a DNS name for each bucket.
        let path_style =
            config.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        // Many of them reject the checksums that the SDK would add, and backups carry their own.
        let builder = Builder::from(config)
            .interceptor(self.session.counter("s3"))
            .interceptor(AwsAnswerLimit)
            .force_path_style(path_style)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        let client_in = |region| Client::from_conf(builder.clone().region(region).build());
        let find = async || {
            let guess = client_in(config.region().cloned());
            // The header comes with a redirect or a refusal too.
            let region = match guess
                .head_bucket()
                .bucket(&self.location.bucket)
                .send()
                .await
            {
                Ok(_) => None,
                Err(error) => {
                    let response = error
                        .raw_response()
                        .ok_or_else(|| failure("s3:ListBucket", &error))?;
                    let (region, status) = (
                        response.headers().get("x-amz-bucket-region"),
                        response.status(),
                    );
                    // The answer is kept for good, so a passing failure must not stand for one.
                    let is_passing = status.is_server_error() || status.as_u16() == 429;
                    ensure!(
                        region.is_some() || !is_passing,
                        "S3 answers {status} when asked for the bucket's region"
                    );
                    region.map(str::to_owned)
                }
            };
            anyhow::Ok(region.map_or(guess, |region| client_in(Some(Region::new(region)))))
        };
        self.client.get_or_try_init(find).await
    }

    /// `None` only if S3 says that there is no such key.
    pub async fn read(&self, name: &str) -> Result<Option<String>> {
        let request = self
            .client()
            .await?
            .get_object()
            .bucket(&self.location.bucket)
            .key(self.key(name));
        let object = match request.send().await {
            Ok(object) => object,
            Err(error) if error.code() == Some("NoSuchKey") => return Ok(None),
            // Without the second, a missing key is refused rather than reported.
            Err(error) => return Err(failure("s3:GetObject or s3:ListBucket", &error)),
        };
        ensure!(
            object
                .content_length()
                .is_some_and(|length| length <= OBJECT_LIMIT),
            "it is larger than {OBJECT_LIMIT} bytes"
        );
        Ok(Some(
            String::from_utf8(object.body.collect().await?.to_vec()).context("it is not text")?,
        ))
    }
}

/// The writing side of a store.
pub struct StoreWriter(pub(super) Store);

impl StoreWriter {
    pub fn new(store: &Store) -> Self {
        Self(store.clone())
    }

    /// Creates an object. One that exists already stays, and is no error.
    pub async fn create(&self, name: &str, content: String) -> Result<()> {
        let request = self
            .0
            .client()
            .await?
            .put_object()
            .bucket(&self.0.location.bucket)
            .key(self.0.key(name));
        match request
            .if_none_match("*")
            .body(content.into_bytes().into())
            .send()
            .await
        {
            Err(error)
                if !matches!(
                    error.code(),
                    Some("PreconditionFailed" | "ConditionalRequestConflict")
                ) =>
            {
                Err(failure("s3:PutObject", &error))
            }
            _ => Ok(()),
        }
    }
}
