//! Black-box tests of the built programs, on the nodes of a lab. See docs/testing.md.

// A test fails by panicking, and its files are the lab's own rather than a host's.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::disallowed_methods
)]

mod fixtures;
mod identity;
mod lab;

mod addons;
mod backups;
mod bad_input;
mod boot;
mod certificates;
mod chaos;
mod cloud_limits;
mod clouds;
mod control_plane;
mod dns;
mod formats;
mod host;
mod lab_itself;
mod membership;
mod migrating;
mod openstack;
mod operating;
mod single_member;
mod ssh_keys;
mod stores;
mod structure;
mod taints;
mod volumes;
