//! This member's files on its volume.

mod adoption_note;
mod bbolt;
pub mod fences;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod layout;
pub mod manager_state;
mod read;
mod records;
mod wal;
pub mod write;

pub use adoption_note::{AdoptionNote, Custody};
pub use bbolt::{read_database, read_members, read_revision, read_version};
pub use layout::{
    DATA_PARENT, DATABASE, Layout, RECORDS, SPECS, child_exit_note, child_pod, kubeadm_manifest,
    link_stamp,
};
pub use read::{has_log, read_disk, read_disk_as};
pub use records::{pins, read_record};
pub use wal::read_ids;
