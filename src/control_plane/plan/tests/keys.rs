//! Where a master takes the cluster's keys from, and when it may make them.

use super::*;
use crate::{
    control_plane::keys::{Keys, Role},
    model::{HostPath, Observed},
};

fn set_offer(view: &mut View, name: &str, keys: Keys) {
    view.offers.insert(member(name), Ok(offer(keys)));
}

fn silence(view: &mut View, name: &str) {
    view.offers.insert(member(name), Err("timed out".into()));
}

#[test]
fn keys_are_made_only_by_the_first_founder_and_only_on_positive_evidence() {
    let cases: &[Case] = &[
        (|_| {}, "have kubeadm make"),
        (|it| it.me = member("b"), "for the cluster's keys, which a"),
        (
            |it| it.etcd.founders = None,
            "for the cluster's keys, or else",
        ),
        (|it| silence(it, "c"), "to learn what c holds"),
        (|it| it.etcd.is_empty = false, "the cluster has data on a"),
        (
            |it| {
                it.offers
                    .values_mut()
                    .flatten()
                    .for_each(|of| of.is_empty = false)
            },
            "the cluster has data on b",
        ),
        (
            |it| it.store = Some(("s3://b".into(), Observed::Unknown("down".into()))),
            "to learn what s3://b holds",
        ),
        (
            |it| {
                silence(it, "c");
                it.etcd.founders = Some(["a", "b"].map(member).into());
            },
            "have kubeadm make",
        ),
    ];
    check(blank, cases);
}

#[test]
fn keys_that_exist_are_used_and_never_replaced() {
    let cases: &[Case] = &[
        (|it| set_offer(it, "c", new_keys()), "write /mnt/main/"),
        (
            |it| it.store = Some(("s3://b".into(), Observed::Present(new_keys()))),
            "write /mnt/main/",
        ),
        (
            |it| {
                it.files.host_keys = new_keys();
                set_offer(it, "c", new_keys());
            },
            "/etc/kubernetes/pki and master c hold different keys",
        ),
        (
            |it| {
                it.files.host_keys = new_keys();
                it.files.volumes[0].1 = new_keys();
            },
            "/etc/kubernetes/pki and /mnt/main/",
        ),
        (
            |it| {
                let half = (HostPath::new("/ca.key"), "another".to_owned());
                it.files.halves.insert(Role::Ca, half);
                set_offer(it, "c", new_keys());
            },
            "/ca.key is there without",
        ),
        (
            |it| {
                let keys = new_keys();
                let half = (HostPath::new("/ca.key"), keys[&Role::Ca].private.clone());
                it.files.halves.insert(Role::Ca, half);
                it.files.volumes[0].1 = keys;
            },
            "write /etc/kubernetes/pki/ca.key",
        ),
    ];
    check(blank, cases);
}

#[test]
fn keys_that_a_new_node_has_copied_to_its_volume_are_still_compared_with_the_others() {
    let mut view = blank();
    view.files.host_keys = new_keys();
    view.files.volumes[0].1 = view.files.host_keys.clone();
    silence(&mut view, "b");
    silence(&mut view, "c");
    assert!(lines(&view)[0].starts_with("to learn what b holds"));
    set_offer(&mut view, "b", new_keys());
    assert!(lines(&view)[0].contains("different keys"));
}
