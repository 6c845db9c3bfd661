//! What holds for any bytes on a device. The property tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use super::{intent, superblock};

/// A superblock has its magic number, and nothing past the head changes it, nor a short read.
pub fn superblock(bytes: &[u8]) -> bool {
    let head = &bytes[..bytes.len().min(superblock::READ_SIZE)];
    assert_eq!(
        superblock::ext_has_errors(head),
        superblock::ext_has_errors(bytes)
    );
    assert_eq!(superblock::primary(head), superblock::primary(bytes));
    let Some(found) = superblock::primary(head) else {
        return false;
    };
    assert!(head.starts_with(b"XFSB") || head[1080..1082] == [0x53, 0xef]);
    assert!(found.uuid.len() == 36 && uuid::Uuid::parse_str(&found.uuid).is_ok());
    for length in (0..head.len()).step_by(61) {
        assert!(superblock::primary(&head[..length]).is_none_or(|short| short == found));
    }
    true
}

/// A note permits a format, so it counts only for its own volume and size, and only if it is whole.
pub fn format_note(bytes: &[u8]) -> bool {
    const SIZE: u64 = 512 << 20;
    let [main, other] = ["main", "events"].map(|id| id.parse().unwrap());
    let is_known = intent::check_version(bytes).is_ok();
    let Some(uuid) = intent::decode(bytes, &main, SIZE) else {
        return false;
    };
    assert!(is_known && bytes.len() == intent::SIZE && uuid.is_ascii());
    assert_eq!(intent::decode(bytes, &other, SIZE), None);
    assert_eq!(intent::decode(bytes, &main, SIZE + 512), None);
    true
}
