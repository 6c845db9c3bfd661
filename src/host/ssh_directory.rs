//! A user's ~/.ssh/authorized_keys, which root must handle in a directory that the user controls.
//!
//! The user may swap any name there at any moment. So each name is opened once, following no link,
//! and is then checked and used through that descriptor alone.

use std::{
    fs::{File, Metadata, Permissions},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
    unistd::geteuid,
};

use super::{
    Account, Host, HostWriter, PRIVATE,
    files::read_limited,
    writer::{create_private, replace_in},
};
use crate::model::HostPath;

const DIRECTORY: &str = ".ssh";
const FILE: &str = "authorized_keys";
const DIRECTORY_MODE: u32 = 0o700;
/// sshd ignores the keys if the file, its directory or the home has one of these bits.
const WRITABLE_BY_OTHERS: u32 = 0o022;
const MAX_BYTES: u64 = 4 << 20;

/// What is wrong in the user's home, and what the operator can do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct Obstacle {
    pub problem: String,
    pub remedy: String,
}

/// What a user's authorized_keys is like at present.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeysFile {
    /// Empty if there is no such file.
    pub content: Vec<u8>,
    /// sshd would ignore the file, for its own mode or that of its directory.
    pub has_wrong_mode: bool,
    /// sshd would ignore it, since others may write to the home.
    pub home_is_shared: bool,
}

impl Account {
    /// Where sshd looks by default.
    pub fn keys_path(&self) -> HostPath {
        self.home.join(DIRECTORY).join(FILE)
    }

    fn obstacle(&self, path: &HostPath, problem: &str, remedy: &str) -> anyhow::Error {
        anyhow::Error::new(Obstacle {
            problem: format!("{path} {problem}"),
            remedy: remedy.to_owned(),
        })
    }

    fn not_owned(&self, path: &HostPath, found: &Metadata) -> anyhow::Error {
        let (name, owner) = (&self.name, found.uid());
        self.obstacle(
            path,
            &format!("belongs to user {owner}, and not to {name}"),
            &format!("if all that it holds is {name}'s to see: chown -h {name}: {path}"),
        )
    }

    /// To mend this mode would let in whoever has made use of it.
    fn check_not_public(&self, path: &HostPath, found: &Metadata) -> Result<()> {
        if found.mode() & WRITABLE_BY_OTHERS == 0 {
            return Ok(());
        }
        let remedy = format!("check that nobody has added a key, then: chmod go-w {path}");
        Err(self.obstacle(path, "is writable by others", &remedy))
    }

    /// `None` if the home has no such directory.
    fn open_directory(&self, home: &File) -> Result<Option<File>> {
        let path = self.home.join(DIRECTORY);
        let Some(entry) = open_entry(home, DIRECTORY)? else {
            return Ok(None);
        };
        let found = entry.metadata()?;
        if !found.is_dir() {
            let problem = "is a symbolic link, or no directory";
            return Err(self.obstacle(&path, problem, "put a real directory in its place"));
        }
        let directory = reopen(&entry)?;
        // An empty one of our own has just been made, perhaps before a crash.
        let is_new = found.uid() == geteuid().as_raw() && is_empty(&directory)?;
        if found.uid() != self.uid && !is_new {
            return Err(self.not_owned(&path, &found));
        }
        self.check_not_public(&path, &found)?;
        Ok(Some(directory))
    }

    /// The file's content and its metadata. `None` if there is no such file.
    fn read_file(&self, directory: &File) -> Result<Option<(Vec<u8>, Metadata)>> {
        let path = self.keys_path();
        let Some(entry) = open_entry(directory, FILE)? else {
            return Ok(None);
        };
        let found = entry.metadata()?;
        let remedy = "put a file of its own in its place, or remove it";
        if !found.is_file() {
            let problem = "is a symbolic link, or not a regular file";
            return Err(self.obstacle(&path, problem, remedy));
        }
        if found.nlink() > 1 {
            return Err(self.obstacle(&path, "is a hard link to another file", remedy));
        }
        // A hard link outlives the file's other name, so only the owner shows whose secret it is.
        let is_roots_and_readable = found.uid() == 0 && found.mode() & 0o004 != 0;
        if found.uid() != self.uid && !is_roots_and_readable {
            return Err(self.not_owned(&path, &found));
        }
        self.check_not_public(&path, &found)?;
        Ok(Some((read_limited(&reopen(&entry)?, MAX_BYTES)?, found)))
    }

