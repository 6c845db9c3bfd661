//! What the clients are built from.

use std::sync::Arc;

use aws_config::SdkConfig;
use kubeboot_store::{CallTally, Connector};

use crate::tally::Counter;

/// Credentials, endpoints and call counts, shared with the object store.
#[derive(Clone)]
pub struct Session {
    pub(crate) config: Arc<SdkConfig>,
    calls: CallTally,
}

impl Session {
    /// Loads the connector's configuration, unless something has done so already.
    pub async fn new(connector: &Connector) -> Self {
        Self {
            config: Arc::new(connector.aws_config().await.clone()),
            calls: connector.calls().clone(),
        }
    }

    pub(crate) fn counter(&self, service: &'static str) -> Counter {
        Counter {
            service,
            tally: self.calls.clone(),
        }
    }
}
