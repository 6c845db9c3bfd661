//! Places in a cluster's history.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{Timestamp, civil::DateTime};
use serde::{Deserialize, Serialize};

use crate::etcd::{
    backup::archive::{BackupName, STREAM_OCCASION, details::RecordLabel},
    state::Id,
};

/// A revision, and a time by which the cluster had reached it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    pub revision: i64,
    pub time: Timestamp,
}

impl Point {
    /// Times are kept in milliseconds, and rounded up so that this stays true.
    pub fn new(revision: i64, time: Timestamp) -> Self {
        let rounded = Timestamp::from_millisecond(time.as_millisecond() + 1);
        Self {
            revision,
            time: rounded.unwrap_or(time),
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "revision {}, at {:.3}", self.revision, self.time)
    }
}

/// A backup whose place in the stream is known.
///
/// Its snapshot holds `revision`, and perhaps more up to `ends_by`. Replaying the changes after
/// `revision` gives the same result wherever it stops, if the replay goes at least to `ends_by`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Base {
    pub name: BackupName,
    pub cluster_id: Id,
    pub revision: i64,
    pub ends_by: Point,
    /// It was taken because the stream could not go on.
    pub starts_chain: bool,
}

impl Base {
    pub(in crate::etcd::backup::archive) fn of(
        name: BackupName,
        label: &RecordLabel,
    ) -> Option<Self> {
        let ends_by = label.ends_by?;
        let is_sane =
            0 < label.revision && label.revision <= ends_by.revision && ends_by.revision < i64::MAX;
        is_sane.then_some(Self {
            name,
            cluster_id: label.cluster_id.as_ref()?.parse().ok()?,
            revision: label.revision,
            ends_by,
            starts_chain: label.occasion == STREAM_OCCASION,
        })
    }
}

/// The value of `--at`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Now,
    At(Timestamp),
    Ago(Duration),
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::Now);
        }
        if let Ok(time) = text.parse() {
            return Ok(Self::At(time));
        }
        if let Ok(age) = humantime::parse_duration(text.trim_end_matches("ago").trim()) {
            return Ok(Self::Ago(age));
        }
        if let Ok(local) = text.parse::<DateTime>() {
            return Err(format!(
                "it names no time zone: write {local}Z for UTC, or add an offset such as +01:00"
            ));
        }
        Err("write a time such as 2026-01-02T03:04:05Z, an age such as 10m, or now".to_owned())
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Now => f.write_str("now"),
            Self::At(time) => time.fmt(f),
            Self::Ago(age) => humantime::format_duration(*age).fmt(f),
        }
    }
}

/// What the operator wants to go back to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The last write that the store has.
    Newest,
    Time(Timestamp),
    Revision(i64),
}

impl Target {
    pub fn at(moment: Moment, now: Timestamp) -> Self {
        match moment {
            Moment::Now => Self::Newest,
            Moment::At(time) => Self::Time(time),
            Moment::Ago(age) => Self::Time(now.checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH)),
        }
    }

    /// Whether `point` is part of the history up to here.
    pub fn includes(&self, point: &Point) -> bool {
        match *self {
            Self::Newest => true,
            Self::Time(time) => point.time <= time,
            Self::Revision(revision) => point.revision <= revision,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Newest => f.write_str("the last write"),
            Self::Time(time) => write!(f, "{time:.3}"),
            Self::Revision(revision) => write!(f, "revision {revision}"),
        }
    }
}
