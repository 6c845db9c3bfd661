//! Reading what a device holds. Any failed read fails the probe.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    intent,
    superblock::{self, Superblock},
};
use crate::{host::BlockDevice, model::VolumeId};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SECTOR: usize = 512;
/// Partition tables, RAID, LVM, LUKS and ZFS keep their labels within this of either end.
const EDGE: u64 = 2 * MIB;
/// 512 random bytes hold 221 distinct values on average, give or take 5. Structured data holds far
/// fewer.
const NOISE_MIN_DISTINCT: usize = 160;

/// What a device was found to hold.
#[derive(Clone, Debug, Default)]
pub struct Probe {
    pub size: u64,
    /// blkid's `TYPE`.
    pub signature: Option<String>,
    /// blkid's `PTTYPE`.
    pub partition_table: Option<String>,
    pub superblock: Option<Superblock>,
    /// The UUID that an unfinished format of ours was writing.
    pub intent: Option<String>,
    /// Taken only where no finished filesystem is recognised.
    pub samples: Option<Samples>,
}

/// What the places that an earlier use would have written to hold. Offsets are in bytes.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    /// Backup superblocks, by offset.
    pub backups: Vec<(u64, Superblock)>,
    pub first_nonzero: Option<u64>,
    /// The first sector that is neither zeros nor noise.
    pub first_structured: Option<u64>,
}

pub fn probe(device: &BlockDevice, volume: &VolumeId) -> Result<Probe> {
    let size = device.size;
    let superblock = superblock::primary(&device.read(0, superblock::READ_SIZE)?);
    let note = device.read(intent::offset(size), intent::SIZE)?;
    intent::check_version(&note)?;
    let intent = intent::decode(&note, volume, size);
    let mut found = device.signatures()?;
    let signature = found.remove("TYPE");
    let partition_table = found.remove("PTTYPE");
    let samples = if signature.is_none() || intent.is_some() {
        Some(sample(device)?)
    } else {
        None
    };
    Ok(Probe {
        size,
        signature,
        partition_table,
        superblock,
        intent,
        samples,
    })
}

fn sample(device: &BlockDevice) -> Result<Samples> {
    let mut samples = Samples::default();
    for (start, length) in places(device.size) {
        let bytes = device.read(start, length)?;
        for index in (0..bytes.len()).step_by(SECTOR) {
            let sector = &bytes[index..bytes.len().min(index + SECTOR)];
            if sector == [0; SECTOR] {
                continue;
            }
            let offset = start + index as u64;
            samples.first_nonzero.get_or_insert(offset);
            if !is_noise(sector) {
                samples.first_structured.get_or_insert(offset);
                if let Some(found) = superblock::ext(sector).or_else(|| superblock::xfs(sector)) {
                    samples.backups.push((offset, found));
                }
            }
        }
    }
    Ok(samples)
}

fn is_noise(sector: &[u8]) -> bool {
    let mut seen = [false; 256];
    for byte in sector {
        seen[usize::from(*byte)] = true;
    }
    seen.iter().filter(|seen| **seen).count() >= NOISE_MIN_DISTINCT
}

/// Where an earlier use would have left traces: offsets and lengths.
fn places(size: u64) -> Vec<(u64, usize)> {
    const BLOCK: u64 = 4 * KIB;
    let mut offsets = BTreeSet::new();
    // ext's backup superblocks, for each block size. With 1 KiB blocks they lie one block further
    // on.
    for block in [KIB, 2 * KIB, 4 * KIB] {
        offsets.extend([1, 3, 5, 7, 9, 25, 27, 49].map(|group| group * 8 * block * block));
    }
    // XFS starts each allocation group with a superblock. There are 4, 16 or 32 of them, over the
    // whole device, over all but our tail, or over the whole GiBs that the volume had before it
    // grew.
    for span in [size, intent::offset(size)] {
        for groups in [4, 16, 32] {
            let group_size = (span / BLOCK).div_ceil(groups) * BLOCK;
            offsets.extend([group_size, 2 * group_size, 3 * group_size]);
        }
    }
    offsets.extend((1..=32).flat_map(|gib| [gib * 256 * MIB, gib * 256 * MIB - 256 * KIB]));
    // btrfs' mirrors, and an even spread for whatever else.
    offsets.extend([64 * MIB, 256 * 1024 * MIB]);
    offsets.extend((1..32).map(|n| size / 32 * n / BLOCK * BLOCK));

    let edge = EDGE.min(size);
    let last = (size - edge) / SECTOR as u64 * SECTOR as u64;
    let mut places = vec![(0, edge as usize)];
    for offset in offsets {
        if offset >= edge && offset + BLOCK <= last {
            places.push((offset, BLOCK as usize));
        }
    }
    places.push((last, (size - last) as usize));
    places
}
