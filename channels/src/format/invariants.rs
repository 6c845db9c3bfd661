//! What holds of the parsers here for any input at all. The property tests and the fuzzer both
//! check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use semver::Version;

use super::channel::Channel;
use super::manifest::Manifest;
use super::{is_addon_name, is_namespace_name, range};
use crate::object::ObjectId;
use crate::source::Location;
#[cfg(feature = "fuzzing")]
pub use crate::{pack::invariants::packed_channel, state::invariants::addon_state};

/// Ranges combine as "and" and "or". `text` is one range, or two on a line each.
pub fn ranges(text: &str) -> bool {
    let (a, b) = text.split_once('\n').unwrap_or((text, "1.x"));
    let is_readable = range::contains(a, &Version::new(0, 0, 0)).is_some();
    for version in [
        Version::new(1, 0, 0),
        Version::new(1, 1, 1),
        Version::new(2, 0, 1),
        Version::new(1, 30, 2),
    ] {
        let holds = |range: &str| range::contains(range, &version);
        assert_eq!(
            holds(a).is_some(),
            is_readable,
            "an unreadable range is reported whatever the cluster's version"
        );
        assert_eq!(holds(&format!(" {}\t", a.replace(' ', "  "))), holds(a));
        let Some(in_a) = holds(a) else { continue };
        let Some(in_b) = holds(b) else { continue };
        assert_eq!(holds(&format!("{a} || {b}")), Some(in_a || in_b));
        if !text.contains('|') {
            assert_eq!(
                holds(&format!("{} {}", a.trim(), b.trim())),
                Some(in_a && in_b)
            );
        }
    }
    if let Some(release) = range::release(a) {
        assert_eq!(
            range::contains(&format!(">={release} <={release}"), &release),
            Some(true)
        );
    }
    is_readable
}

/// Each addon is chosen once, and is either valid or refused with its place in the file.
pub fn channel(bytes: &[u8]) -> bool {
    let Ok(channel) = Channel::parse(bytes, &Location::parse("/srv/channel.yaml").unwrap()) else {
        return false;
    };
    let (chosen, _) = channel.select(&Version::new(1, 30, 2));
    for (index, entry) in chosen.iter().enumerate() {
        assert!(
            chosen[..index]
                .iter()
                .all(|earlier| earlier.id.name != entry.id.name)
        );
        assert!(
            entry
                .warnings()
                .iter()
                .all(|warning| warning.starts_with("/srv/channel.yaml:"))
        );
        match &entry.spec {
            Ok(_) => {
                assert!(is_addon_name(&entry.id.name) && is_namespace_name(&entry.id.namespace))
            }
            Err(problem) => assert!(problem.starts_with("/srv/channel.yaml:"), "{problem}"),
        }
    }
    true
}

/// What is sent for an object is itself a manifest of just that object, and its ID survives the
/// inventory.
pub fn manifest(bytes: &[u8]) -> bool {
    let Ok(manifest) = Manifest::parse(bytes, false) else {
        return false;
    };
    for object in &manifest.objects {
        let again = Manifest::parse(&object.json, false).unwrap().objects;
        assert_eq!(
            Vec::from_iter(again.iter().map(|again| &again.id)),
            [&ObjectId {
                namespace: String::new(),
                ..object.id.clone()
            }]
        );
        assert_eq!(
            serde_json::from_value::<ObjectId>(serde_json::json!(object.id)).unwrap(),
            object.id
        );
    }
    true
}
