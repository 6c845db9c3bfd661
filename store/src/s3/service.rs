//! What all of a process's buckets share: the settings, the connections and the credentials.

use std::{collections::HashMap, env, sync::Arc};

use aws_config::SdkConfig;
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_types::service_config::ServiceConfigKey;
use object_store::client::HttpClient;
use tokio::sync::{Mutex, OnceCell};

use super::{credentials::CredentialCache, endpoint::Endpoint, transport};
use crate::{
    Cause,
    aws::{Aws, FALLBACK_REGION},
};

/// One process's access to S3.
pub struct Service {
    pub endpoint: Endpoint,
    /// Where a bucket is taken to be until the server says otherwise.
    pub default_region: String,
    pub credentials: CredentialCache,
    pub http: HttpClient,
    regions: Mutex<HashMap<String, Arc<OnceCell<String>>>>,
}

impl Service {
    pub fn new(
        endpoint: Endpoint,
        default_region: String,
        credentials: SharedCredentialsProvider,
        http: HttpClient,
    ) -> Self {
        Self {
            endpoint,
            default_region,
            credentials: CredentialCache::new(credentials),
            http,
            regions: Mutex::default(),
        }
    }

    /// From the `S3_…` variables with which kops reaches other stores, or else as the SDK would.
    pub async fn load(aws: &Aws) -> Result<Self, Cause> {
        let (endpoint, region, credentials) = match kops_endpoint() {
            Some(url) => (
                only_endpoint(&url, variable("AWS_ENDPOINT_URL_S3"))?,
                variable("S3_REGION"),
                kops_credentials(),
            ),
            None => {
                let config = aws.config().await;
                let region = config.region().map(ToString::to_string);
                (sdk_endpoint(config), region, None)
            }
        };
        let credentials = match credentials {
            Some(credentials) => credentials,
            None => (aws.config().await.credentials_provider())
                .ok_or_else(|| Cause::Other("there are no credentials".to_owned()))?,
        };
        // The SDK takes `aws-global` for a region too.
        let region = region
            .filter(|region| region != "aws-global")
            .unwrap_or_else(|| FALLBACK_REGION.to_owned());
        let http = transport::http_client(&endpoint)?;
        Ok(Self::new(endpoint, region, credentials, http))
    }

    /// Where the region of `bucket` is kept once it is found.
    pub async fn region_cell(&self, bucket: &str) -> Arc<OnceCell<String>> {
        let mut regions = self.regions.lock().await;
        regions.entry(bucket.to_owned()).or_default().clone()
    }
}

/// The server that kops' variables name. The others count only if this one is set.
pub fn kops_endpoint() -> Option<String> {
    variable("S3_ENDPOINT")
}

/// Refuses to choose between two servers: on the wrong one, a store would look empty.
fn only_endpoint(kops_url: &str, sdk_url: Option<String>) -> Result<Endpoint, Cause> {
    let endpoint = Endpoint::custom(kops_url);
    if sdk_url.is_some_and(|url| Endpoint::custom(&url) != endpoint) {
        return Err(Cause::Other(
            "S3_ENDPOINT and AWS_ENDPOINT_URL_S3 name different servers; unset one".to_owned(),
        ));
    }
    Ok(endpoint)
}

fn kops_credentials() -> Option<SharedCredentialsProvider> {
    let id = variable("S3_ACCESS_KEY_ID")?;
    let secret = variable("S3_SECRET_ACCESS_KEY")?;
    let credentials = Credentials::new(id, secret, None, None, "S3_ACCESS_KEY_ID");
    Some(SharedCredentialsProvider::new(credentials))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn sdk_endpoint(config: &SdkConfig) -> Endpoint {
    let url = endpoint_for_s3(config);
    match url.as_deref().or(config.endpoint_url()) {
        Some(url) => Endpoint::custom(url),
        None => Endpoint::Aws {
            fips: config.use_fips().unwrap_or(false),
            dual_stack: config.use_dual_stack().unwrap_or(false),
        },
    }
}

/// From `AWS_ENDPOINT_URL_S3`, or from the `services` section of a profile.
fn endpoint_for_s3(config: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder()
        .service_id("S3")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build()
        .ok()?;
    let url = config.service_config()?.load_config(key);
    url.filter(|url| !url.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_endpoints_are_refused_unless_they_are_the_same() {
        assert!(only_endpoint("s3.test", None).is_ok());
        assert!(only_endpoint("s3.test", Some("https://s3.test/".into())).is_ok());
        assert!(only_endpoint("s3.test", Some("https://other.test".into())).is_err());
    }
}
