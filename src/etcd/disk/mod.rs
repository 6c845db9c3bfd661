//! This member's files on its volume.

mod bbolt;
pub mod fences;
mod layout;
mod read;
mod records;
pub mod write;

pub use bbolt::read_revision;
pub use layout::{DATA_PARENT, DATABASE, Layout, RECORDS, SPECS, link_stamp};
pub use read::read_disk;
pub use records::{pins, read_record};
