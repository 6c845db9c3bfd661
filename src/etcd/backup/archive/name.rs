//! A backup's name, which is also that of its directory.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

use super::catalog::SKEW;

/// Such as `2026-01-02T03:04:05Z-000001`. Names sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupName {
    pub time: Timestamp,
    sequence: u32,
}

impl BackupName {
    /// The microseconds stand in for etcd-manager's counter, which two masters could not share.
    pub fn at(now: Timestamp) -> Self {
        Self {
            time: Timestamp::from_second(now.as_second()).unwrap_or(now),
            sequence: now.subsec_microsecond().unsigned_abs(),
        }
    }

    /// Whether it is dated later than the masters' clocks may differ.
    pub fn is_future(&self, now: Timestamp) -> bool {
        self.time.duration_since(now) > SKEW
    }
}

impl fmt::Display for BackupName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}-{:06}",
            self.time.strftime("%Y-%m-%dT%H:%M:%SZ"),
            self.sequence
        )
    }
}

impl FromStr for BackupName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once('-').and_then(|(time, sequence)| {
            Some(Self {
                time: time.parse().ok()?,
                sequence: sequence.parse().ok()?,
            })
        });
        // Only the one spelling, since the name becomes a path.
        parts
            .filter(|name| name.to_string() == text)
            .ok_or_else(|| {
                format!(
                    "\"{text:.80}\" is not a backup's name, such as 2026-01-02T03:04:05Z-000001"
                )
            })
    }
}

impl serde::Serialize for BackupName {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

/// A backup as the operator names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Latest,
    Named(BackupName),
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().trim_end_matches('/') {
            "latest" => Ok(Self::Latest),
            name => name
                .parse()
                .map(Self::Named)
                .map_err(|problem| problem + ", or `latest`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{etcd::backup::archive::invariants, model::seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_backup_has_one_spelling(
            text in r"202[0-9]-0[12]-[0-3]0[TT ]0[0-9]:00:[056]0(Z|Z|z|\.5Z|\+00:00)-\+?[0-9]{5,7}|x{2000}"
        ) {
            invariants::backup_name(&text);
        }

        #[test]
        fn a_name_reads_back_and_sorts_by_time(
            first in 0..4_000_000_000_000_000i64,
            second in 0..4_000_000_000_000_000i64,
        ) {
            let a = BackupName::at(Timestamp::from_microsecond(first).unwrap());
            let b = BackupName::at(Timestamp::from_microsecond(second).unwrap());
            prop_assert_eq!(a.to_string().parse(), Ok(a));
            prop_assert_eq!(a.to_string().cmp(&b.to_string()), first.cmp(&second));
        }
    }

    #[test]
    fn nothing_else_is_a_name() {
        for text in [
            "",
            "control",
            "../2026-01-02T03:04:05Z-000001",
            "2026-01-02T03:04:05+01:00-000001",
            "2026-01-02T03:04:05Z-1",
        ] {
            assert!(text.parse::<BackupName>().is_err(), "{text}");
        }
    }
}
