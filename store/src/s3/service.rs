//! What all of a process's buckets share: the settings, the connections and the credentials.

use std::{collections::HashMap, fmt, sync::Arc};

use aws_config::SdkConfig;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider, error::CredentialsError, future},
};
use aws_types::service_config::ServiceConfigKey;
use kubeboot_rest::{Context, Variables};
use object_store::client::HttpClient;
use tokio::sync::{Mutex, OnceCell};

use super::{credentials::CredentialCache, endpoint::Endpoint, transport};
use crate::{
    Cause,
    aws::{Aws, FALLBACK_REGION},
};

/// Names the server of kops' variables. The others count only if this one is set.
pub const KOPS_ENDPOINT: &str = "S3_ENDPOINT";

/// One process's access to S3.
pub struct Service {
    pub endpoint: Endpoint,
    /// Where a bucket is taken to be until the server says otherwise.
    pub default_region: String,
    pub credentials: CredentialCache,
    pub http: HttpClient,
    /// Whether the endpoint is that of [`KOPS_ENDPOINT`].
    pub is_from_kops: bool,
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
            is_from_kops: false,
            regions: Mutex::default(),
        }
    }

    /// From the `S3_…` variables with which kops reaches other stores, or else as the SDK would.
    pub async fn load(aws: &Aws, variables: &Variables) -> Result<Self, Cause> {
        let (endpoint, region, credentials) = match variables.get(KOPS_ENDPOINT) {
            Some(url) => (
                only_endpoint(url, variables.get("AWS_ENDPOINT_URL_S3"))?,
                variables.get("S3_REGION").map(str::to_owned),
                kops_credentials(aws, variables).await?,
            ),
            None => {
                let config = aws.config().await;
                let region = config.region().map(ToString::to_string);
                let endpoint = sdk_endpoint(config, aws.lacks_ipv4());
                (endpoint, region, sdk_credentials(config)?)
            }
        };
        // The SDK takes `aws-global` for a region too.
        let region = region
            .filter(|region| region != "aws-global")
            .unwrap_or_else(|| FALLBACK_REGION.to_owned());
        let http = transport::http_client(&endpoint)?;
        Ok(Self {
            is_from_kops: variables.get(KOPS_ENDPOINT).is_some(),
            ..Self::new(endpoint, region, credentials, http)
        })
    }

    /// Where the region of `bucket` is kept once it is found.
    pub async fn region_cell(&self, bucket: &str) -> Arc<OnceCell<String>> {
        let mut regions = self.regions.lock().await;
        regions.entry(bucket.to_owned()).or_default().clone()
    }
}

/// Refuses to choose between two servers: on the wrong one, a store would look empty.
fn only_endpoint(kops_url: &str, sdk_url: Option<&str>) -> Result<Endpoint, Cause> {
    let endpoint = Endpoint::custom(kops_url);
    if sdk_url.is_some_and(|url| Endpoint::custom(url) != endpoint) {
        return Err(Cause::Other(
            "S3_ENDPOINT and AWS_ENDPOINT_URL_S3 name different servers; unset one".to_owned(),
        ));
    }
    Ok(endpoint)
}

/// kops' keys, or else the SDK's. With neither it fails, so that keys which come later are found.
async fn kops_credentials(
    aws: &Aws,
    variables: &Variables,
) -> Result<SharedCredentialsProvider, Cause> {
    let Err(missing) = kops_keys(variables) else {
        return Ok(SharedCredentialsProvider::new(KopsKeys(
            aws.context.clone(),
        )));
    };
    let provider = sdk_credentials(aws.config().await)?;
    match provider.provide_credentials().await {
        Err(CredentialsError::CredentialsNotLoaded(_)) => {
            Err(Cause::Other(format!("cannot get credentials: {missing}")))
        }
        _ => Ok(provider),
    }
}

fn kops_keys(variables: &Variables) -> anyhow::Result<Credentials> {
    let id = variables.require("S3_ACCESS_KEY_ID")?;
    let secret = variables.require("S3_SECRET_ACCESS_KEY")?;
    Ok(Credentials::new(id, secret, None, None, "S3_ACCESS_KEY_ID"))
}

/// Reads the variables each time, so that keys can be replaced without a restart.
struct KopsKeys(Context);

impl fmt::Debug for KopsKeys {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("KopsKeys")
    }
}

impl ProvideCredentials for KopsKeys {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let keys = self.0.variables().await.and_then(|all| kops_keys(&all));
            keys.map_err(CredentialsError::provider_error)
        })
    }
}

fn sdk_credentials(config: &SdkConfig) -> Result<SharedCredentialsProvider, Cause> {
    let provider = config.credentials_provider();
    provider.ok_or_else(|| Cause::Other("there are no credentials".to_owned()))
}

fn sdk_endpoint(config: &SdkConfig, lacks_ipv4: bool) -> Endpoint {
    let url = endpoint_for_s3(config);
    match url.as_deref().or(config.endpoint_url()) {
        Some(url) => Endpoint::custom(url),
        None => Endpoint::Aws {
            fips: config.use_fips().unwrap_or(false),
            dual_stack: config.use_dual_stack().unwrap_or(lacks_ipv4),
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
    fn without_ipv4_the_endpoint_is_dual_stack_unless_a_setting_says_otherwise() {
        let url = |config: SdkConfig, lacks_ipv4| {
            let endpoint = sdk_endpoint(&config, lacks_ipv4);
            endpoint.bucket_url("b", "eu-west-1").unwrap()
        };
        let unset = || SdkConfig::builder().build();
        let turned_off = SdkConfig::builder().use_dual_stack(false).build();
        assert_eq!(
            url(unset(), true),
            "https://b.s3.dualstack.eu-west-1.amazonaws.com"
        );
        assert_eq!(url(unset(), false), "https://b.s3.eu-west-1.amazonaws.com");
        assert_eq!(url(turned_off, true), url(unset(), false));
    }

    #[test]
    fn two_endpoints_are_refused_unless_they_are_the_same() {
        assert!(only_endpoint("s3.test", None).is_ok());
        assert!(only_endpoint("s3.test", Some("https://s3.test/")).is_ok());
        assert!(only_endpoint("s3.test", Some("https://other.test")).is_err());
    }
}
