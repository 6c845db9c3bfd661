//! The users in the host's /etc/passwd. The C library would read this process's own.

use anyhow::{Context, Result};

use super::Host;
use crate::model::HostPath;

const PATH: &str = "/etc/passwd";
const MAX_BYTES: u64 = 4 << 20;

/// One line of /etc/passwd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: HostPath,
}

impl Account {
    /// The first line of `passwd` that has this name, as for the C library.
    pub fn find(passwd: &[u8], name: &str) -> Result<Option<Self>> {
        // Old files have full names in Latin-1.
        for (index, line) in String::from_utf8_lossy(passwd).lines().enumerate() {
            if line.split(':').next() == Some(name) {
                let account = Self::parse(line).with_context(|| {
                    let number = index + 1;
                    format!("line {number} of {PATH} is not NAME:x:UID:GID:COMMENT:/HOME:SHELL")
                })?;
                return Ok(Some(account));
            }
        }
        Ok(None)
    }

    fn parse(line: &str) -> Option<Self> {
        // To chown(2), the highest ID means "leave it as it is".
        let id = |text: &str| text.parse().ok().filter(|id| *id != u32::MAX);
        let fields: Vec<_> = line.splitn(7, ':').collect();
        let [name, _, uid, gid, _, home, ..] = fields[..] else {
            return None;
        };
        Some(Self {
            name: name.to_owned(),
            uid: id(uid)?,
            gid: id(gid)?,
            home: home.parse().ok()?,
        })
    }
}

impl Host {
    /// `None` if /etc/passwd has no such user.
    pub fn account(&self, name: &str) -> Result<Option<Account>> {
        let passwd = self.read_up_to(&HostPath::new(PATH), MAX_BYTES)?;
        Account::find(&passwd.unwrap_or_default(), name)
    }
}
