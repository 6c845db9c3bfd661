//! kops' schedule: every backup for an hour, one an hour for a week, and then one a day.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{BackupName, Catalog};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// The backups to delete, oldest first. The newest, and the newest that was verified, are never among them.
pub fn expired(catalog: &Catalog, retention: Duration, now: Timestamp) -> Vec<BackupName> {
    let Some((newest, _)) = catalog.newest() else { return Vec::new() };
    // Ages count from the newest backup at the latest, so that a clock that jumps ahead deletes nothing more.
    let age = |name: &BackupName| now.min(newest.time).as_second() - name.time.as_second();
    let mut periods = BTreeSet::new();
    let mut kept = BTreeSet::from_iter(catalog.newest_verified().into_iter().chain([newest]));
    // The oldest of each period stands for it, so that the choice does not change as more arrive.
    for (name, entry) in catalog.whole() {
        let length = if age(&name) <= 7 * DAY { HOUR } else { DAY };
        let is_retained =
            age(&name) <= HOUR || (!entry.damaged && periods.insert((length, name.time.as_second() / length)));
        if is_retained && age(&name) <= i64::try_from(retention.as_secs()).unwrap_or(i64::MAX) {
            kept.insert(name);
        }
    }
    // One that has no meta file may still be on its way up.
    let is_under_way = |name: &BackupName| !catalog.entries[name].has_meta && age(name) < DAY;
    catalog.entries.keys().filter(|name| !kept.contains(name) && !is_under_way(name)).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::{super::catalog::Entry, *};

    const WHOLE: Entry = Entry { size: Some(1), has_meta: true, has_details: true, verified: false, damaged: false };
    const NINETY_DAYS: Duration = Duration::from_secs(90 * 86_400);

    fn at(second: i64) -> BackupName {
        BackupName::at(Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn a_hundred_days_of_backups_thin_out_and_the_verified_one_stays() {
        let mut catalog = Catalog::default();
        catalog.entries.insert(at(0), Entry { verified: true, ..WHOLE });
        for now in (1..=100 * 96).map(|quarter| at(quarter * 900)) {
            catalog.entries.insert(now, WHOLE);
            if now.time.as_second() % (6 * HOUR) == 0 {
                for name in expired(&catalog, NINETY_DAYS, now.time) {
                    catalog.entries.remove(&name);
                }
            }
        }
        let within = |ages: std::ops::Range<i64>| {
            catalog.entries.keys().filter(|name| ages.contains(&(100 * DAY - name.time.as_second()))).count()
        };
        assert_eq!(
            [within(0..HOUR), within(HOUR..7 * DAY), within(7 * DAY..90 * DAY), within(90 * DAY + 1..101 * DAY)],
            [4, 167, 83, 1]
        );
        assert_eq!(catalog.newest_verified(), Some(at(0)));
    }

    #[test]
    fn a_clock_far_ahead_and_an_upload_under_way_cost_nothing() {
        let unfinished = Entry { has_meta: false, ..WHOLE };
        let entries =
            [(at(0), unfinished), (at(2 * DAY), WHOLE), (at(3 * DAY), WHOLE), (at(3 * DAY + 1), unfinished)].into();
        assert_eq!(expired(&Catalog { entries, ..Catalog::default() }, NINETY_DAYS, at(9000 * DAY).time), [at(0)]);
    }
}
