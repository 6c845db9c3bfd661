//! This member's files on its volume.

mod bbolt;
mod layout;
mod read;

pub use bbolt::read_revision;
pub use layout::{DATA_PARENT, DATABASE, Layout, MANIFESTS, RECORDS, SPECS};
pub use read::read_disk;
