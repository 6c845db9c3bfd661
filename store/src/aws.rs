//! Where AWS's credentials and regions come from.

use std::{sync::Arc, time::Duration};

use aws_config::{
    BehaviorVersion, Region, SdkConfig,
    environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
    meta::{credentials::CredentialsProviderChain, region::RegionProviderChain},
    profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
    retry::RetryConfig,
    timeout::TimeoutConfig,
};
use tokio::sync::OnceCell;

use crate::s3;

/// Route 53 has no regions, and any region answers where a bucket is.
pub const FALLBACK_REGION: &str = "us-east-1";
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For a request and its answer, but for the body of an object.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the process runs, which decides whether it may ask EC2's metadata service.
pub enum Platform {
    OffCloud,
    Ec2 { region: String },
    Unknown,
}

/// What a process knows of AWS. Each part is loaded on first use.
pub struct Aws {
    platform: Platform,
    config: OnceCell<SdkConfig>,
    pub s3: OnceCell<s3::Service>,
}

impl Aws {
    pub fn new(platform: Platform) -> Arc<Self> {
        Arc::new(Self {
            platform,
            config: OnceCell::new(),
            s3: OnceCell::new(),
        })
    }

    pub async fn config(&self) -> &SdkConfig {
        // Boxed, or every future that may load it would be as large as the loader's.
        self.config.get_or_init(|| Box::pin(self.load())).await
    }

    async fn load(&self) -> SdkConfig {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_timeout(CALL_TIMEOUT)
            .build();
        // The loops retry with backoff. A hidden retry would also turn a lost reply to an
        // attach into a refusal, which reads as a lost race.
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .timeout_config(timeouts)
            .retry_config(RetryConfig::disabled());
        // The SDK's default chains, for regions and for credentials, end in the metadata service.
        let loader = match &self.platform {
            Platform::Ec2 { region } => loader.region(Region::new(region.clone())),
            Platform::Unknown if s3::kops_endpoint().is_none() => loader.region(local_region()),
            Platform::Unknown | Platform::OffCloud => loader
                .region(local_region())
                .credentials_provider(local_credentials()),
        };
        loader.load().await
    }
}

fn local_region() -> RegionProviderChain {
    RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else(FALLBACK_REGION)
}

fn local_credentials() -> CredentialsProviderChain {
    let environment = EnvironmentVariableCredentialsProvider::new();
    CredentialsProviderChain::first_try("Environment", environment)
        .or_else("Profile", ProfileFileCredentialsProvider::builder().build())
}
