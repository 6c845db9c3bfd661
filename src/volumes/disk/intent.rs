//! The note that a format leaves on the device while it runs.
//!
//! It lives in a tail that the filesystem does not use, and is erased before the first mount. So
//! an interrupted mkfs differs from a damaged disk, and no note kept elsewhere can permit a wipe.

use anyhow::Result;

use crate::model::{VolumeId, check_format_version};

/// Kept free at the device's end. mkfs.xfs zeroes the last 128 KiB, so the note is at the tail's
/// start.
const TAIL: u64 = 1 << 20;
/// One sector, so that it is written whole or not at all.
pub const SIZE: usize = 512;
const HEADER: &str = "kubeboot format intent v";
const FORMAT_VERSION: u32 = 1;

/// Where the filesystem ends and the note begins.
pub fn offset(device_size: u64) -> u64 {
    (device_size / TAIL).saturating_sub(1) * TAIL
}

/// The note, as one whole sector.
pub fn encode(volume: &VolumeId, device_size: u64, uuid: &str) -> Vec<u8> {
    let mut sector =
        format!("{HEADER}{FORMAT_VERSION}\n{volume}\n{device_size}\n{uuid}\n").into_bytes();
    sector.resize(SIZE, 0);
    sector
}

/// A later release's note may mean that the filesystem is half made, so the device is neither
/// mounted nor formatted.
pub fn check_version(sector: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(sector);
    let version = text
        .lines()
        .next()
        .and_then(|line| line.strip_prefix(HEADER)?.parse().ok());
    check_format_version(
        "the note of an unfinished format on the device",
        version.unwrap_or(0),
        FORMAT_VERSION,
    )
}

/// The UUID of the filesystem being made, if `sector` is a note about this very volume.
pub fn decode(sector: &[u8], volume: &VolumeId, device_size: u64) -> Option<String> {
    let uuid = std::str::from_utf8(sector).ok()?.lines().nth(3)?;
    let well_formed = uuid.len() == 36 && uuid.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    (well_formed && encode(volume, device_size, uuid) == sector).then(|| uuid.to_owned())
}
