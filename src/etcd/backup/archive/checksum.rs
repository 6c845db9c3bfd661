//! A digest that is short enough to stand in a name.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest::{SHA256, digest};

use crate::model::deserialize_from_str;

/// The first half of a SHA-256. The default, all zeros, stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Checksum([u8; 16]);

impl Checksum {
    pub fn of(bytes: &[u8]) -> Self {
        let whole = digest(&SHA256, bytes);
        Self(whole.as_ref().first_chunk().copied().unwrap_or_default())
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Checksum {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl serde::Serialize for Checksum {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

deserialize_from_str!(Checksum);
