//! Where credentials and regions come from.

use crate::CallTally;

/// The credentials of one process. They are loaded on first use, and its clones share them.
#[derive(Clone)]
pub struct Connector {
    calls: CallTally,
    #[cfg(feature = "aws")]
    aws: std::sync::Arc<aws::Settings>,
}

impl Connector {
    /// Credentials come from the environment or a profile. No metadata service is asked.
    pub fn off_cloud(calls: CallTally) -> Self {
        Self {
            calls,
            #[cfg(feature = "aws")]
            aws: Default::default(),
        }
    }

    /// For an EC2 instance in `region`, whose role gives credentials where nothing else does.
    #[cfg(feature = "aws")]
    pub fn on_ec2(region: &str, calls: CallTally) -> Self {
        let aws = aws::Settings {
            instance_region: Some(region.to_owned()),
            ..Default::default()
        };
        let aws = aws.into();
        Self { calls, aws }
    }

    /// Where this process counts its requests.
    pub fn calls(&self) -> &CallTally {
        &self.calls
    }

    /// For the SDK's clients, so that they use the same credentials.
    #[cfg(feature = "aws")]
    pub async fn aws_config(&self) -> &aws_config::SdkConfig {
        self.aws.loaded.get_or_init(|| self.aws.load()).await
    }
}

#[cfg(feature = "aws")]
mod aws {
    use std::time::Duration;

    use aws_config::{
        BehaviorVersion, Region, SdkConfig,
        environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
        meta::{credentials::CredentialsProviderChain, region::RegionProviderChain},
        profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
        retry::RetryConfig,
        timeout::TimeoutConfig,
    };
    use tokio::sync::OnceCell;

    /// Route 53 has no regions, and any region answers where a bucket is.
    const FALLBACK_REGION: &str = "us-east-1";
    const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
    const CALL_TIMEOUT: Duration = Duration::from_secs(10);

    #[derive(Default)]
    pub struct Settings {
        /// `None` off EC2.
        pub instance_region: Option<String>,
        pub loaded: OnceCell<SdkConfig>,
    }

    impl Settings {
        pub async fn load(&self) -> SdkConfig {
            let timeouts = TimeoutConfig::builder()
                .connect_timeout(CONNECT_TIMEOUT)
                .operation_timeout(CALL_TIMEOUT)
                .build();
            // The loops retry with backoff. A hidden retry would also turn a lost reply to an
            // attach into a refusal, which reads as a lost race.
            let loader = aws_config::defaults(BehaviorVersion::latest())
                .timeout_config(timeouts)
                .retry_config(RetryConfig::disabled());
            if let Some(region) = &self.instance_region {
                return loader.region(Region::new(region.clone())).load().await;
            }
            let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
                .or_else(ProfileFileRegionProvider::new())
                .or_else(FALLBACK_REGION);
            let environment = EnvironmentVariableCredentialsProvider::new();
            let credentials = CredentialsProviderChain::first_try("Environment", environment)
                .or_else("Profile", ProfileFileCredentialsProvider::builder().build());
            let loader = loader.region(region).credentials_provider(credentials);
            loader.load().await
        }
    }
}
