//! kops' pod on each of the other clouds, with the flags and variables that kops gives it there.

use super::{fixture::Kops, manifest::EntryPoint};
use crate::{
    fixtures::{Masters, expect_good_manners},
    lab::Provider,
};

fn attaches_founds_and_serves(provider: Provider) {
    let kops = Kops::new(Masters::in_cloud(provider), "a", "3.5.16");
    kops.start_kubeboot("a", "main", EntryPoint::GoRunner);
    kops.wait_until_converged("a", "main");

    let masters = &kops.masters;
    let etcd = masters.etcd("a");
    etcd.put("kept", "yes");
    assert_eq!(etcd.get("kept"), "yes");
    // As etcd-manager names it, so that either can take over from the other.
    let name = match provider {
        Provider::Hetzner => format!("vol-{}", masters.volume("a").id),
        Provider::DigitalOcean => "kops-a-etcd-main-demo-example-com".into(),
        _ => "etcd-a".into(),
    };
    let listed = etcd.etcdctl("member list -w json").json();
    assert_eq!(listed["members"][0]["name"], name);
    assert_eq!(masters.volume("a").disk.filesystem(), "ext4");
    expect_good_manners(masters.cloud());
}

#[test]
fn on_gce_it_attaches_founds_and_serves() {
    attaches_founds_and_serves(Provider::Gce);
}

#[test]
fn on_hetzner_it_attaches_founds_and_serves() {
    attaches_founds_and_serves(Provider::Hetzner);
}

#[test]
fn on_openstack_it_attaches_founds_and_serves() {
    attaches_founds_and_serves(Provider::OpenStack);
}

#[test]
fn on_azure_it_attaches_founds_and_serves() {
    attaches_founds_and_serves(Provider::Azure);
}

#[test]
fn on_digitalocean_it_attaches_founds_and_serves() {
    attaches_founds_and_serves(Provider::DigitalOcean);
}
