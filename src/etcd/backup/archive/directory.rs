//! The `file://` store: a directory of the host, which may be a network mount.

use std::{
    fs::File,
    io::{Read, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use kubeboot_store::{Creation, Download, Lock, OnObject, Store, StoreWriter, Upload};
use tokio::time::Instant;

use super::{
    Stalled, Unmounted,
    deadline::PART_TIMEOUT,
    mount_check::find_unmounted,
    store_calls::{StoreCalls, StoreFile},
};
use crate::{
    host::{Host, HostWriter, PRIVATE},
    model::HostPath,
};

/// How many backups' directories one call lists, so that a long listing shows its progress.
const BATCH: usize = 100;
const READ_SIZE: u64 = 1 << 20;
/// A file is synced this often, so that no one call has more to wait for.
const PART_SIZE: usize = 8 << 20;

/// The reading side of a directory.
pub(super) struct Directory {
    host: Host,
    root: HostPath,
    /// Apart from the writes, since a frozen filesystem can still be read.
    reads: StoreCalls,
    /// Shared by all of its writers.
    writes: StoreCalls,
}

impl Directory {
    pub fn new(host: Host, root: HostPath) -> Self {
        Self {
            host,
            root,
            reads: StoreCalls::default(),
            writes: StoreCalls::default(),
        }
    }

    pub fn writer(&self, host: &HostWriter) -> DirectoryWriter {
        DirectoryWriter {
            host: host.at(&self.host),
            root: self.root.clone(),
            calls: self.writes.clone(),
        }
    }

    pub async fn find_unmounted(&self, name: &str) -> Result<Option<Unmounted>> {
        let root = self.root.clone();
        let name = name.to_owned();
        self.run(move |host| find_unmounted(host, &root, &name))
            .await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.host.clone();
        self.reads.run(move || work(&host)).await
    }
}

#[async_trait]
impl Store for Directory {
    fn url(&self, name: &str) -> String {
        format!("file://{}", self.root.join(name))
    }

    /// Reports only the files that are one directory further down, as those of backups are.
    async fn list_after(
        &self,
        directory: &str,
        after: &str,
        found: &mut OnObject<'_>,
    ) -> Result<()> {
        let parent = self.root.join(directory);
        let path = parent.clone();
        let names = self.run(move |host| host.list(&path)).await?;
        for batch in names.unwrap_or_default().chunks(BATCH) {
            let parent = parent.clone();
            let batch = batch.to_vec();
            let after = after.to_owned();
            let files = self.run(move |host| files_in(host, &parent, &batch, &after));
            for (path, size) in files.await? {
                found(&path, size);
            }
        }
        Ok(())
    }

    async fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.root.join(name);
        self.run(move |host| host.read_text(&path)).await
    }

    async fn open(&self, name: &str) -> Result<Box<dyn Download>> {
        let host = self.host.clone();
        let path = self.root.join(name);
        let open = move || {
            host.open_file(&path)?
                .with_context(|| format!("{path} does not exist"))
        };
        Ok(Box::new(StoreFile::open(&self.reads, open).await?))
    }

    async fn lock(&self, _: &str) -> Result<Option<Lock>> {
        Ok(None)
    }
}

/// The path and size of each file in the directories `names`, if the path sorts after `after`.
fn files_in(
    host: &Host,
    parent: &HostPath,
    names: &[String],
    after: &str,
) -> Result<Vec<(String, u64)>> {
    let mut files = Vec::new();
    for name in names {
        let directory = parent.join(name);
        let metadata = host.metadata(&directory)?;
        if !metadata.is_some_and(|found| found.is_dir()) {
            continue;
        }
        for file in host.list(&directory)?.unwrap_or_default() {
            let path = format!("{name}/{file}");
            if path.as_str() <= after {
                continue;
            }
            let metadata = host.metadata(&directory.join(&file))?;
            let size = metadata.map_or(0, |found| found.len());
            files.push((path, size));
        }
    }
    Ok(files)
}

#[async_trait]
impl Download for StoreFile {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let read = |file: &File| {
            let mut bytes = Vec::new();
            file.take(READ_SIZE).read_to_end(&mut bytes)?;
            Ok((!bytes.is_empty()).then(|| bytes.into()))
        };
        self.run(read).await
    }
}

/// The writing side of a directory.
pub(super) struct DirectoryWriter {
    host: HostWriter,
    root: HostPath,
    calls: StoreCalls,
}

impl DirectoryWriter {
    /// Runs `work` on the path of `name`.
    async fn run(
        &self,
        name: &str,
        work: impl FnOnce(&HostWriter, &HostPath) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let host = self.host.clone();
        let path = self.root.join(name);
        self.calls.run(move || work(&host, &path)).await
    }
}

#[async_trait]
impl StoreWriter for DirectoryWriter {
    /// Only the state store needs this, and that is never a directory.
    async fn create(&self, name: &str, _: String) -> Result<Creation> {
        bail!("cannot create {} atomically", self.root.join(name))
    }

    async fn put(&self, name: &str, content: Vec<u8>) -> Result<()> {
        self.run(name, move |host, path| host.write(path, &content, PRIVATE))
            .await
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        let host = self.host.clone();
        let path = self.root.join(name);
        Ok(Box::new(FileUpload {
            file: StoreFile::open(&self.calls, move || host.open_private(&path)).await?,
            unsynced: 0,
            waited: Duration::ZERO,
        }))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.run(name, |host, path| host.remove(path)).await
    }

    async fn delete_directory(&self, directory: &str, files: &[&str]) -> Result<()> {
        let first = files.first().map(ToString::to_string);
        self.run(directory, move |host, directory| {
            if let Some(first) = first {
                host.remove(&directory.join(first))?;
            }
            host.remove_tree(directory)
        })
        .await
    }
}

/// A large file, while it is written under its final name.
struct FileUpload {
    file: StoreFile,
    /// The bytes since the last sync.
    unsynced: usize,
    /// How long the store took over them.
    waited: Duration,
}

#[async_trait]
impl Upload for FileUpload {
    async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        let began = Instant::now();
        self.unsynced += bytes.len();
        self.file
            .run(move |mut file| file.write_all(&bytes))
            .await?;
        self.waited += began.elapsed();
        // A store that trickles would hold the snapshot open for hours.
        ensure!(self.waited <= PART_TIMEOUT, Stalled(PART_TIMEOUT));
        if self.unsynced >= PART_SIZE {
            self.file.run(|file| file.sync_data()).await?;
            self.unsynced = 0;
            self.waited = Duration::ZERO;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.file.run(|file| file.sync_all()).await
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
