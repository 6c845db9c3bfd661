//! What holds for any /etc/passwd, and a file for the invariants of parsers that need one.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use std::{
    fs::File,
    io::Write,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::Account;

/// A file that is on no disk.
pub fn file_with(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

/// A name for an open file.
pub fn path_of(file: &File) -> PathBuf {
    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string())
}

/// An account comes from a line of that very name, and can own a file.
pub fn passwd(bytes: &[u8]) -> bool {
    let Ok(Some(account)) = Account::find(bytes, "admin") else {
        return false;
    };
    let mut lines = bytes.split(|byte| *byte == b'\n');
    assert!(lines.any(|line| line.starts_with(b"admin:")));
    assert!(account.name == "admin" && account.uid != u32::MAX && account.gid != u32::MAX);
    assert!(!account.keys_path().as_str().contains(char::is_control));
    true
}
