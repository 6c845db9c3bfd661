//! Keeping within AWS's allowances, and within the role that kops gives a master.

use std::time::Instant;

use crate::fixtures::*;
use crate::lab::{Cloud, Fault, eventually};

#[test]
fn under_kops_role_the_zone_is_found_and_a_pending_change_is_seldom_asked_about() {
    let site = Site::aws();
    let cloud = site.cloud();
    let node = site.boot_master(1);
    node.write(
        "/etc/resolv.conf",
        format!("nameserver {}\n", Cloud::ADDRESS),
    );
    cloud.create_zone("example.com", true);
    cloud.inject(Fault::deny().of("ListHostedZonesByName"));
    cloud.inject(Fault::spreading());
    let started = Instant::now();
    let agent = node.spawn("kubeboot run --dns aws-route53");
    eventually("a change is asked about again", || {
        cloud.count("GetChange") >= 4
    });
    let asked = cloud.count("GetChange");
    let changes = cloud.count("ChangeResourceRecordSets");
    assert!(
        asked <= changes * started.elapsed().as_secs() as usize / 2,
        "{asked} questions about {changes} changes"
    );

    cloud.clear_faults();
    agent.wait_for_log(&["dns: ok"]);
}
