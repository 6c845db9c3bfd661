//! The writing side of the container runtime.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::time::timeout;
use tonic::Code;

use super::{
    CALL_TIMEOUT, PodContainer, Runtime, image_request,
    messages::{ContainerRequest, Empty, StopContainerRequest},
};
use crate::{host::HostWriter, model::Image};

/// Stops containers and pulls images. It takes a `HostWriter` to make, so a dry run has none.
pub struct RuntimeWriter {
    pub reader: Runtime,
}

impl RuntimeWriter {
    pub async fn find(writer: &HostWriter) -> Result<Self> {
        let reader = Runtime::find(writer.host()).await?;
        Ok(Self { reader })
    }

    /// Pulls with the runtime's own credentials, which may be fewer than kubelet's.
    pub async fn pull(&self, image: &Image) -> Result<()> {
        let request = image_request(image);
        match self.reader.call("ImageService/PullImage", request).await {
            Ok(Empty {}) => Ok(()),
            Err(status) => Err(anyhow!("{:.400}", status.message())),
        }
    }

    /// Sends SIGTERM, and after `grace` SIGKILL.
    pub async fn stop(&self, container: &PodContainer, grace: Duration) -> Result<()> {
        let stop = StopContainerRequest {
            container_id: container.id.clone(),
            timeout: grace.as_secs().try_into()?,
        };
        self.change("StopContainer", stop, grace).await
    }

    /// Stops these containers and removes them. kubelet holds back the next start of a container
    /// only while it can see one that has exited.
    pub async fn discard(&self, containers: &[PodContainer], grace: Duration) -> Result<()> {
        for container in containers {
            self.stop(container, grace).await?;
            let remove = ContainerRequest {
                container_id: container.id.clone(),
            };
            self.change("RemoveContainer", remove, grace).await?;
        }
        Ok(())
    }

    async fn change(
        &self,
        method: &str,
        request: impl prost::Message + 'static,
        grace: Duration,
    ) -> Result<()> {
        let method = format!("RuntimeService/{method}");
        match timeout(grace + CALL_TIMEOUT, self.reader.call(&method, request)).await {
            Ok(Ok(Empty {})) => Ok(()),
            // kubelet removes old containers too.
            Ok(Err(status)) if status.code() == Code::NotFound => Ok(()),
            Ok(Err(status)) => bail!("the container runtime says: {}", status.message()),
            Err(_) => bail!("the container runtime does not answer"),
        }
    }
}
