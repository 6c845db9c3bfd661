//! Where AWS's credentials and regions come from.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use aws_config::{
    BehaviorVersion, Region, SdkConfig,
    ecs::EcsCredentialsProvider,
    environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
    meta::{credentials::CredentialsProviderChain, region::RegionProviderChain},
    profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
    provider_config::ProviderConfig,
    retry::RetryConfig,
    timeout::TimeoutConfig,
    web_identity_token::WebIdentityTokenCredentialsProvider,
};
use aws_credential_types::provider::{ProvideCredentials, error::CredentialsError};
use kubeboot_rest::Context;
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
    pub context: Context,
    lacks_ipv4: AtomicBool,
    config: OnceCell<SdkConfig>,
    pub s3: OnceCell<s3::Service>,
}

impl Aws {
    pub fn new(platform: Platform, context: &Context) -> Arc<Self> {
        Arc::new(Self {
            platform,
            context: context.clone(),
            lacks_ipv4: AtomicBool::new(false),
            config: OnceCell::new(),
            s3: OnceCell::new(),
        })
    }

    pub fn set_lacks_ipv4(&self, lacks: bool) {
        self.lacks_ipv4.store(lacks, Ordering::Relaxed);
    }

    pub fn lacks_ipv4(&self) -> bool {
        self.lacks_ipv4.load(Ordering::Relaxed)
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
        if let Platform::Ec2 { region } = &self.platform {
            return loader.region(Region::new(region.clone())).load().await;
        }
        let region = local_region().region().await;
        let credentials = local_credentials(region.clone());
        if self.may_ask_metadata_service(&credentials).await {
            // The SDK's default chains, for regions and for credentials, end in that service.
            let region = RegionProviderChain::default_provider().or_else(FALLBACK_REGION);
            return loader.region(region).load().await;
        }
        let loader = loader.region(region).credentials_provider(credentials);
        loader.load().await
    }

    /// The `channels` program runs on kops' masters, where only the instance's role gives credentials.
    async fn may_ask_metadata_service(&self, local: &CredentialsProviderChain) -> bool {
        matches!(self.platform, Platform::Unknown)
            && (self.context.variables().await)
                .is_ok_and(|all| all.get(s3::KOPS_ENDPOINT).is_none())
            && matches!(
                local.provide_credentials().await,
                Err(CredentialsError::CredentialsNotLoaded(_))
            )
    }
}

fn local_region() -> RegionProviderChain {
    RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else(FALLBACK_REGION)
}

/// The SDK's default chain, without the metadata service at its end.
fn local_credentials(region: Option<Region>) -> CredentialsProviderChain {
    let config = ProviderConfig::without_region().with_region(region);
    let profile = ProfileFileCredentialsProvider::builder().configure(&config);
    let web_identity = WebIdentityTokenCredentialsProvider::builder().configure(&config);
    let container = EcsCredentialsProvider::builder().configure(&config);
    CredentialsProviderChain::first_try(
        "Environment",
        EnvironmentVariableCredentialsProvider::new(),
    )
    .or_else("Profile", profile.build())
    .or_else("WebIdentityToken", web_identity.build())
    .or_else("EcsContainer", container.build())
}