    /// Gives the user what we have made, or mends a mode.
    fn hand_over(&self, file: &File, mode: u32) -> Result<()> {
        if file.metadata()?.uid() != self.uid {
            fchown(file, Some(self.uid), Some(self.gid))?;
        }
        file.set_permissions(Permissions::from_mode(mode))?;
        Ok(file.sync_all()?)
    }
}

/// Whether sshd, which reads as the user, would pass over this file or directory.
fn is_ignored(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o100 } else { 0o400 };
    found.mode() & needed == 0
}

/// The entry itself, even if it is a link, a pipe or a device.
fn open_entry(directory: &File, name: &str) -> Result<Option<File>> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    match openat(directory, name, flags, Mode::empty()) {
        Ok(entry) => Ok(Some(entry.into())),
        Err(Errno::ENOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Opens the very inode that was checked, for reading. It does not wait for a lease.
fn reopen(entry: &File) -> Result<File> {
    let mut options = File::options();
    options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
    Ok(options.open(format!("/proc/self/fd/{}", entry.as_raw_fd()))?)
}

fn is_empty(directory: &File) -> Result<bool> {
    let mut listing = Dir::from_fd(reopen(directory)?.into())?;
    for entry in listing.iter() {
        if !matches!(entry?.file_name().to_bytes(), b"." | b"..") {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Host {
    /// `/home` may be a link. But the user may control a part of the path too, and point it at
    /// another's home, so it must lead to a directory of their own.
    fn open_home(&self, account: &Account) -> Result<Option<File>> {
        let Some(home) = self.try_open(&account.home, OFlag::O_DIRECTORY)? else {
            return Ok(None);
        };
        let owner = home.metadata()?.uid();
        if owner != account.uid {
            let name = &account.name;
            let problem = format!("belongs to user {owner}, and not to {name}");
            let remedy = format!("give {name} a home directory of their own");
            return Err(account.obstacle(&account.home, &problem, &remedy));
        }
        Ok(Some(home))
    }

    /// `None` if the home does not exist. An error may be an [`Obstacle`].
    pub fn read_keys_file(&self, account: &Account) -> Result<Option<KeysFile>> {
        let Some(home) = self.open_home(account)? else {
            return Ok(None);
        };
        let mut file = KeysFile {
            home_is_shared: home.metadata()?.mode() & WRITABLE_BY_OTHERS != 0,
            ..KeysFile::default()
        };
        if let Some(directory) = account.open_directory(&home)?
            && let Some((content, found)) = account.read_file(&directory)?
        {
            file.content = content;
            file.has_wrong_mode = is_ignored(&found) || is_ignored(&directory.metadata()?);
        }
        Ok(Some(file))
    }
}

impl HostWriter {
    /// Replaces the file atomically if it still holds `old`, with the owner and the modes that sshd
    /// wants.
    pub fn write_keys_file(&self, account: &Account, old: &[u8], new: &[u8]) -> Result<()> {
        ensure!(
            new.len() as u64 <= MAX_BYTES,
            "it would be larger than the limit of {} KiB",
            MAX_BYTES >> 10
        );
        let Some(home) = self.host.open_home(account)? else {
            bail!("{} does not exist", account.home);
        };
        match mkdirat(&home, DIRECTORY, Mode::from_bits_truncate(DIRECTORY_MODE)) {
            Ok(()) => home.sync_all()?,
            Err(Errno::EEXIST) => {}
            Err(error) => return Err(error).context("cannot create its directory"),
        }
        let directory = account.open_directory(&home)?;
        let directory = directory.context("someone removed its directory just now")?;
        let found = directory.metadata()?;
        if found.uid() != account.uid || is_ignored(&found) {
            account.hand_over(&directory, DIRECTORY_MODE)?;
        }
        replace_in(&directory, FILE, |directory, temporary| {
            let mut file = create_private(directory, temporary)?;
            file.write_all(new)?;
            account.hand_over(&file, PRIVATE)?;
            // As late as can be, since those who add a key take no lock.
            let current = account.read_file(directory)?;
            let current = current.map(|(content, _)| content).unwrap_or_default();
            ensure!(current == old, "someone else changed it just now");
            Ok(())
        })
    }
}

#[cfg(test)]
#[path = "ssh_directory_tests.rs"]
mod tests;
