//! kops' pod on each of the other clouds, with the flags and variables that kops gives it there.

use std::{collections::BTreeSet, time::Duration};

use super::{fixture::Kops, manifest::EntryPoint};
use crate::{
    fixtures::{Masters, expect_good_manners},
    lab::{Provider, throughout},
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

/// A member is named after its volume there, so the new volume is a new member.
#[test]
fn on_hetzner_a_lost_disk_is_replaced_and_its_absence_alone_removes_no_member() {
    let mut kops = Kops::new(Masters::in_cloud(Provider::Hetzner), "a,b,c", "3.5.16");
    for member in ["a", "b", "c"] {
        kops.start_kubeboot(member, "main", EntryPoint::GoRunner);
    }
    kops.wait_until_converged("a,b,c", "main");
    kops.masters.etcd("a").put("kept", "yes");
    let volumes = |kops: &Kops| {
        let name = |member| format!("vol-{}", kops.masters.volume(member).id);
        BTreeSet::from(["a", "b", "c"].map(name))
    };
    let members = |kops: &Kops| {
        let listed = kops.masters.etcd("a").etcdctl("member list -w json").json();
        let members = listed["members"].as_array().unwrap().iter();
        BTreeSet::from_iter(members.filter_map(|it| Some(it["name"].as_str()?.to_owned())))
    };

    kops.masters.destroy("c");
    kops.masters.cloud().delete_volume(kops.masters.volume("c"));
    kops.wait_for_status("a", "kops asks for 3 members, and the volumes name");
    throughout(Duration::from_secs(3), "the members stay", || {
        members(&kops) == volumes(&kops)
    });

    kops.masters.add("c", "a,b,c");
    kops.prepare("c");
    kops.start_kubeboot("c", "main", EntryPoint::GoRunner);
    kops.wait_until_converged("c,a,b", "main");
    assert_eq!(members(&kops), volumes(&kops));
    assert_eq!(kops.masters.etcd("c").get("kept"), "yes");
}
