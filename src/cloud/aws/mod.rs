//! Adapters for AWS. No SDK type leaves this module.

mod ec2;
mod imds;
mod route53;
mod s3;
mod s3_objects;
mod tally;

use std::{sync::Arc, time::Duration};

use aws_config::{
    BehaviorVersion, ConfigLoader, Region, SdkConfig,
    environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider},
    meta::{credentials::CredentialsProviderChain, region::RegionProviderChain},
    profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
    retry::RetryConfig,
    timeout::TimeoutConfig,
};
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
pub use ec2::{AttachOutcome, Attachment, AttachmentState, EbsVolume, Ec2, Ec2Writer};
pub use imds::{Instance, this_instance};
pub use route53::{Route53, Route53Writer};
pub use s3::{Store, StoreWriter};
pub use s3_objects::{Download, Upload};

use super::CallTally;

/// Route 53 has no regions, and any region answers where a bucket is.
const FALLBACK_REGION: &str = "us-east-1";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Credentials and endpoints, shared by the clients.
#[derive(Clone)]
pub struct Session(Arc<SdkConfig>, CallTally);

impl Session {
    fn counter(&self, service: &'static str) -> tally::Counter {
        tally::Counter {
            service,
            tally: self.1.clone(),
        }
    }

    pub async fn on_instance(region: &str, calls: CallTally) -> Self {
        Self(
            loader()
                .region(Region::new(region.to_owned()))
                .load()
                .await
                .into(),
            calls,
        )
    }

    /// Off EC2, credentials and the region come from the environment or a profile: nothing probes a metadata service.
    pub async fn elsewhere(calls: CallTally) -> Self {
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
        let region = region
            .or_else(ProfileFileRegionProvider::new())
            .or_else(FALLBACK_REGION);
        let credentials = CredentialsProviderChain::first_try(
            "Environment",
            EnvironmentVariableCredentialsProvider::new(),
        );
        let credentials =
            credentials.or_else("Profile", ProfileFileCredentialsProvider::builder().build());
        Self(
            loader()
                .region(region)
                .credentials_provider(credentials)
                .load()
                .await
                .into(),
            calls,
        )
    }
}

fn loader() -> ConfigLoader {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_timeout(CALL_TIMEOUT)
        .build();
    // The loops retry with backoff. A hidden retry would also turn a lost reply to an attach
    // into a refusal, which reads as a lost race.
    aws_config::defaults(BehaviorVersion::latest())
        .timeout_config(timeouts)
        .retry_config(RetryConfig::disabled())
}

/// Names the IAM action and the cause, without the request ID that would make each failure look new.
fn failure<E: ProvideErrorMetadata + std::error::Error + 'static, R: std::fmt::Debug>(
    action: &str,
    error: &SdkError<E, R>,
) -> anyhow::Error {
    match error.code() {
        // EC2's message is an encoded blob that differs each time.
        Some(code @ "UnauthorizedOperation") => {
            anyhow::anyhow!("{code}: the node's IAM role lacks the permission {action}")
        }
        Some(code @ "AccessDenied") => anyhow::anyhow!(
            "{code}: the node's IAM role lacks the permission {action}, or another policy forbids it ({})",
            error.message().unwrap_or("no reason is given")
        ),
        Some(code) => anyhow::anyhow!("{action}: {code}: {}", error.message().unwrap_or_default()),
        None => {
            let cause =
                std::iter::successors(std::error::Error::source(error), |cause| cause.source())
                    .last();
            anyhow::anyhow!(
                "{action}: {}",
                cause.map_or_else(|| error.to_string(), ToString::to_string)
            )
        }
    }
}
