//! A process's way into every store.

use std::sync::Arc;

use anyhow::Result;
use kubeboot_rest::{Context, ProcessEnvironment};

#[cfg(feature = "aws")]
use crate::aws::{Aws, Platform};
#[cfg(any(feature = "azure", feature = "gce", feature = "openstack"))]
use crate::rest;
use crate::{Backend, CallTally, Location};

/// The credentials and connections of one process. They are made on first use, and its clones
/// share them.
#[derive(Clone)]
pub struct Connector {
    context: Context,
    #[cfg(feature = "aws")]
    aws: Arc<Aws>,
    #[cfg(any(feature = "azure", feature = "gce", feature = "openstack"))]
    clients: rest::Clients,
}

impl Connector {
    /// For any machine but an EC2 instance. S3's credentials come from the environment, or from
    /// what that names. Only a `gs://` or `azureblob://` store asks a metadata service.
    pub fn off_cloud(context: Context) -> Self {
        Self {
            #[cfg(feature = "aws")]
            aws: Aws::new(Platform::OffCloud, &context),
            #[cfg(any(feature = "azure", feature = "gce", feature = "openstack"))]
            clients: rest::Clients::new(&context),
            context,
        }
    }

    /// For an EC2 instance in `region`, whose role gives credentials where nothing else does.
    #[cfg(feature = "aws")]
    pub fn on_ec2(region: &str, context: Context) -> Self {
        let region = region.to_owned();
        Self {
            aws: Aws::new(Platform::Ec2 { region }, &context),
            ..Self::off_cloud(context)
        }
    }

    /// Tells it the machine's own address. Of S3's names, only the dual-stack ones can be reached
    /// without IPv4.
    #[cfg(feature = "aws")]
    pub fn at_address(self, address: std::net::IpAddr) -> Self {
        self.aws.set_lacks_ipv4(address.is_ipv6());
        self
    }

    /// For a program that is not told where it runs. For S3, a metadata service is asked only if
    /// nothing else gives credentials, and never if `S3_ENDPOINT` is set.
    pub fn anywhere() -> Self {
        let context = Context::new(Arc::new(ProcessEnvironment), CallTally::default());
        Self {
            #[cfg(feature = "aws")]
            aws: Aws::new(Platform::Unknown, &context),
            ..Self::off_cloud(context)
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
            scheme if scheme == crate::Scheme::S3 || scheme.is_s3_look_alike() => {
                Ok(crate::s3::open(&self.aws, self.calls(), location))
            }
            #[cfg(feature = "gce")]
            crate::Scheme::Google => {
                let service = rest::google::Google(self.clients.clone(), location.clone());
                Ok(rest::open(location, service))
            }
            #[cfg(feature = "azure")]
            crate::Scheme::Azure => {
                let service = rest::azure::Azure(self.clients.clone(), location.clone());
                Ok(rest::open(location, service))
            }
            #[cfg(feature = "openstack")]
            crate::Scheme::Swift => {
                let service = rest::swift::Swift(self.clients.clone(), location.clone());
                Ok(rest::open(location, service))
            }
            scheme => Err(scheme.left_out()),
        }
    }
}
