//! Issuing, reviewing and parsing certificates.

use std::time::Duration;

use jiff::Timestamp;

use super::*;

fn day(number: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + number * 86_400).unwrap()
}

fn spec(address: &str) -> LeafSpec {
    let names = ["etcd-a", "::1", address].map(String::from).into();
    LeafSpec {
        common_name: "etcd-a".into(),
        names,
        lifetime: Duration::from_secs(90 * 86_400),
    }
}

#[test]
fn a_certificate_is_replaced_when_old_misnamed_or_foreign() {
    let ca = Authority::generate(day(0)).unwrap();
    let (certificate, key) = ca.issue(&spec("10.0.0.1"), None, day(0)).unwrap();
    let identity = certificate + &key;
    let review =
        |ca: &Authority, address, when| ca.review(Some(&identity), &spec(address), day(when));
    assert_eq!(review(&ca, "10.0.0.1", 59), Ok(day(60)));
    assert!(
        review(&ca, "10.0.0.1", 60)
            .unwrap_err()
            .contains("expires at")
    );
    assert!(
        review(&ca, "10.0.0.1", 91)
            .unwrap_err()
            .contains("has expired")
    );
    assert!(
        review(&ca, "10.0.0.1", -1)
            .unwrap_err()
            .contains("not valid yet")
    );
    assert!(
        review(&ca, "10.0.0.2", 1)
            .unwrap_err()
            .contains("addresses")
    );
    assert!(
        review(&Authority::generate(day(0)).unwrap(), "10.0.0.1", 1)
            .unwrap_err()
            .contains("another CA")
    );
    assert_eq!(
        ca.issue(&spec("10.0.0.1"), Some(&identity), day(60))
            .unwrap()
            .1,
        key
    );
}

#[test]
fn the_key_picks_its_certificate_from_a_bundle() {
    let old = Authority::generate(day(0)).unwrap();
    let new = Authority::generate(day(0)).unwrap();
    let other = Authority::generate(day(0)).unwrap();
    let bundle = (old.bundle.pem() + &new.bundle.pem()).replace('\n', "\r\n");
    let parsed = Authority::parse(&bundle, &new.key_pem).unwrap();
    assert_eq!(parsed.fingerprint, new.fingerprint);
    assert!(parsed.bundle.fingerprints.contains(&old.fingerprint));
    assert!(Authority::parse(&bundle, &other.key_pem).is_err());
}

#[test]
fn a_ca_made_under_a_clock_that_is_decades_behind_is_valid_then_and_once_the_clock_is_set() {
    let ca = Authority::generate(Timestamp::UNIX_EPOCH).unwrap();
    assert!(ca.starts <= Timestamp::UNIX_EPOCH);
    assert!(ca.expires > day(8 * 365));
    assert_eq!(Authority::generate(day(0)).unwrap().expires, day(3650));
}
