//! A process's way into every store.

use std::sync::Arc;

use anyhow::Result;
use kubeboot_rest::{Context, ProcessEnvironment};

#[cfg(feature = "aws")]
use crate::aws::{Aws, Platform};
use crate::{Backend, CallTally, Location, Scheme};

/// The credentials and connections of one process. They are made on first use, and its clones
/// share them.
#[derive(Clone)]
pub struct Connector {
    context: Context,
    #[cfg(feature = "aws")]
    aws: Arc<Aws>,
}

impl Connector {
    /// Credentials come from the environment, or from what that names. No metadata service is asked.
    pub fn off_cloud(context: Context) -> Self {
        Self {
            context,
            #[cfg(feature = "aws")]
            aws: Aws::new(Platform::OffCloud),
        }
    }

    /// For an EC2 instance in `region`, whose role gives credentials where nothing else does.
    #[cfg(feature = "aws")]
    pub fn on_ec2(region: &str, context: Context) -> Self {
        let region = region.to_owned();
        let aws = Aws::new(Platform::Ec2 { region });
        Self { context, aws }
    }

    /// For a program that is not told where it runs. A metadata service is asked only if
    /// nothing else gives credentials, and never if `S3_ENDPOINT` is set.
    pub fn anywhere() -> Self {
        Self {
            context: Context::new(Arc::new(ProcessEnvironment), CallTally::default()),
            #[cfg(feature = "aws")]
            aws: Aws::new(Platform::Unknown),
        }
    }

    /// Where this process counts its requests.
    pub fn calls(&self) -> &CallTally {
        self.context.calls()
    }

    /// For the SDK's clients, so that they use the same credentials.
    #[cfg(feature = "aws")]
    pub async fn aws_config(&self) -> &aws_config::SdkConfig {
        self.aws.config().await
    }

    /// Sends no request. It fails only if this build leaves out the location's service.
    pub fn open(&self, location: Location) -> Result<Arc<dyn Backend>> {
        match location.scheme {
            #[cfg(feature = "aws")]
            Scheme::S3 => Ok(crate::s3::open(&self.aws, self.calls(), location)),
            scheme => Err(scheme.left_out()),
        }
    }
}
