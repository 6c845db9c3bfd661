//! A name and a certificate do not make a member, and an ID does not make a cluster.

mod copies;
mod damage;
mod rejoining;
mod released;
mod settings;
mod snapshots;

use std::time::Duration;

use crate::fixtures::*;
use crate::lab::{Node, Writer, eventually, throughout};

fn three_masters(platform: Platform) -> Masters {
    Masters::on(platform).with("syncInterval", "2s").three()
}

#[track_caller]
fn expect_no_etcd(node: &Node) {
    throughout(Duration::from_secs(2), "no etcd is started", || {
        !etcd_may_start(node)
    });
    assert!(!node.run("pgrep -x etcd").succeeded());
}

#[track_caller]
fn expect_whole(masters: &Masters, writer: &Writer) {
    masters.wait_for_voters("a,b,c");
    for member in ["a", "b", "c"] {
        masters.wait_for_status(member, "ok", "voters: a, b, c");
        writer.expect_all_in(&masters.etcd(member));
    }
}
