//! Backups at rest, in etcd-manager's layout. Nothing here talks to etcd.
//!
//! `<store>/<key>/<name>/` holds the snapshot, kubeboot's own files and, written last,
//! etcd-manager's meta file. A backup exists only when that does. `<store>/<key>/changes/` holds the
//! [`stream`].

mod backend;
mod catalog;
mod checksum;
mod cipher;
mod cluster_keys;
mod control;
mod deadline;
mod details;
mod directory;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod keyring;
mod locks;
mod mount_check;
mod name;
mod ownership;
mod pack;
mod retention;
mod snapshot_file;
mod store;
mod store_calls;
mod store_writer;
pub mod stream;
mod summary;
mod unpack;

pub use backend::BackupBackend;
pub use catalog::{Catalog, Claim};
pub use checksum::Checksum;
pub use cluster_keys::ClusterKeys;
pub use control::{Control, QueuedCommand};
pub use deadline::{SnapshotAbandoned, Stalled};
pub use details::{AgreedHash, Details, Origin, STREAM_OCCASION};
pub use keyring::{Keyring, read_identities};
pub use mount_check::{Sign, Unmounted};
pub use name::{BackupName, Choice};
pub use ownership::{Lineage, Scope};
pub use pack::Chunks;
pub use retention::expired;
pub use snapshot_file::SnapshotFile;
pub use store::{BackupStore, READS};
pub use store_writer::BackupStoreWriter;
pub use summary::Summary;
pub use unpack::{BBOLT_MAGIC, Damaged};

const SNAPSHOT: &str = "etcd.backup.gz";
/// An encrypted backup has these two, and a note under the snapshot's usual name. Without the note,
/// release 0.1.0 would overlook the backup and take an older one for the latest.
const ENCRYPTED_SNAPSHOT: &str = "etcd.backup.gz.age";
const KEYS: &str = "keys.json.age";
const META: &str = "_etcd_backup.meta";
const DETAILS: &str = "_kubeboot.json";
/// Each of these two holds a verification's result. Their names say which, so that a listing is
/// enough for retention.
const VERIFIED: &str = "_kubeboot_verified.json";
const DAMAGED: &str = "_kubeboot_damaged.json";
/// While this file exists, neither etcd-manager nor kubeboot bootstraps a cluster.
const CLUSTER_CREATED: &str = "control/etcd-cluster-created";
