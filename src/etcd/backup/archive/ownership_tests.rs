//! Stores that several clusters have used.

use super::*;
use crate::etcd::backup::archive::catalog::CatalogEntry;

fn hour(number: usize) -> Timestamp {
    Timestamp::from_second(number as i64 * 3600).unwrap()
}

/// One backup an hour. Each is `name:id:superseded`, where any part may be empty; `-` has no
/// record, and `?` an unreadable one.
fn divided(backups: &str, scope: &Scope) -> Catalog {
    let mut catalog = Catalog {
        cluster_was_created: true,
        ..Catalog::default()
    };
    let mut labels = Labels::new();
    for (number, backup) in backups.split(' ').enumerate() {
        let name = BackupName::at(hour(number));
        catalog.entries.insert(
            name,
            CatalogEntry {
                size: Some(1),
                has_meta: true,
                ..CatalogEntry::default()
            },
        );
        let part = |index| {
            backup
                .split(':')
                .nth(index)
                .filter(|part: &&str| !part.is_empty())
                .map(str::to_owned)
        };
        let label = RecordLabel {
            cluster_name: part(0),
            cluster_id: part(1),
            supersedes: Vec::from_iter(part(2)),
            ..RecordLabel::default()
        };
        if backup == "?" {
            labels.insert(name, Err("denied".to_owned()));
        } else if backup != "-" {
            labels.insert(name, Ok(label));
        }
    }
    divide(&mut catalog, &labels, scope, hour(100));
    catalog
}

/// `o` for each backup that is in scope, and else the first letter of its claim.
fn owners(backups: &str, scope: &Scope) -> String {
    let catalog = divided(backups, scope);
    let letter = |number| match catalog.others.get(&BackupName::at(hour(number))) {
        None => 'o',
        Some((_, Claim::Cluster(_))) => 'c',
        Some((_, Claim::Namesake(_))) => 'n',
        Some((_, Claim::Unnamed)) => 'u',
        Some((_, Claim::Unreadable(_))) => '?',
    };
    (0..backups.split(' ').count()).map(letter).collect()
}

fn blank() -> Scope {
    Scope::Own {
        name: "prod".to_owned(),
        lineage: None,
    }
}

/// The last of `ids` serves.
fn running(ids: &[&str], serving_at: Option<Timestamp>) -> Scope {
    let current = ids.last().map(ToString::to_string);
    let lineage = Lineage {
        current,
        ids: ids.iter().map(ToString::to_string).collect(),
        serving_at,
    };
    Scope::Own {
        name: "prod".to_owned(),
        lineage: Some(lineage),
    }
}

#[test]
fn a_cluster_owns_all_that_it_and_its_forerunners_stored() {
    assert_eq!(
        owners("- :1 prod:1 prod:2:1 prod:3:2", &running(&["2", "3"], None)),
        "ooooo"
    );
    assert_eq!(owners("- :1 prod:1 prod:2:1", &blank()), "oooo");
}

#[test]
fn another_name_claims_its_older_backups_too_and_leaves_the_rest_to_nobody() {
    assert_eq!(
        owners("- :1 :9 :7 test:9 prod:1", &running(&["1"], None)),
        "uocuco"
    );
    assert_eq!(
        owners("prod:1 test:1", &running(&["1"], None)),
        "oc",
        "a copy of the disks keeps the ID"
    );
}

#[test]
fn blank_disks_have_no_history_in_another_clusters_store() {
    let catalog = divided(":9 test:9", &blank());
    assert!(catalog.newest().is_none() && !catalog.cluster_was_created);
    assert!(divided("-", &blank()).cluster_was_created);
}

#[test]
fn a_cluster_of_the_same_name_is_told_by_its_id() {
    let backups = "prod:1 prod:2 prod:1 prod:2";
    assert_eq!(owners(backups, &running(&["1"], None)), "onon");
    assert_eq!(divided(backups, &running(&["1"], None)).doubt, None);
    assert_eq!(owners(backups, &Scope::Source("2".to_owned())), "coco");
    for scope in [blank(), Scope::Source("prod".to_owned())] {
        assert!(divided(backups, &scope).doubt.unwrap().contains("1 and 2"));
    }
    assert_eq!(divided("prod:1 prod:1 prod:2:1", &blank()).doubt, None);
}

#[test]
fn a_copy_gives_up_the_backups_of_an_original_that_goes_on() {
    assert_eq!(
        owners("prod:1 prod:2:1 prod:1", &running(&["1", "2"], None)),
        "non"
    );
    assert_eq!(
        owners("prod:1 prod:1", &running(&["1", "2"], Some(hour(0)))),
        "nn"
    );
    assert_eq!(
        owners("prod:1 prod:1", &running(&["1", "2"], Some(hour(1)))),
        "oo"
    );
}

#[test]
fn latest_is_in_doubt_behind_a_successor_or_a_record_that_cannot_be_read() {
    let scope = running(&["1"], None);
    assert!(
        divided("prod:1 prod:2:1", &scope)
            .doubt
            .unwrap()
            .contains("restored from this one")
    );
    assert!(
        divided("prod:1 ?", &scope)
            .doubt
            .unwrap()
            .contains("denied")
    );
    assert_eq!(divided("? prod:1", &scope).doubt, None);
    assert_eq!(owners("? prod:1", &scope), "?o");
}

#[test]
fn a_named_source_gives_only_its_own() {
    assert_eq!(
        owners("- :1 prod:1 test:9", &Scope::Source("test".to_owned())),
        "uuco"
    );
}

#[test]
fn blank_disks_doubt_a_newer_backup_that_names_no_cluster_and_has_an_id_of_its_own() {
    assert!(
        divided("prod:1 :9", &blank())
            .doubt
            .unwrap()
            .contains("9 may be another's")
    );
    assert_eq!(divided("prod:1 :1", &blank()).doubt, None);
    assert_eq!(divided(":1 :9", &blank()).doubt, None);
}
