//! Reads `s3://bucket/key`, in whichever region the bucket is.

use std::collections::HashMap;
use std::env;

use anyhow::{Result, anyhow};
use aws_config::meta::region::RegionProviderChain;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Credentials, Region};
use aws_sdk_s3::error::ProvideErrorMetadata;
use tokio::sync::{Mutex, OnceCell};

use super::{AwsAnswerLimit, Location, check_size};

#[derive(Default)]
pub(super) struct Buckets {
    default: OnceCell<Client>,
    /// Clients for buckets that turned out to be in another region.
    elsewhere: Mutex<HashMap<String, Client>>,
}

impl Buckets {
    pub async fn get(&self, location: &Location) -> Result<Vec<u8>> {
        let (bucket, path) = (
            location.url().host_str().unwrap_or_default(),
            location.path(),
        );
        let get = |client: &Client| {
            client
                .get_object()
                .bucket(bucket)
                .key(path.trim_start_matches('/'))
                .send()
        };

        let default = self.default.get_or_init(connect).await;
        let client = self
            .elsewhere
            .lock()
            .await
            .get(bucket)
            .unwrap_or(default)
            .clone();
        let mut answer = get(&client).await;
        let region = answer
            .as_ref()
            .err()
            .and_then(|error| error.raw_response()?.headers().get("x-amz-bucket-region"));
        if let Some(region) = region.map(|name| Region::new(name.to_owned()))
            && client.config().region() != Some(&region)
        {
            let client = Client::from_conf(client.config().to_builder().region(region).build());
            answer = get(&client).await;
            self.elsewhere.lock().await.insert(bucket.into(), client);
        }

        let mut body = match answer {
            Ok(object) => object.body,
            Err(error) => {
                return Err(match error.code() {
                    Some("AccessDenied") => {
                        anyhow!(
                            "AccessDenied: s3:GetObject is not allowed, or the key does not exist"
                        )
                    }
                    Some(code) => anyhow!("{code}: {}", error.message().unwrap_or_default()),
                    None => error.into(),
                });
            }
        };
        let mut bytes = Vec::new();
        while let Some(chunk) = body.try_next().await? {
            check_size(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// The SDK's usual settings, or the `S3_…` variables with which kops reaches other stores.
async fn connect() -> Client {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let mut loader =
        aws_config::from_env().region(RegionProviderChain::default_provider().or_else("us-east-1"));
    if let Some(endpoint) = variable("S3_ENDPOINT") {
        let region = variable("S3_REGION").unwrap_or_else(|| "us-east-1".into());
        loader = loader.endpoint_url(endpoint).region(Region::new(region));
        if let (Some(id), Some(secret)) = (
            variable("S3_ACCESS_KEY_ID"),
            variable("S3_SECRET_ACCESS_KEY"),
        ) {
            loader = loader.credentials_provider(Credentials::new(
                id,
                secret,
                None,
                None,
                "S3_ACCESS_KEY_ID",
            ));
        }
    }
    let shared = loader.load().await;
    let own_endpoint = shared.endpoint_url().is_some() || variable("AWS_ENDPOINT_URL_S3").is_some();
    let config = aws_sdk_s3::config::Builder::from(&shared).interceptor(AwsAnswerLimit);
    Client::from_conf(config.force_path_style(own_endpoint).build())
}
