//! Adapters for AWS. No SDK type leaves this module.

#[path = "../../../cloud-aws/src/ec2.rs"]
mod ec2;
#[path = "../../../cloud-aws/src/imds.rs"]
mod imds;
#[path = "../../../cloud-aws/src/route53.rs"]
mod route53;
mod s3;
mod s3_objects;
#[path = "../../../cloud-aws/src/tally.rs"]
mod tally;

use std::{sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
pub use ec2::{AttachOutcome, Attachment, AttachmentState, EbsVolume, Ec2, Ec2Writer};
pub use imds::{Instance, this_instance};
use kubeboot_store::Connector;
pub use route53::{Route53, Route53Writer};
pub use s3::{Store, StoreWriter};
pub use s3_objects::{Download, Upload};

use super::CallTally;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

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

    pub async fn new(connector: &Connector) -> Self {
        Self(
            connector.aws_config().await.clone().into(),
            connector.calls().clone(),
        )
    }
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
