//! `swift://`, for masters on metal.

use super::project::{PASSWORD, Project};
use crate::fixtures::{CA, Masters, Platform, wait_for_file, wait_for_status};
use crate::lab::Node;
use crate::stores::everything_works;

#[test]
#[ignore = "slow: run `make test-full`"]
fn everything_works_on_swift() {
    let masters = Masters::on(Platform::Metal);
    let project = Project::start(&masters.lab, "swift");
    project.put("kops", "");
    let put = |_: &Node, name: &str, text: &str| project.put(&format!("kops/p/{name}"), text);
    let masters = everything_works(masters, "swift://kops/p", &put);
    assert!(!masters.logs().contains(PASSWORD));
}

/// Swift answers 404 for both a missing object and a missing container.
#[test]
#[ignore = "slow: run `make test-full`"]
fn a_missing_container_is_not_an_empty_store() {
    let mut masters = Masters::on(Platform::Metal)
        .with("stateStore", "swift://late/state")
        .with("etcdBackupStore", "swift://late/backups");
    let project = Project::start(&masters.lab, "swift");
    masters.add("a", "a");
    masters.start_agents("a");
    let node = masters.node("a");
    let (why, ca) = ("the container \"late\" does not exist", format!("{CA}.crt"));
    wait_for_status(node, "pki", "unknown", why);
    assert!(!node.exists(&ca));
    let list = || masters.kubeboot("a", "backup list main");
    list().expect_code(1).expect_says(why);

    project.put("late", "");
    wait_for_file(node, &ca);
    list().expect_code(0);
}
