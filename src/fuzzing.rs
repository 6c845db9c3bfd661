//! The parsers' invariants, for `fuzz/`. This is no stable interface.

use crate::{
    cloud, config, dns,
    etcd::{self, backup::archive},
    host, model, ssh_keys, volumes,
};

/// Panics if an invariant does not hold for these bytes. True if the parser has made use of them.
pub type Check = fn(&[u8]) -> bool;

/// The check of the parser with this name. `fuzz/seed` has an input for each.
pub fn target(name: &str) -> Option<Check> {
    let check: Check = match name {
        "adoption-note" => |bytes| etcd::invariants::adoption_note(&text(bytes)),
        "authorized-keys" => ssh_keys::invariants::authorized_keys,
        "backup-name" => |bytes| archive::invariants::backup_name(&text(bytes)),
        "backup-record" => |bytes| archive::invariants::backup_record(&text(bytes)),
        "bbolt" => etcd::invariants::database,
        "cloud-config" => |bytes| cloud::invariants::cloud_config(&text(bytes)),
        "config" => |bytes| config::invariants::config_file(&text(bytes)),
        "credentials" => |bytes| cloud::invariants::credentials(&text(bytes)),
        "departures" => |bytes| etcd::invariants::departures(&text(bytes)),
        "format-note" => volumes::disk::invariants::format_note,
        "host-path" => |bytes| model::invariants::host_path(&text(bytes)),
        "hosts" => dns::hosts::invariants::hosts_file,
        "key-list" => |bytes| ssh_keys::invariants::key_list(&text(bytes)),
        "kops-spec" => |bytes| etcd::invariants::cluster_spec(&text(bytes)),
        "labels" => |bytes| cloud::invariants::labels(&text(bytes)),
        "manager-state" => etcd::invariants::manager_state,
        "names" => |bytes| model::invariants::names(&text(bytes)),
        "passwd" => host::invariants::passwd,
        "piece" => archive::invariants::piece,
        "provenance" => |bytes| etcd::invariants::provenance(&text(bytes)),
        "record" => |bytes| etcd::invariants::record(&text(bytes)),
        "report" => etcd::invariants::report,
        "snapshot" => archive::invariants::snapshot_file,
        "static-pod" => |bytes| etcd::invariants::kubeadm_pod(&text(bytes)),
        "store-url" => |bytes| model::invariants::store_url(&text(bytes)),
        "superblock-ext" | "superblock-xfs" => volumes::disk::invariants::superblock,
        "tags" => |bytes| model::invariants::tags(&text(bytes)),
        "transactions" => archive::invariants::transactions,
        "wal" => etcd::invariants::log,
        #[cfg(feature = "fuzzing")]
        _ => return target_behind_the_feature(name),
        #[cfg(not(feature = "fuzzing"))]
        _ => return None,
    };
    Some(check)
}

/// The unit tests leave these out: each needs the feature, or has a seed of random keys.
#[cfg(feature = "fuzzing")]
fn target_behind_the_feature(name: &str) -> Option<Check> {
    use crate::{control_plane, pki::rotation::Rotation};

    let check: Check = match name {
        "addon-state" => |bytes| channels::fuzzing::addon_state(&text(bytes)),
        "channel" => channels::fuzzing::channel,
        "cluster-keys" => |bytes| control_plane::invariants::cluster_keys(&text(bytes)),
        "kubeadm" => |bytes| control_plane::invariants::kubeadm_config(&text(bytes)),
        "manifest" => channels::fuzzing::manifest,
        "pack" => channels::fuzzing::packed_channel,
        "range" => |bytes| channels::fuzzing::ranges(&text(bytes)),
        "rotation" => |bytes| etcd::invariants::reads_back::<Rotation>(&text(bytes), 1),
        "spec" => |bytes| etcd::invariants::spec(&text(bytes)),
        _ => return None,
    };
    Some(check)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
#[path = "fuzzing_tests.rs"]
mod tests;
