//! The parsers' invariants, for `fuzz/`. This is no stable interface.

use crate::{config, control_plane, dns, etcd, model};

/// Panics if an invariant does not hold for these bytes.
pub type Check = fn(&[u8]);

/// The check of the parser with this name.
pub fn target(name: &str) -> Option<Check> {
    let check: Check = match name {
        "backup-name" => |bytes| etcd::backup::archive::invariants::backup_name(&text(bytes)),
        "channel" => channels::fuzzing::channel,
        "config" => |bytes| config::invariants::config_file(&text(bytes)),
        "host-path" => |bytes| model::invariants::host_path(&text(bytes)),
        "hosts" => dns::hosts::invariants::hosts_file,
        "kubeadm" => |bytes| control_plane::invariants::kubeadm_config(&text(bytes)),
        "manifest" => channels::fuzzing::manifest,
        "names" => |bytes| model::invariants::names(&text(bytes)),
        "piece" => etcd::backup::archive::invariants::piece,
        "range" => |bytes| channels::fuzzing::ranges(&text(bytes)),
        "record" => |bytes| etcd::invariants::record(&text(bytes)),
        "report" => etcd::invariants::report,
        "spec" => |bytes| etcd::invariants::spec(&text(bytes)),
        "tags" => |bytes| model::invariants::tags(&text(bytes)),
        _ => return None,
    };
    Some(check)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
