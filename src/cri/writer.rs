//! The writing side of the container runtime.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use backon::{ConstantBuilder, Retryable};
use tokio::time::timeout;
use tonic::Code;

use super::{
    CALL_TIMEOUT, PodContainer, Runtime, image_request,
    messages::{ContainerRequest, Empty, StopContainerRequest},
};
use crate::{host::HostWriter, model::Image};

/// The runtime refuses to remove a container that kubelet is just starting, or removing.
const WHILE_KUBELET_ACTS: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(200))
    .with_max_times(25);

#[derive(Debug, thiserror::Error)]
#[error("the container runtime says: {0}")]
struct Refused(String);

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
            let attempt = || self.stop_and_remove(container, grace);
            attempt
                .retry(WHILE_KUBELET_ACTS)
                .when(|error| error.is::<Refused>())
                .await?;
        }
        Ok(())
    }

    async fn stop_and_remove(&self, container: &PodContainer, grace: Duration) -> Result<()> {
        self.stop(container, grace).await?;
        let remove = ContainerRequest {
            container_id: container.id.clone(),
        };
        self.change("RemoveContainer", remove, grace).await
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
            Ok(Err(status)) => bail!(Refused(status.message().to_owned())),
            Err(_) => bail!("the container runtime does not answer"),
        }
    }
}
