//! Lengths of time. `m` is minutes and `M` is months, so where a mix-up costs backups, the unlikely
//! one must be spelled out.

use std::{str::FromStr, time::Duration};

use crate::model::deserialize_from_str;

const DAY: Duration = Duration::from_secs(86_400);

/// A duration such as `90s` or `1m30s`.
#[derive(Clone, Copy, Debug)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The upper bound keeps every sum of a time and a period from overflowing.
        let sane = Duration::from_millis(100)..=Duration::from_secs(20 * 366 * 86_400);
        match humantime::parse_duration(text.trim()) {
            Ok(period) if sane.contains(&period) => Ok(Self(period)),
            Ok(_) => Err(format!("{text:?} is not between 100ms and 20 years")),
            Err(_) => Err(format!("{text:?} is not a duration such as 30s, 1m or 90d")),
        }
    }
}

/// How long backups are kept.
#[derive(Clone, Copy, Debug)]
pub struct Retention(pub Duration);

impl FromStr for Retention {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Period(period) = text.parse()?;
        // `m` clearly means minutes beside hours, as in Go's 2160h0m0s, or where the minutes add up
        // to a day or more.
        let is_a_day_of_minutes =
            period >= DAY && text.trim().trim_end_matches('m').parse::<u64>().is_ok();
        if has_unit(text, "m") && !has_unit(text, "h") && !is_a_day_of_minutes {
            return Err(format!(
                "in {text:?}, `m` would be minutes, and all older backups would be deleted: \
                 write `months`, as in 6months, or `min` if you do mean minutes"
            ));
        }
        Ok(Self(period))
    }
}

/// How often a backup is taken.
#[derive(Clone, Copy, Debug)]
pub struct BackupInterval(pub Duration);

impl FromStr for BackupInterval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Period(period) = text.parse()?;
        if has_unit(text, "M") {
            return Err(format!(
                "in {text:?}, `M` would be months between backups: write `m` for minutes, or \
                 `months` if you do mean that"
            ));
        }
        Ok(Self(period))
    }
}

/// How often the changes between backups are stored. `None` is never.
#[derive(Clone, Copy, Debug)]
pub struct ChangeInterval(pub Option<Duration>);

impl FromStr for ChangeInterval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        // Kubernetes compacts all but the last five minutes, and another agent may have to catch up.
        let allowed = Duration::from_secs(1)..=Duration::from_secs(60);
        match text.parse() {
            Ok(Period(period)) if allowed.contains(&period) => Ok(Self(Some(period))),
            _ => Err(format!(
                "{text:?} is neither a duration from 1s to 1m, nor none"
            )),
        }
    }
}

pub(super) fn has_unit(text: &str, unit: &str) -> bool {
    text.split(|c: char| !c.is_alphabetic())
        .any(|word| word == unit)
}

deserialize_from_str!(Period);
deserialize_from_str!(Retention);
deserialize_from_str!(BackupInterval);
deserialize_from_str!(ChangeInterval);
