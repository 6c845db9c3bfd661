//! Limits the requests in flight, and notices when none of them ends.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::api::PARALLEL_REQUESTS;

/// A request that hangs, on a dead webhook for one, gives up its place after this long.
const TURN: Duration = Duration::from_secs(1);

/// Shared by all the requests of one batch.
pub(crate) struct Throttle {
    places: Semaphore,
    progress: watch::Sender<()>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            places: Semaphore::new(PARALLEL_REQUESTS),
            progress: watch::Sender::new(()),
        }
    }
}

impl Throttle {
    /// Runs `request` once fewer than `PARALLEL_REQUESTS` others hold a place.
    pub async fn request<T>(&self, request: impl Future<Output = T>) -> T {
        let place = self.places.acquire().await;
        let mut request = pin!(request);
        let quick = timeout(TURN, &mut request).await;
        drop(place);
        let result = match quick {
            Ok(result) => result,
            Err(_) => request.await,
        };
        self.progress.send_replace(());
        result
    }

    /// Completes once no request has ended for `quiet`.
    pub async fn stalled(&self, quiet: Duration) {
        let mut progress = self.progress.subscribe();
        while timeout(quiet, progress.changed()).await.is_ok() {}
    }
}
