//! The few fields of ext4's and XFS's superblocks that kubeboot needs.

use uuid::Uuid;

const EXT_OFFSET: usize = 1024;
/// Enough for either kind, and for ext's primary at its offset.
pub const READ_SIZE: usize = 4096;

/// What the two kinds have in common. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Superblock {
    pub uuid: String,
    pub size: u64,
    /// XFS leaves its log out of the size that a mounted filesystem reports.
    pub log_size: u64,
    /// mkfs.xfs writes the superblock first, and clears this mark last. mkfs.ext4 writes it last.
    pub unfinished: bool,
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..offset + N)?.try_into().ok()
}

/// Reads an ext2, ext3 or ext4 superblock at the start of `bytes`.
pub fn ext(bytes: &[u8]) -> Option<Superblock> {
    const FEATURE_64BIT: u32 = 0x80;
    let word = |offset| field(bytes, offset).map(u32::from_le_bytes);
    let block_shift = word(24)?;
    let revision = word(76)?;
    // The magic is only 16 bits; the other two checks keep noise from passing.
    if field(bytes, 56)? != [0x53, 0xef] || block_shift > 6 || revision > 1 {
        return None;
    }
    let high = if word(96)? & FEATURE_64BIT == 0 {
        0
    } else {
        word(336)?
    };
    let blocks = u64::from(high) << 32 | u64::from(word(4)?);
    let size = blocks.saturating_mul(1024 << block_shift);
    Some(Superblock {
        uuid: Uuid::from_bytes(field(bytes, 104)?).to_string(),
        size,
        log_size: 0,
        unfinished: false,
    })
}

/// Whether the kernel has recorded errors in the ext4 whose first bytes these are.
pub fn ext_has_errors(head: &[u8]) -> bool {
    const STATE_ERRORS: u16 = 2;
    let state = field(head, EXT_OFFSET + 58).map_or(0, u16::from_le_bytes);
    let error_count = field(head, EXT_OFFSET + 404).map_or(0, u32::from_le_bytes);
    state & STATE_ERRORS != 0 || error_count > 0
}

/// Reads an XFS superblock at the start of `bytes`.
pub fn xfs(bytes: &[u8]) -> Option<Superblock> {
    let block_size = u64::from(u32::from_be_bytes(field(bytes, 4)?));
    if &field(bytes, 0)? != b"XFSB" || !block_size.is_power_of_two() {
        return None;
    }
    Some(Superblock {
        uuid: Uuid::from_bytes(field(bytes, 32)?).to_string(),
        size: u64::from_be_bytes(field(bytes, 8)?).saturating_mul(block_size),
        log_size: u64::from(u32::from_be_bytes(field(bytes, 96)?)) * block_size,
        unfinished: field(bytes, 126)? != [0],
    })
}

/// Reads the primary superblock from a device's first bytes.
pub fn primary(head: &[u8]) -> Option<Superblock> {
    xfs(head).or_else(|| ext(head.get(EXT_OFFSET..)?))
}
