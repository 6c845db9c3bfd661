//! Route 53, simulated.

use std::time::Duration;

use super::{API_NAME, wait_until_resolving};
use crate::fixtures::*;
use crate::lab::{Cloud, Fault, InstanceOptions, Node, Writer, eventually, throughout};

const PLACEHOLDER: &str = "203.0.113.123";
const CHANGE: &str = "ChangeResourceRecordSets";

fn values(cloud: &Cloud, zone: &str, name: &str, kind: &str) -> Vec<String> {
    let records = cloud
        .records(zone)
        .into_iter()
        .filter(|record| record.name == format!("{name}.") && record.kind == kind);
    records.flat_map(|record| record.values).collect()
}

fn master(site: &Site, options: InstanceOptions) -> Node {
    let node = aws_master(site.cloud(), 1, options);
    node.write(
        "/etc/resolv.conf",
        format!("nameserver {}\n", Cloud::ADDRESS),
    );
    node
}

#[test]
fn three_masters_find_each_other_through_route_53_and_follow_a_new_address() {
    let mut masters = Masters::on(Platform::Aws)
        .with("dnsZoneName", "example.com")
        .with("dnsApiName", API_NAME)
        .three();
    let cloud = masters.cloud().clone();
    let public = cloud.create_zone("example.com", false);
    let private = cloud.create_zone("example.com", true);
    for name in [
        host_name("a"),
        host_name("b"),
        host_name("c"),
        API_NAME.into(),
    ] {
        cloud.put_record(&private, &name, "A", &[PLACEHOLDER]);
    }
    let untouched = cloud.records(&public);
    masters = masters.with("syncInterval", "5s").running();
    let addresses = |masters: &Masters| ["a", "b", "c"].map(|member| masters.node(member).ip());
    wait_until_resolving(masters.node("a"), API_NAME, &addresses(&masters));
    assert!(
        !masters
            .node("a")
            .read("/etc/hosts")
            .contains(&host_name("b"))
    );

    a_peer_with_a_new_address_is_let_in_while_dns_lags(&mut masters, &private);
    wait_until_resolving(
        masters.node("a"),
        &host_name("c"),
        &[masters.node("c").ip()],
    );
    wait_until_resolving(masters.node("a"), API_NAME, &addresses(&masters));
    masters.wait_for_voters("a,b,c");
    masters.wait_until_converged("a,b,c");
    a_shrink_deletes_the_record_of_the_member_that_goes(&mut masters, &private);
    assert_eq!(cloud.records(&public), untouched);
}

/// Its agent runs on, and must not put the record back.
fn a_shrink_deletes_the_record_of_the_member_that_goes(masters: &mut Masters, zone: &str) {
    masters.relist("a,b", "a,b");
    masters.wait_for_voters("a,b");
    masters.wait_for_status("c", "waiting", "specs to agree");
    let record = |member| values(masters.cloud(), zone, &host_name(member), "A");
    eventually("the record of c is gone", || record("c").is_empty());
    throughout(Duration::from_secs(2), "it stays gone", || {
        record("c").is_empty()
    });
    assert_eq!(record("b"), [masters.node("b").ip()]);
}

fn a_peer_with_a_new_address_is_let_in_while_dns_lags(masters: &mut Masters, zone: &str) {
    let writer = Writer::start(masters.node("a"));
    let old = masters.node("c").ip();
    masters.cloud().inject(Fault::conflict().of(CHANGE));
    masters.replace_node("c");
    masters.start("c");
    writer.expect_all_in(&masters.etcd("c"));
    assert_eq!(values(masters.cloud(), zone, &host_name("c"), "A"), [old]);
    masters.cloud().clear_faults();
}

#[test]
fn the_longest_zone_is_found_across_pages_and_an_idle_master_writes_nothing() {
    let site = Site::aws();
    let cloud = site.cloud();
    cloud.set_page_size(1);
    let others = [
        ("com", false),
        ("example.com", false),
        (CLUSTER, false),
        ("demo.example.community", true),
    ];
    let others = others.map(|(name, private)| cloud.create_zone(name, private));
    let zone = cloud.create_zone(CLUSTER, true);
    for number in 0..20 {
        cloud.put_record(
            &zone,
            &format!("host-{number}.internal.{CLUSTER}"),
            "A",
            &["10.0.0.1"],
        );
    }
    let node = master(&site, InstanceOptions::default());
    let agent = node.spawn("kubeboot run --dns aws-route53 --sync-interval 100ms --v 4");
    for name in [host_name("a"), host_name("events-a")] {
        eventually("the record is there", || {
            values(cloud, &zone, &name, "A") == [node.ip()]
        });
    }
    agent.wait_for_log(&["dns: ok"]);

    let changes = cloud.count(CHANGE);
    let passes = || agent.logs().matches("dns: planned").count();
    let idle_from = passes();
    eventually("20 idle passes are done", || passes() > idle_from + 20);
    assert_eq!(cloud.count(CHANGE), changes);
    for call in cloud.calls() {
        assert!(
            !call.writes || others.iter().all(|zone| !call.path.contains(zone)),
            "{call:?}"
        );
        let is_narrow = call
            .params
            .get("name")
            .is_some_and(|name| name.starts_with("etcd-"))
            && call.params.contains_key("maxitems");
        assert!(
            call.action != "ListResourceRecordSets" || is_narrow,
            "{call:?}"
        );
    }
}

#[test]
fn a_zone_id_is_obeyed_throttling_is_outlasted_and_a_hidden_name_is_reported() {
    let site = Site::aws();
    let cloud = site.cloud();
    let public = cloud.create_zone("example.com", false);
    let private = cloud.create_zone("example.com", true);
    cloud.put_record(&private, API_NAME, "A", &["10.77.0.99"]);
    let node = master(&site, InstanceOptions::default());
    cloud.inject(Fault::throttle().of(CHANGE));
    let agent = node.spawn(&format!(
        "kubeboot run --dns-zone-id {public} --dns-api-name {API_NAME}"
    ));
    agent.wait_for_log(&["dns", "Throttling"]);
    // Retries at a steady pace would be many times this.
    let refused = cloud.count(CHANGE);
    throughout(Duration::from_secs(5), "retries back off", || {
        cloud.count(CHANGE) <= refused + 20
    });

    cloud.clear_faults();
    eventually("the record is there", || {
        values(cloud, &public, &host_name("a"), "A") == [node.ip()]
    });
    agent.wait_for_log(&["dns", API_NAME, "stale", "gives 10.77.0.99"]);
    assert_eq!(values(cloud, &private, API_NAME, "A"), ["10.77.0.99"]);
}

#[test]
fn an_ipv6_master_replaces_kops_placeholder() {
    let site = Site::aws();
    let zone = site.cloud().create_zone("example.com", true);
    site.cloud()
        .put_record(&zone, &host_name("a"), "AAAA", &["fd00:dead:add::"]);
    let node = master(
        &site,
        InstanceOptions {
            ipv6_only: true,
            ..Default::default()
        },
    );
    let _agent = node.spawn("kubeboot run --dns-zone-name example.com");
    wait_until_resolving(&node, &host_name("a"), &[node.ipv6()]);
}
