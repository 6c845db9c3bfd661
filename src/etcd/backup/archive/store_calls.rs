//! Blocking calls to a `file://` store, any of which may hang.

use std::{fs::File, sync::Arc};

use anyhow::{Context, Result};

use super::deadline::{CALL_TIMEOUT, within};
use crate::host::SerialBlocking;

/// Runs one call at a time, and gives up on it at a deadline. A hung mount then ties up one
/// thread, however often it is tried.
#[derive(Clone, Default)]
pub(super) struct StoreCalls(SerialBlocking);

impl StoreCalls {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        within(CALL_TIMEOUT, self.0.blocking(work)).await
    }
}

/// An open file in the store.
pub(super) struct StoreFile {
    /// `None` only while it is dropped.
    file: Option<Arc<File>>,
    calls: StoreCalls,
}

impl StoreFile {
    pub async fn open(
        calls: &StoreCalls,
        open: impl FnOnce() -> Result<File> + Send + 'static,
    ) -> Result<Self> {
        let file = calls.run(open).await?;
        Ok(Self {
            file: Some(Arc::new(file)),
            calls: calls.clone(),
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.file.clone().context("the file is closed")?;
        self.calls.run(move || Ok(work(&file)?)).await
    }
}

impl Drop for StoreFile {
    /// Closing a file waits for an NFS server too, so it is kept off the async threads.
    fn drop(&mut self) {
        let file = self.file.take();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(file));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    };

    use super::*;
    use crate::etcd::backup::archive::Stalled;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_is_given_up_and_no_other_starts_behind_it() {
        let calls = StoreCalls::default();
        let (thaw, frozen) = mpsc::channel::<()>();
        let hung = calls.run(move || Ok(frozen.recv().is_ok()));
        let started = Arc::new(AtomicUsize::new(0));
        let later = futures::future::join_all((0..20).map(|_| {
            let started = started.clone();
            calls.run(move || Ok(started.fetch_add(1, Ordering::Relaxed)))
        }));

        let (hung, later, ()) =
            tokio::join!(biased; hung, later, tokio::time::advance(CALL_TIMEOUT * 2));
        assert!(hung.unwrap_err().is::<Stalled>());
        assert!(
            later
                .into_iter()
                .all(|result| result.unwrap_err().is::<Stalled>())
        );
        drop(thaw);
        calls.run(|| Ok(())).await.unwrap();
        assert_eq!(started.load(Ordering::Relaxed), 0);
    }
}
