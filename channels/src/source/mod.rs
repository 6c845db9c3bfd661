//! Where channels and manifests come from: local files, HTTP and object stores.

mod downloads;
mod location;
mod store;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
pub(crate) use downloads::{Download, Downloads, Fetched};
use kubeboot_store::{Connector, Scheme};
pub(crate) use location::Location;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

/// The largest real manifests, with many CRDs, are about 5 MiB.
pub(crate) const MAX_FILE_BYTES: usize = 32 << 20;
/// A manifest that is read again counts twice, until its old copy is dropped.
const MAX_HELD_BYTES: usize = 128 << 20;
const PARALLEL_DOWNLOADS: usize = 32;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// Opens a local file, and may block.
type OpenFile = dyn Fn(&Path) -> io::Result<Box<dyn Read>> + Send + Sync;

/// Reads any location. Network clients are built on first use: a local channel needs no trust store
/// and no credentials.
pub(crate) struct Sources {
    open: Arc<OpenFile>,
    download_permits: Semaphore,
    /// Has a permit for each byte that manifests may still take.
    room: Arc<Semaphore>,
    http: OnceCell<reqwest::Client>,
    stores: Connector,
}

impl Sources {
    pub fn new(open: Arc<OpenFile>, stores: Connector) -> Self {
        Self {
            open,
            download_permits: Semaphore::new(PARALLEL_DOWNLOADS),
            room: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
            http: OnceCell::new(),
            stores,
        }
    }

    /// The whole file, or a message that names it.
    pub async fn fetch(&self, location: &Location) -> Result<Vec<u8>, String> {
        let _permit = self.download_permits.acquire().await;
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.by_scheme(location)).await;
        fetched
            .unwrap_or_else(|_| Err(anyhow!("no whole answer in {} s", FETCH_TIMEOUT.as_secs())))
            .map_err(|error| format!("cannot read {}: {error:#}", location.short()))
    }

    /// Counts a manifest against the limit for all of them, until the result is dropped.
    pub fn make_room(
        &self,
        location: &Location,
        bytes: usize,
    ) -> Result<OwnedSemaphorePermit, String> {
        self.room
            .clone()
            .try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX))
            .map_err(|_| {
                format!(
                    "with {}, the manifests together pass the limit of {} MiB",
                    location.short(),
                    MAX_HELD_BYTES >> 20
                )
            })
    }

    async fn by_scheme(&self, location: &Location) -> Result<Vec<u8>> {
        let name = location.url().scheme();
        match Scheme::named(name) {
            Some(scheme) => store::get(&self.stores, scheme, location).await,
            None if name == "file" => self.file(location).await,
            None => self.http(location).await,
        }
    }

    async fn file(&self, location: &Location) -> Result<Vec<u8>> {
        let open = self.open.clone();
        let path = location.path();
        let read = move || {
            let mut bytes = Vec::new();
            open(Path::new(&path))?
                .take(MAX_FILE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)?;
            check_size(bytes.len())?;
            Ok(bytes)
        };
        tokio::task::spawn_blocking(read).await?
    }

    async fn http(&self, location: &Location) -> Result<Vec<u8>> {
        let build = || async { reqwest::Client::builder().user_agent("channels").build() };
        let client = self
            .http
            .get_or_try_init(build)
            .await
            .context("setting up HTTP")?;
        // reqwest's errors quote the URL, whose query may be a signature.
        let mut response = client
            .get(location.url().clone())
            .send()
            .await
            .map_err(reqwest::Error::without_url)?;
        if response.status() != reqwest::StatusCode::OK {
            bail!("the server answered {}", response.status());
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)?
        {
            check_size(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// For the program's own files. Each is read again and again, which a pipe cannot be, and opening
/// one may hang.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    let found = path.metadata()?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    check_size(found.len().try_into().unwrap_or(usize::MAX)).map_err(io::Error::other)?;
    File::open(path)
}

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_FILE_BYTES,
        "larger than the limit of {} MiB",
        MAX_FILE_BYTES >> 20
    );
    Ok(())
}
