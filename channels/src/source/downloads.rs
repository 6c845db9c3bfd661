//! Downloads that outlive a pass, so that a slow server delays only what it serves.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

/// How long a pass waits for a download before it goes on without it.
const PATIENCE: Duration = Duration::from_secs(3);
/// The same for one that was slow last time.
const SHORT_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) enum Download<T> {
    Done(Arc<T>),
    Failed(String),
    Running,
}

impl<T> Clone for Download<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Done(value) => Self::Done(value.clone()),
            Self::Failed(error) => Self::Failed(error.clone()),
            Self::Running => Self::Running,
        }
    }
}

pub(crate) struct Downloads<K, T> {
    running: HashMap<K, AbortOnDropHandle<Result<T, String>>>,
    slow: HashSet<K>,
}

impl<K, T> Default for Downloads<K, T> {
    fn default() -> Self {
        Self { running: HashMap::new(), slow: HashSet::new() }
    }
}

impl<K: Clone + Eq + Hash, T: Send + 'static> Downloads<K, T> {
    /// Starts those of `keys` that are not running yet, ends any others, and collects the results.
    pub async fn collect<F>(
        &mut self,
        keys: HashSet<K>,
        wait_for_all: bool,
        start: impl Fn(K) -> F,
    ) -> HashMap<K, Download<T>>
    where
        F: Future<Output = Result<T, String>> + Send + 'static,
    {
        self.running.retain(|key, _| keys.contains(key));
        self.slow.retain(|key| keys.contains(key));
        let mut fresh = HashSet::new();
        for key in keys {
            self.running.entry(key.clone()).or_insert_with(|| {
                fresh.insert(key.clone());
                AbortOnDropHandle::new(tokio::spawn(start(key)))
            });
        }

        let began = Instant::now();
        let mut results = HashMap::new();
        for (key, mut task) in std::mem::take(&mut self.running) {
            let patience = if self.slow.contains(&key) { SHORT_PATIENCE } else { PATIENCE };
            let ended =
                if wait_for_all { Ok((&mut task).await) } else { timeout_at(began + patience, &mut task).await };
            let result = match ended {
                Ok(result) => {
                    if fresh.contains(&key) {
                        self.slow.remove(&key);
                    }
                    let result = result.unwrap_or_else(|panic| Err(panic.to_string()));
                    result.map_or_else(Download::Failed, |value| Download::Done(Arc::new(value)))
                }
                Err(_) => {
                    self.slow.insert(key.clone());
                    self.running.insert(key.clone(), task);
                    Download::Running
                }
            };
            results.insert(key, result);
        }
        results
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_download_is_left_running_and_collected_later() {
        let mut downloads = Downloads::default();
        let start = |seconds| async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Ok(seconds)
        };
        let first = downloads.collect([0, 10].into(), false, start).await;
        assert!(matches!((&first[&0], &first[&10]), (Download::Done(_), Download::Running)));

        let began = Instant::now();
        assert!(matches!(downloads.collect([0, 10].into(), false, start).await[&10], Download::Running));
        assert_eq!(began.elapsed(), SHORT_PATIENCE);

        tokio::time::sleep(Duration::from_secs(7)).await;
        assert!(matches!(downloads.collect([0, 10].into(), false, start).await[&10], Download::Done(_)));
    }
}
