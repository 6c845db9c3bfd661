//! The writing side of the host. Every change is synced before it is reported done.

use std::{
    fs::{File, Permissions},
    io::{Read, Write},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    fcntl::{OFlag, openat, renameat},
    sys::stat::{Mode, mkdirat},
    unistd::{UnlinkatFlags, symlinkat, unlinkat},
};

use super::Host;
use crate::model::{ClusterKey, HostPath, Mount};

/// The mode of a file that anyone may read.
pub const PUBLIC: u32 = 0o644;
/// The mode of a file that only its owner may read.
pub const PRIVATE: u32 = 0o600;

/// The writing side of the host. A dry run has none.
#[derive(Clone, Debug)]
pub struct HostWriter {
    pub(super) host: Host,
    /// The only device that may be written, if any.
    device: Option<u64>,
}

impl HostWriter {
    pub fn new(host: Host) -> Self {
        Self { host, device: None }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    /// A writer for another root, such as the container's own.
    pub fn at(&self, host: &Host) -> Self {
        Self::new(host.clone())
    }

    /// Runs blocking writes off the async threads.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let writer = self.clone();
        super::blocking(move || work(&writer)).await
    }

    /// A writer that refuses to write anywhere but on this volume.
    pub fn on(&self, mount: &Mount) -> Self {
        Self {
            host: self.host.clone(),
            device: Some(mount.device),
        }
    }

    /// Creates `path` with `mode`, and its parents as needed.
    pub fn create_directory(&self, path: &HostPath, mode: u32) -> Result<File> {
        if let Some(directory) = self.host.try_open(path, OFlag::O_DIRECTORY)? {
            let on_volume =
                self.device.is_none() || self.device == Some(directory.metadata()?.dev());
            ensure!(
                on_volume,
                "{path} is not on the volume; is it still mounted?"
            );
            return Ok(directory);
        }
        let (parent, name) = path.split().context("the rootfs is gone")?;
        let parent = self.create_directory(&parent, 0o755)?;
        match mkdirat(&parent, name, Mode::from_bits_truncate(mode)) {
            Ok(()) | Err(Errno::EEXIST) => parent.sync_all()?,
            Err(error) => return Err(error).with_context(|| format!("cannot create {path}")),
        }
        self.host
            .open(path, OFlag::O_DIRECTORY)
            .with_context(|| format!("cannot open {path}"))
    }

    /// Replaces a file atomically.
    pub fn write(&self, path: &HostPath, content: &[u8], mode: u32) -> Result<()> {
        self.replace(path, |directory, temporary| {
            let mut file = create_private(directory, temporary)?;
            file.write_all(content)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            Ok(file.sync_all()?)
        })
    }

    /// Points a symlink at `target`, atomically.
    pub fn link(&self, path: &HostPath, target: &HostPath) -> Result<()> {
        self.replace(path, |directory, temporary| {
            Ok(symlinkat(target.as_str(), directory, temporary)?)
        })
    }

    /// Like [`replace_in`], and creates the directory as needed.
    fn replace(
        &self,
        path: &HostPath,
        create: impl FnOnce(&File, &str) -> Result<()>,
    ) -> Result<()> {
        let (parent, name) = path.split().context("cannot replace the root directory")?;
        let directory = self.create_directory(&parent, 0o755)?;
        replace_in(&directory, name, create).with_context(|| format!("cannot write {path}"))
    }

    /// Changes a file from `old` to `new` and keeps its inode, which bind mounts hold on to.
    pub fn rewrite_in_place(&self, path: &HostPath, old: &[u8], new: &[u8]) -> Result<()> {
        let rewrite = || {
            let file = self.host.open(path, OFlag::O_RDWR | OFlag::O_NONBLOCK)?;
            let mut current = Vec::new();
            (&file)
                .take(old.len() as u64 + 1)
                .read_to_end(&mut current)?;
            ensure!(current == old, "someone else changed it just now");
            // Append first, so that a full disk fails before any existing byte has moved.
            if let Some(growth) = new.get(old.len()..)
                && let Err(error) = file.write_all_at(growth, old.len() as u64)
            {
                file.set_len(old.len() as u64)?;
                return Err(error.into());
            }
            let same = old.iter().zip(new).take_while(|(a, b)| a == b).count();
            file.write_all_at(&new[same..], same as u64)?;
            file.set_len(new.len() as u64)?;
            Ok(file.sync_all()?)
        };
        rewrite().with_context(|| format!("cannot write {path}"))
    }

    /// Removes a file or symlink, if it is there.
    pub fn remove(&self, path: &HostPath) -> Result<()> {
        let (parent, name) = path.split().context("cannot remove the root directory")?;
        let directory = self.create_directory(&parent, 0o755)?;
        match unlinkat(&directory, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(directory.sync_all()?),
            Err(error) => Err(error).with_context(|| format!("cannot remove {path}")),
        }
    }

    /// Gives a file or directory a new name in its own directory, never over another.
    pub fn rename(&self, path: &HostPath, new_name: &str) -> Result<HostPath> {
        let (parent, name) = path.split().context("cannot rename the root directory")?;
        ensure!(
            !new_name.contains('/'),
            "cannot rename {path} to {new_name}, which is in another directory"
        );
        let directory = self.create_directory(&parent, 0o755)?;
        ensure!(
            self.host.entry(&parent.join(new_name))?.is_none(),
            "{} exists already",
            parent.join(new_name)
        );
        renameat(&directory, name, &directory, new_name)
            .with_context(|| format!("cannot rename {path}"))?;
        directory.sync_all()?;
        Ok(parent.join(new_name))
    }

    /// Waits for a directory's lock. It lasts as long as the returned file.
    pub fn lock_directory(&self, path: &HostPath) -> Result<File> {
        let directory = self.create_directory(path, 0o700)?;
        directory
            .lock()
            .with_context(|| format!("cannot lock {path}"))?;
        Ok(directory)
    }

    /// Takes the lock that admits one agent per host, or one for each cluster that has an agent to
    /// itself. It lasts as long as the returned file.
    pub fn lock_agent(&self, only: Option<&ClusterKey>) -> Result<File> {
        let name = only.map_or("agent.lock".to_owned(), |key| format!("agent-{key}.lock"));
        let path = HostPath::new("/run/kubeboot").join(name);
        let Some(mut file) = self.try_lock(&path)? else {
            let holder = self.host.read_text(&path).ok().flatten();
            let holder = holder.unwrap_or_default();
            bail!(
                "another kubeboot agent (pid {}) is already running on this host: it holds {path}",
                holder.trim()
            );
        };
        file.set_len(0)?;
        writeln!(file, "{}", std::process::id())?;
        Ok(file)
    }
}

/// A new file that only its owner may read. It is never one that a link names.
pub(super) fn create_private(directory: &File, name: &str) -> Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    Ok(openat(directory, name, flags, Mode::from_bits_truncate(PRIVATE))?.into())
}

/// Has `create` make a temporary entry beside `name`, and renames it into place.
pub(super) fn replace_in(
    directory: &File,
    name: &str,
    create: impl FnOnce(&File, &str) -> Result<()>,
) -> Result<()> {
    // kubelet runs every file in its directory that does not start with a dot.
    let temporary = format!(".{name}.kubeboot-new");
    let discard = || unlinkat(directory, temporary.as_str(), UnlinkatFlags::NoRemoveDir).ok();
    discard();
    let replaced = create(directory, &temporary).and_then(|()| {
        renameat(directory, temporary.as_str(), directory, name)?;
        Ok(directory.sync_all()?)
    });
    if replaced.is_err() {
        discard();
    }
    replaced
}
