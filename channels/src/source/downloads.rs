//! Downloads that outlive a pass, so that a slow server delays only what it serves.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

/// How long a pass waits for a file's first download before it goes on without it.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The same for later ones, which must not hold up a repair.
const SHORT_TIMEOUT: Duration = Duration::from_millis(400);
/// What came late counts as current for this long, so that the files it names have time to come
/// too.
const LATE_VALIDITY: Duration = super::FETCH_TIMEOUT;

/// How the latest attempt to read a file stands.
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

/// What a pass has of one file.
pub(crate) struct Fetched<T> {
    pub latest: Download<T>,
    /// The last good copy, which may be out of date unless `latest` is done.
    pub copy: Option<Arc<T>>,
}

/// One file, and its download if one is running.
struct Slot<T> {
    /// With the time until which a pass waits for it.
    task: Option<(AbortOnDropHandle<Result<T, String>>, Instant)>,
    fetched: Fetched<T>,
    /// A copy that came late is not downloaded again before this.
    current_until: Option<Instant>,
}

/// The files that the passes want, each downloaded in a task of its own.
pub(crate) struct Downloads<K, T> {
    slots: HashMap<K, Slot<T>>,
    /// Told when a download ends after its pass went on without it.
    late_arrivals: Arc<Notify>,
}

impl<K: Clone + Eq + Hash, T: Send + 'static> Downloads<K, T> {
    pub fn new(late_arrivals: Arc<Notify>) -> Self {
        Self {
            slots: HashMap::new(),
            late_arrivals,
        }
    }

    /// Downloads `keys` again, and forgets all others.
    pub async fn refresh<F>(&mut self, keys: HashSet<K>, wait_for_all: bool, start: impl Fn(K) -> F)
    where
        F: Future<Output = Result<T, String>> + Send + 'static,
    {
        self.slots.retain(|key, _| keys.contains(key));
        let began = Instant::now();
        for key in keys {
            let is_first = !self.slots.contains_key(&key);
            let deadline = began + if is_first { TIMEOUT } else { SHORT_TIMEOUT };
            let slot = self.slots.entry(key.clone()).or_insert_with(Slot::new);
            if slot.task.is_none() && slot.current_until.is_none_or(|until| until <= began) {
                let download = start(key);
                let late_arrivals = self.late_arrivals.clone();
                let task = tokio::spawn(async move {
                    let result = download.await;
                    if Instant::now() >= deadline {
                        late_arrivals.notify_one();
                    }
                    result
                });
                slot.task = Some((AbortOnDropHandle::new(task), deadline));
            }
        }
        for slot in self.slots.values_mut() {
            slot.collect(began, wait_for_all).await;
        }
    }

    pub fn get(&self, key: &K) -> Fetched<T> {
        let Some(Slot { fetched, .. }) = self.slots.get(key) else {
            return Slot::new().fetched;
        };
        Fetched {
            latest: fetched.latest.clone(),
            copy: fetched.copy.clone(),
        }
    }
}

impl<T> Slot<T> {
    fn new() -> Self {
        Self {
            task: None,
            fetched: Fetched {
                latest: Download::Running,
                copy: None,
            },
            current_until: None,
        }
    }

    async fn collect(&mut self, began: Instant, wait: bool) {
        let Some((task, deadline)) = &mut self.task else {
            return;
        };
        let is_late = *deadline <= began;
        let ended = if wait {
            Ok(task.await)
        } else {
            timeout_at(*deadline, task).await
        };
        let Ok(ended) = ended else {
            // A failure stands until something else is known.
            if matches!(self.fetched.latest, Download::Done(_)) {
                self.fetched.latest = Download::Running;
            }
            return;
        };
        self.task = None;
        match ended.unwrap_or_else(|panic| Err(panic.to_string())) {
            Ok(value) => {
                let value = Arc::new(value);
                self.current_until = is_late.then(|| began + LATE_VALIDITY);
                self.fetched = Fetched {
                    latest: Download::Done(value.clone()),
                    copy: Some(value),
                };
            }
            Err(problem) => self.fetched.latest = Download::Failed(problem),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn taking(seconds: u64) -> Result<u64, String> {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        Ok(seconds)
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_download_is_left_running_and_stays_current_for_a_while() {
        let late_arrivals = Arc::new(Notify::new());
        let mut downloads = Downloads::new(late_arrivals.clone());
        downloads.refresh([0, 10].into(), false, taking).await;
        assert!(matches!(downloads.get(&0).latest, Download::Done(_)));
        assert!(matches!(
            downloads.get(&10),
            Fetched {
                latest: Download::Running,
                copy: None
            }
        ));

        late_arrivals.notified().await;
        for _ in 0..2 {
            downloads.refresh([10].into(), false, taking).await;
            assert!(matches!(downloads.get(&10).latest, Download::Done(_)));
        }

        tokio::time::sleep(LATE_VALIDITY).await;
        let began = Instant::now();
        downloads.refresh([10].into(), false, taking).await;
        assert!(matches!(
            downloads.get(&10),
            Fetched {
                latest: Download::Running,
                copy: Some(_)
            }
        ));
        assert_eq!(began.elapsed(), SHORT_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_keeps_the_last_good_copy() {
        let mut downloads = Downloads::new(Arc::default());
        downloads.refresh([0].into(), false, taking).await;
        downloads
            .refresh([0].into(), false, |_| async { Err("refused".into()) })
            .await;
        assert!(matches!(
            downloads.get(&0),
            Fetched {
                latest: Download::Failed(_),
                copy: Some(_)
            }
        ));
    }
}
