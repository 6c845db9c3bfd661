//! Backups, restores and the database's upkeep.

mod disaster;
mod drill;
mod encryption;
mod hashes;
mod histories;
mod hung_store;
mod interruptions;
mod minio;
mod points;
mod protokube;
mod quota;
mod refusals;
mod restarted_kubelet;
mod runbook;
mod s3;
mod safety;
mod sharing;
mod stream;
mod support;

pub use support::{
    IDENTITY, Runtime, back_up, back_up_in_two_parts_and_change, contents, names, new_identity,
    old_data, restore, spans, wait_for_verified_backup, wait_until_stored,
};
