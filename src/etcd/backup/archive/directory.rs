//! Blocking calls to a `file://` store, any of which may hang.

use std::{fs::File, sync::Arc};

use anyhow::{Context, Result};

use super::deadline::{CALL_TIMEOUT, within};
use crate::{
    host::{Host, SerialBlocking},
    model::HostPath,
};

/// How many backups' directories one call lists, so that a long listing shows its progress.
const BATCH: usize = 100;

/// Runs one call at a time, and gives up on it at a deadline. A hung mount then ties up one thread, however often it is tried.
#[derive(Clone, Default)]
pub(super) struct StoreCalls(SerialBlocking);

impl StoreCalls {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        within(CALL_TIMEOUT, self.0.blocking(work)).await
    }

    /// Calls `found` with the path and size of each file that is one directory below `shelf`.
    pub async fn list(
        &self,
        host: &Host,
        backup_store: &HostPath,
        mut found: impl FnMut(&str, u64),
    ) -> Result<()> {
        let names = {
            let (host, backup_store) = (host.clone(), backup_store.clone());
            self.run(move || host.list(&backup_store))
                .await?
                .unwrap_or_default()
        };
        for batch in names.chunks(BATCH) {
            let (host, backup_store, batch) = (host.clone(), backup_store.clone(), batch.to_vec());
            for (path, size) in self
                .run(move || files_in(&host, &backup_store, &batch))
                .await?
            {
                found(&path, size);
            }
        }
        Ok(())
    }
}

fn files_in(host: &Host, backup_store: &HostPath, names: &[String]) -> Result<Vec<(String, u64)>> {
    let mut files = Vec::new();
    for name in names {
        let directory = backup_store.join(name);
        if !host
            .metadata(&directory)?
            .is_some_and(|found| found.is_dir())
        {
            continue;
        }
        for file in host.list(&directory)?.unwrap_or_default() {
            let size = host
                .metadata(&directory.join(&file))?
                .map_or(0, |found| found.len());
            files.push((format!("{name}/{file}"), size));
        }
    }
    Ok(files)
}

/// An open file in the store.
pub(super) struct StoreFile {
    /// `None` only while it is dropped.
    file: Option<Arc<File>>,
    lane: StoreCalls,
}

impl StoreFile {
    pub async fn open(
        lane: &StoreCalls,
        open: impl FnOnce() -> Result<File> + Send + 'static,
    ) -> Result<Self> {
        let file = lane.run(open).await?;
        Ok(Self {
            file: Some(Arc::new(file)),
            lane: lane.clone(),
        })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.file.clone().context("the file is closed")?;
        self.lane.run(move || Ok(work(&file)?)).await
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
        let lane = StoreCalls::default();
        let (thaw, frozen) = mpsc::channel::<()>();
        let hung = lane.run(move || Ok(frozen.recv().is_ok()));
        let started = Arc::new(AtomicUsize::new(0));
        let later = futures::future::join_all((0..20).map(|_| {
            let started = started.clone();
            lane.run(move || Ok(started.fetch_add(1, Ordering::Relaxed)))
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
        lane.run(|| Ok(())).await.unwrap();
        assert_eq!(started.load(Ordering::Relaxed), 0);
    }
}
