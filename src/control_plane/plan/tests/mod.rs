//! What a master does first, for each state of its keys, its files and the cluster.

mod keys;
mod rollout;

use super::{sample::*, *};
use crate::control_plane::cluster_record::ClusterRecord;

fn record(view: &mut View) -> &mut ClusterRecord {
    &mut view.cluster.as_mut().unwrap().record
}

fn progress(view: &mut View) -> &mut Progress {
    view.files.progress.as_mut().unwrap()
}

fn fail_api_server(view: &mut View) {
    let state = view.components.get_mut(&Component::ApiServer).unwrap();
    state.health = Err("refused".to_owned());
}

fn expire_in(view: &mut View, days: u32) {
    view.files.expiries[0].1 = Some(view.now + days * DAY);
}

fn write_upgraded(view: &mut View, components: &[Component]) {
    for component in components {
        let manifest = "spec: {containers: [{image: 'r:5000/k:v1.34.3'}]}".to_owned();
        view.files.manifests.insert(*component, manifest);
    }
}

/// The progress that the plan's first note stores.
fn noted(view: &View) -> Progress {
    let mut actions = plan(view).unwrap().actions.into_iter();
    let found = actions.find_map(|(_, action)| match action {
        Action::Note { progress, .. } => Some(progress),
        _ => None,
    });
    found.unwrap()
}

#[test]
fn a_new_node_starts_at_the_clusters_version_whatever_its_own_settings_say() {
    let mut view = blank();
    view.files.volumes[0].1 = new_keys();
    assert_eq!(noted(&view).kubernetes_version, version("1.34.3"));
    view.wanted_version = Some(version("1.34.1"));
    assert_eq!(noted(&view).kubernetes_version, version("1.34.1"));
    view.files.volume_version = Some(version("1.33.2"));
    assert_eq!(noted(&view).kubernetes_version, version("1.33.2"));
    for offer in view.offers.values_mut().flatten() {
        offer.kubernetes_version = Some(version("1.33.4"));
    }
    assert_eq!(noted(&view).kubernetes_version, version("1.33.4"));
}

#[test]
fn a_master_at_rest_does_only_what_is_due() {
    let cases: &[Case] = &[
        (|_| {}, "Kubernetes v1.33.4"),
        (fail_api_server, "for kube-apiserver (refused)"),
        (
            |it| it.reads = Err("no answer".to_owned()),
            "for the API server to answer every read",
        ),
        (|it| record(it).turn = Some(member("a")), "pass the turn"),
        (
            |it| record(it).keys = Some("x".into()),
            "this master's keys",
        ),
        (|it| it.files.progress = None, "/etc/kubernetes/manifests/"),
        (|it| expire_in(it, 122), "Kubernetes v1.33.4"),
        (|it| expire_in(it, 121), "take the turn"),
        (|it| it.files.expiries[0].1 = None, "take the turn"),
        (|it| progress(it).config.clear(), "take the turn"),
        (
            |it| {
                it.files.has_rotated_certificate = true;
                it.files.kubelet_is_final = false;
            },
            "run kubeadm init phase kubelet-finalize",
        ),
        (
            |it| {
                write_upgraded(it, &Component::ALL);
            },
            "note the version",
        ),
        (
            |it| write_upgraded(it, &[Component::ApiServer]),
            "Kubernetes v1.33.4",
        ),
    ];
    check(serving, cases);
}

#[test]
fn the_clusters_phases_run_on_one_master_and_are_taken_over_from_one_that_stalls() {
    let start = || {
        let mut view = serving();
        record(&mut view).done.remove("addon");
        record(&mut view).turn = Some(member("b"));
        view
    };
    let cases: &[Case] = &[
        (|_| {}, "for b to run the phases"),
        (|it| record(it).turn = None, "take the turn"),
        (|it| it.record_unchanged = DAY, "take the turn"),
        (
            |it| record(it).turn = Some(member("a")),
            "run kubeadm init phase addon",
        ),
    ];
    check(start, cases);
}
