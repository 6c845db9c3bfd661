//! kops' schedule: every backup for an hour, one an hour for a week, and then one a day.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{BackupName, Catalog};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// Daily backups are never further apart. A longer gap is an outage, or a clock that jumped.
const LONGEST_GAP: i64 = 2 * DAY;

/// The backups to delete, oldest first. The newest, and the newest that was verified, are never
/// among them.
pub fn expired(catalog: &Catalog, retention: Duration, hourly: Duration) -> Vec<BackupName> {
    let Some((newest, _)) = catalog.newest() else {
        return Vec::new();
    };
    let ages = ages(catalog, newest);
    let retention = i64::try_from(retention.as_secs()).unwrap_or(i64::MAX);
    let hourly = i64::try_from(hourly.as_secs()).unwrap_or(i64::MAX);
    let mut periods = BTreeSet::new();
    let mut kept = BTreeSet::from_iter(catalog.newest_verified().into_iter().chain([newest]));
    // The oldest of each period stands for it, so that the choice does not change as more arrive.
    // A damaged one does so only where there is no other.
    let mut candidates = Vec::from_iter(catalog.whole());
    candidates.sort_by_key(|(_, entry)| entry.damaged);
    for (name, _) in candidates {
        let age = ages[&name];
        let length = if age <= hourly { HOUR } else { DAY };
        let period = (length, name.time.as_second() / length);
        let is_wanted = age <= HOUR || periods.insert(period);
        if is_wanted && age <= retention {
            kept.insert(name);
        }
    }
    // One that lacks a file may still be on its way up, or the listing may lag.
    let is_under_way = |name: &BackupName| !catalog.entries[name].is_whole() && ages[name] < DAY;
    catalog
        .entries
        .keys()
        .filter(|name| !kept.contains(name) && !is_under_way(name))
        .copied()
        .collect()
}

/// In seconds before the newest, with each gap capped, so that one backup from a wrong clock
/// expires little.
fn ages(catalog: &Catalog, newest: BackupName) -> BTreeMap<BackupName, i64> {
    let mut ages = BTreeMap::new();
    let mut age = 0;
    let mut later = newest.time.as_second();
    for name in catalog.entries.keys().rev() {
        let second = name.time.as_second().min(later);
        age += (later - second).min(LONGEST_GAP);
        later = second;
        ages.insert(*name, age);
    }
    ages
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const WEEK: Duration = Duration::from_secs(7 * 86_400);
    use crate::etcd::backup::archive::catalog::CatalogEntry;

    const WHOLE: CatalogEntry = CatalogEntry {
        size: Some(1),
        has_meta: true,
        has_details: true,
        verified: false,
        damaged: false,
        keys: None,
        base: None,
        fingerprint: None,
    };
    const NINETY_DAYS: Duration = Duration::from_secs(90 * 86_400);

    fn at(second: i64) -> BackupName {
        BackupName::at(Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn a_hundred_days_of_backups_thin_out_and_the_verified_one_stays() {
        let mut catalog = Catalog::default();
        catalog.entries.insert(
            at(0),
            CatalogEntry {
                verified: true,
                ..WHOLE
            },
        );
        for now in (1..=100 * 96).map(|quarter| at(quarter * 900)) {
            catalog.entries.insert(now, WHOLE);
            if now.time.as_second() % (6 * HOUR) == 0 {
                for name in expired(&catalog, NINETY_DAYS, WEEK) {
                    catalog.entries.remove(&name);
                }
            }
        }
        let within = |ages: std::ops::Range<i64>| {
            catalog
                .entries
                .keys()
                .filter(|name| ages.contains(&(100 * DAY - name.time.as_second())))
                .count()
        };
        assert_eq!(
            [
                within(0..HOUR),
                within(HOUR..7 * DAY),
                within(7 * DAY..90 * DAY),
                within(90 * DAY + 1..101 * DAY)
            ],
            [4, 167, 83, 1]
        );
        assert_eq!(catalog.newest_verified(), Some(at(0)));
    }

    #[test]
    fn a_backup_from_a_clock_far_ahead_and_an_upload_under_way_cost_nothing() {
        let unfinished = CatalogEntry {
            has_meta: false,
            ..WHOLE
        };
        let entries = [
            (at(0), unfinished),
            (at(2 * DAY), WHOLE),
            (at(3 * DAY), WHOLE),
            (at(9000 * DAY), WHOLE),
            (at(9001 * DAY), unfinished),
            (
                at(9001 * DAY + 1),
                CatalogEntry {
                    size: None,
                    ..WHOLE
                },
            ),
        ]
        .into();
        assert_eq!(
            expired(
                &Catalog {
                    entries,
                    ..Catalog::default()
                },
                NINETY_DAYS,
                WEEK
            ),
            [at(0)]
        );
    }

    #[test]
    fn a_damaged_backup_goes_only_if_another_stands_for_its_hour() {
        let damaged = CatalogEntry {
            damaged: true,
            ..WHOLE
        };
        let entries = [
            (at(0), damaged),
            (at(HOUR), damaged),
            (at(HOUR + 1), WHOLE),
            (at(DAY), WHOLE),
        ]
        .into();
        assert_eq!(
            expired(
                &Catalog {
                    entries,
                    ..Catalog::default()
                },
                NINETY_DAYS,
                WEEK
            ),
            [at(HOUR)]
        );
    }
}
