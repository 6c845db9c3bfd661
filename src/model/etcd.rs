//! Settings of one etcd cluster that both the config file and a member's record hold.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use super::deserialize_from_str;

/// Further keys of etcd's configuration file, with their values.
pub type ExtraConfig = BTreeMap<String, serde_json::Value>;

/// How much history etcd keeps, where no API server compacts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compaction {
    Age(Duration),
    Revisions(u32),
}

impl FromStr for Compaction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sane = Duration::from_secs(1)..=Duration::from_secs(366 * 86_400);
        let parsed = match text.trim().strip_suffix("revisions") {
            Some(count) => count.trim().parse().ok().map(Self::Revisions),
            None => humantime::parse_duration(text.trim()).ok().map(Self::Age),
        };
        match parsed {
            Some(Self::Age(age)) if sane.contains(&age) => Ok(Self::Age(age)),
            Some(Self::Revisions(count)) if count > 0 => Ok(Self::Revisions(count)),
            _ => Err(format!(
                "{text:?} is not an age from 1s to a year such as 8h, a count such as \"2500 \
                 revisions\", or none"
            )),
        }
    }
}

impl fmt::Display for Compaction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Age(age) => humantime::format_duration(*age).fmt(f),
            Self::Revisions(count) => write!(f, "{count} revisions"),
        }
    }
}

impl serde::Serialize for Compaction {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

deserialize_from_str!(Compaction);
