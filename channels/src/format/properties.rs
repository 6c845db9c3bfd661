//! Property tests of the parsers, and a test of the ways in which editors save a file.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use semver::Version;

use super::channel::Channel;
use super::{invariants, range};
use crate::source::Location;

const EXAMPLE: &str = include_str!("../../example/channel.yaml");
const MANIFEST: &str = include_str!("../../example/hello/v1.yaml");

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` give others.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn range() -> impl Strategy<Value = String> {
    r"(([<>]=?|!=|=)? ?[12]\.([01]\.[01x]|x)( | \|\| )){0,2}[<>^]?=?1\.[01](\.[01x])?"
}

/// `text` with a few bytes at one place removed or replaced.
fn damaged(text: &'static str) -> impl Strategy<Value = Vec<u8>> {
    (0..text.len(), 0..8usize, "[-\\[\\]{}:,&*'\"#/ \n\tA]{0,2}").prop_map(|(at, lost, added)| {
        [
            &text.as_bytes()[..at],
            added.as_bytes(),
            text.as_bytes().get(at + lost..).unwrap_or_default(),
        ]
        .concat()
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_bound_compares_as_its_numbers_do(
        version: [bool; 3],
        bound: [bool; 3],
        given in 1..=3usize,
    ) {
        // As text, 10 would come before 9.
        let number = |is_high| 9 + u64::from(is_high);
        let version = version.map(number);
        let bound = bound.map(number);
        let mut written: Vec<_> = bound[..given].iter().map(u64::to_string).collect();
        if given < 3 {
            written.push("x".into());
        }
        let order = version[..given].cmp(&bound[..given]);
        let version = Version::new(version[0], version[1], version[2]);
        let operators = [
            ("<", order.is_lt()),
            ("<=", order.is_le()),
            ("", order.is_eq()),
            (">=", order.is_ge()),
            (">", order.is_gt()),
        ];
        for (operator, expected) in operators {
            let range = format!("{operator}{}", written.join("."));
            prop_assert_eq!(range::contains(&range, &version), Some(expected));
        }
    }

    #[test]
    fn ranges_combine_as_and_and_or(a in range(), b in range()) {
        invariants::ranges(&format!("{a}\n{b}"));
    }

    #[test]
    fn a_damaged_channel_gives_only_valid_addons_or_a_line(bytes in damaged(EXAMPLE)) {
        invariants::channel(&bytes);
    }

    #[test]
    fn a_damaged_manifest_gives_only_objects_that_read_back(bytes in damaged(MANIFEST)) {
        invariants::manifest(&bytes);
    }
}

#[test]
fn a_channel_reads_the_same_however_it_was_saved() {
    let read = |bytes: &[u8]| {
        Channel::parse(bytes, &Location::parse("/c.yaml").unwrap())
            .map(|channel| format!("{channel:?}"))
    };
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let saved = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
        EXAMPLE.replace('\n', " \t\n").into_bytes(),
        EXAMPLE.replace(": ", ":\t").into_bytes(),
        EXAMPLE.replace(": ", " :  ").into_bytes(),
        EXAMPLE
            .replace("name:", "Name:")
            .replace("manifestHash", "manifesthash")
            .replace("kind", "Kind")
            .into_bytes(),
    ];
    for bytes in saved {
        assert_eq!(
            read(&bytes).unwrap(),
            read(EXAMPLE.as_bytes()).unwrap(),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
    assert!(
        read(EXAMPLE.replace("  ", "\t").as_bytes())
            .unwrap_err()
            .message
            .contains("tab")
    );
    assert!(
        read(EXAMPLE.replace("kind: ", "kind:\u{a0}").as_bytes())
            .unwrap_err()
            .in_file("c")
            .starts_with("c:3: ")
    );
    assert_eq!(
        read(&[b"# caf\xe9\n", EXAMPLE.as_bytes()].concat())
            .unwrap_err()
            .in_file("c"),
        "c:1: not valid UTF-8"
    );
}
