//! Paths on the host, as distinct from those that this process can open.

use std::{fmt, str::FromStr};

use super::deserialize_from_str;

/// An absolute path as the host sees it.
///
/// It has no `AsRef<Path>`, so that only `host` can open it, under the rootfs prefix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct HostPath(String);

impl HostPath {
    /// For paths that the program spells out. Input goes through `FromStr`.
    pub fn new(path: &str) -> Self {
        let parts = path.split('/').filter(|part| !matches!(*part, "" | "."));
        Self(format!("/{}", super::join(parts, "/")))
    }

    /// Appends `relative`, even if that starts with a slash.
    pub fn join(&self, relative: impl fmt::Display) -> Self {
        Self::new(&format!("{self}/{relative}"))
    }

    /// The directory and the last component; `None` for the root.
    pub fn split(&self) -> Option<(Self, &str)> {
        let (parent, name) = self.0.rsplit_once('/')?;
        if name.is_empty() {
            return None;
        }
        Some((Self::new(parent), name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for HostPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('/') && !text.contains(char::is_control) {
            Ok(Self::new(text))
        } else {
            Err(format!("{text:?} is not an absolute path"))
        }
    }
}

impl fmt::Display for HostPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

deserialize_from_str!(HostPath);
