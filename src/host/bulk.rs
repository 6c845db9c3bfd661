//! Large files, whole directories, and locks on them.

use std::{
    fs::{File, TryLockError},
    os::fd::AsRawFd,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    fcntl::{FcntlArg, OFlag, RenameFlags, fcntl, openat, renameat2},
    sys::{
        stat::Mode,
        statvfs::{FsFlags, fstatvfs},
    },
};
use tokio::time::sleep;
use tracing::info;

use super::{Host, HostWriter, PRIVATE};
use crate::model::HostPath;

const LOCK_POLL: Duration = Duration::from_millis(100);

/// The size of a filesystem, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What an unprivileged process can still use.
    pub free: u64,
    pub total: u64,
}

impl Host {
    /// The size of the filesystem that holds this directory.
    pub fn space(&self, directory: &HostPath) -> Result<Space> {
        let usage = fstatvfs(self.open(directory, OFlag::O_DIRECTORY)?)
            .with_context(|| format!("cannot examine {directory}"))?;
        let bytes = |blocks: u64| blocks.saturating_mul(usage.fragment_size());
        Ok(Space {
            free: bytes(usage.blocks_available()),
            total: bytes(usage.blocks()),
        })
    }

    /// Whether the filesystem that holds `path` is mounted read-only. `None` if there is no such path.
    pub fn is_read_only(&self, path: &HostPath) -> Result<Option<bool>> {
        let Some(file) = self.try_open(path, OFlag::O_PATH)? else {
            return Ok(None);
        };
        let usage = fstatvfs(file).with_context(|| format!("cannot examine {path}"))?;
        Ok(Some(usage.flags().contains(FsFlags::ST_RDONLY)))
    }

    /// The bytes in a file, or in all the files below a directory.
    pub fn tree_size(&self, path: &HostPath) -> Result<u64> {
        match self.metadata(path)? {
            Some(found) if found.is_dir() => {
                let names = self.list(path)?.unwrap_or_default();
                names
                    .iter()
                    .map(|name| self.tree_size(&path.join(name)))
                    .sum()
            }
            found => Ok(found.map_or(0, |found| found.len())),
        }
    }

    /// Whether some process has this file locked, as etcd has its database for as long as it runs.
    pub fn is_locked(&self, path: &HostPath) -> Result<bool> {
        match self.open_file(path)?.map(|file| file.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => {
                Err(error).with_context(|| format!("cannot examine {path}"))
            }
        }
    }
}

impl HostWriter {
    /// Opens a private file without truncating it. Creates it and its directory as needed.
    pub fn open_private(&self, path: &HostPath) -> Result<File> {
        let (parent, name) = path.split().context("the root directory is not a file")?;
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let directory = self.create_directory(&parent, 0o700)?;
        let file = openat(directory, name, flags, Mode::from_bits_truncate(PRIVATE))
            .with_context(|| format!("cannot open {path}"))?;
        Ok(file.into())
    }

    /// Like `open_private`, and every write goes to the end, even once the file has been rotated.
    pub fn open_log(&self, path: &HostPath) -> Result<File> {
        let file = self.open_private(path)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(file)
    }

    /// A lock that lasts as long as the returned file. `None` if another process has it.
    pub fn try_lock(&self, path: &HostPath) -> Result<Option<File>> {
        let file = self.open_private(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {path}"))
            }
        }
    }

    /// Takes the lock, and logs once that it waits for `holder` if another process has it.
    pub async fn wait_for_lock(&self, path: &HostPath, holder: &str) -> Result<File> {
        let mut has_said_so = false;
        loop {
            let path = path.clone();
            if let Some(lock) = self.blocking(move |writer| writer.try_lock(&path)).await? {
                return Ok(lock);
            }
            if !has_said_so {
                has_said_so = true;
                info!("waiting for {holder}");
            }
            sleep(LOCK_POLL).await;
        }
    }

    /// Moves a directory within its filesystem. The kernel refuses to replace one that is not
    /// empty.
    pub fn move_directory(&self, from: &HostPath, to: &HostPath) -> Result<()> {
        self.rename_with(from, to, RenameFlags::empty())
    }

    /// Swaps two entries of one filesystem, in one step.
    pub fn exchange(&self, one: &HostPath, other: &HostPath) -> Result<()> {
        self.rename_with(one, other, RenameFlags::RENAME_EXCHANGE)
    }

    fn rename_with(&self, from: &HostPath, to: &HostPath, flags: RenameFlags) -> Result<()> {
        let (old_parent, old_name) = from.split().context("cannot move the root directory")?;
        let (new_parent, new_name) = to.split().context("cannot move the root directory")?;
        let old_parent = self.create_directory(&old_parent, 0o755)?;
        let new_parent = self.create_directory(&new_parent, 0o755)?;
        renameat2(&old_parent, old_name, &new_parent, new_name, flags)
            .with_context(|| format!("cannot move {from} to {to}"))?;
        old_parent.sync_all()?;
        Ok(new_parent.sync_all()?)
    }

    /// Copies a directory of regular files and directories to a new, private one.
    pub fn copy_tree(&self, from: &HostPath, to: &HostPath) -> Result<()> {
        let directory = self.create_directory(to, 0o700)?;
        for name in self.host.list(from)?.unwrap_or_default() {
            let (source, target) = (from.join(&name), to.join(&name));
            if self
                .host
                .metadata(&source)?
                .is_some_and(|found| found.is_dir())
            {
                self.copy_tree(&source, &target)?;
                continue;
            }
            let mut input = self
                .host
                .open_file(&source)?
                .with_context(|| format!("{source} is gone"))?;
            let mut output = self.open_private(&target)?;
            let copied = std::io::copy(&mut input, &mut output).and_then(|_| output.sync_all());
            copied.with_context(|| format!("cannot copy {source} to {target}"))?;
        }
        Ok(directory.sync_all()?)
    }

    /// Removes a directory with all that it holds, if it is there. No symlink in it is followed.
    pub fn remove_tree(&self, path: &HostPath) -> Result<()> {
        let (parent, name) = path.split().context("cannot remove the root directory")?;
        // The name is resolved by the kernel, which at the rootfs would take `..` for the directory
        // above it.
        ensure!(
            name != "..",
            "cannot remove {path}: it does not end in a name"
        );
        if self.host.entry(path)?.is_none() {
            return Ok(());
        }
        let parent = self.create_directory(&parent, 0o755)?;
        std::fs::remove_dir_all(format!("/proc/self/fd/{}/{name}", parent.as_raw_fd()))
            .with_context(|| format!("cannot remove {path}"))?;
        Ok(parent.sync_all()?)
    }
}
