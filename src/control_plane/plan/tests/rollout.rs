//! When a rollout or an upgrade begins, what it waits for, and when it ends.

use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::{
    control_plane::{kubeadm_config::KubeadmConfig, progress::FailedUpgrade},
    model::HostPath,
    x509::Authority,
};

#[test]
fn a_rollout_waits_for_its_turn_unless_waiting_would_be_worse() {
    let start = || {
        let mut view = serving();
        expire_in(&mut view, 100);
        view
    };
    let cases: &[Case] = &[
        (|it| record(it).turn = Some(member("a")), "begin a rollout"),
        (
            |it| {
                record(it).turn = Some(member("b"));
                it.record_unchanged = DAY;
            },
            "for b to pass the turn",
        ),
        (
            |it| drop(it.others.insert(member("c"), Err("down".into()))),
            "for the API server of c",
        ),
        (
            |it| {
                it.others.insert(member("c"), Err("down".into()));
                record(it).turn = Some(member("a"));
            },
            "pass the turn",
        ),
        (
            |it| {
                it.others.insert(member("c"), Err("down".into()));
                fail_api_server(it);
            },
            "take the turn",
        ),
        (
            |it| it.cluster = Err("down".into()),
            "for an API server to give the turn",
        ),
        (
            |it| {
                it.cluster = Err("down".into());
                it.api_down = Duration::from_secs(60);
            },
            "begin a rollout",
        ),
        (
            |it| {
                record(it).turn = Some(member("b"));
                expire_in(it, 30);
            },
            "begin a rollout",
        ),
    ];
    check(start, cases);
}

#[test]
fn new_cas_restart_the_api_server_after_etcd_unless_it_is_cut_off() {
    let start = || {
        let cas = [(); 2].map(|()| Authority::generate(Timestamp::now()).unwrap().fingerprint);
        let mut view = serving();
        progress(&mut view).etcd_cas = cas[..1].to_vec();
        view.etcd.signing_ca = Some(cas[0].clone());
        view.etcd.is_at_rest = false;
        view.files.etcd_cas = cas.into();
        view
    };
    assert!(!lines(&start()).concat().contains("take the turn"));
    let cases: &[Case] = &[
        (|it| it.etcd.is_at_rest = true, "take the turn"),
        (
            |it| it.etcd.signing_ca = it.files.etcd_cas.last().cloned(),
            "take the turn",
        ),
    ];
    check(start, cases);
}

#[test]
fn the_range_of_services_and_their_domain_stay_but_a_second_family_may_be_added() {
    fn set(view: &mut View, networking: &str) {
        let text = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
             networking: {{{networking}}}"
        );
        view.config = KubeadmConfig::parse(&HostPath::new("/k.yaml"), &text).unwrap();
    }
    let cases: &[Case] = &[
        (
            |it| set(it, "serviceSubnet: 10.100.0.0/16"),
            "networking.serviceSubnet cannot change from 10.96.0.0/12",
        ),
        (
            |it| set(it, "dnsDomain: example.test"),
            "networking.dnsDomain cannot change",
        ),
        (
            |it| set(it, "serviceSubnet: '10.96.0.0/12,fd00::/112'"),
            "take the turn",
        ),
    ];
    check(serving, cases);
}

#[test]
fn a_rollout_ends_only_once_new_processes_are_healthy() {
    let mut view = serving();
    expire_in(&mut view, 30);
    let mut begun = noted(&view);
    begun.rollout.as_mut().unwrap().phases.clear();
    view.files.progress = Some(begun);
    expire_in(&mut view, 300);
    let changed = "new".to_owned();
    view.files.manifests.insert(Component::Scheduler, changed);
    let same = "old # but for this comment".to_owned();
    view.files.manifests.insert(Component::ApiServer, same);
    let expected = [
        "restart kube-apiserver",
        "restart kube-controller-manager",
        "for kube-scheduler (kubelet has yet to replace its pod)",
    ];
    assert_eq!(lines(&view), expected);
    view.has_kubelet = false;
    assert!(lines(&view).iter().all(|line| line.starts_with("for ")));

    for state in view.components.values_mut() {
        state.container.as_mut().unwrap().id = "new".to_owned();
    }
    assert_eq!(lines(&view), expected[2..]);
    view.components.get_mut(&Component::Scheduler).unwrap().pod = Some("new".to_owned());
    assert_eq!(lines(&view), ["end the rollout"]);
    fail_api_server(&mut view);
    assert_eq!(lines(&view), ["for kube-apiserver (refused)"]);
}

#[test]
fn a_change_that_is_taken_back_waits_for_no_new_pod_unless_kubelet_had_acted_on_it() {
    let begin_and_write = |view: &mut View, manifest: &str| {
        progress(view).config = "another".to_owned();
        record(view).turn = Some(member("a"));
        let mut begun = noted(view);
        begun.rollout.as_mut().unwrap().phases.clear();
        view.files.progress = Some(begun);
        let manifests = &mut view.files.manifests;
        manifests.insert(Component::Scheduler, manifest.to_owned());
    };
    for (pod, expected) in [
        ("old", "restart kube-scheduler"),
        (
            "new",
            "for kube-scheduler (kubelet has yet to replace its pod)",
        ),
    ] {
        let mut view = serving();
        begin_and_write(&mut view, "new");
        view.components.get_mut(&Component::Scheduler).unwrap().pod = Some(pod.to_owned());
        begin_and_write(&mut view, "old");
        assert_eq!(lines(&view)[2], expected);
    }
}

#[test]
fn an_upgrade_is_refused_or_follows_a_backup_and_a_failure_keeps_the_turn() {
    let start = || {
        let mut view = serving();
        view.wanted_version = Some(version("1.34.3"));
        view
    };
    let cases: &[Case] = &[
        (|_| {}, "take the turn"),
        (fail_api_server, "for kube-apiserver"),
        (
            |it| it.wanted_version = Some(version("1.33.3")),
            "not going to v1.33.3: that would be a downgrade",
        ),
        (
            |it| it.wanted_version = Some(version("1.35.0")),
            "not going to v1.35.0: that would skip",
        ),
        (
            |it| it.kubeadm = Ok(version("1.34.2")),
            "not going to v1.34.3: the host's kubeadm",
        ),
        (
            |it| it.kubeadm = Err("missing".into()),
            "not going to v1.34.3: kubeadm cannot be run",
        ),
        (
            |it| it.etcd.has_backup_store = false,
            "not going to v1.34.3: an upgrade follows a backup",
        ),
        (
            |it| record(it).turn = Some(member("a")),
            "for etcd/main to serve",
        ),
        (
            |it| {
                record(it).turn = Some(member("a"));
                it.cluster.as_mut().unwrap().version = Some(version("1.34.3"));
            },
            "begin a rollout",
        ),
        (
            |it| {
                record(it).turn = Some(member("a"));
                write_upgraded(it, &Component::ALL);
                progress(it).failed_upgrade = Some(FailedUpgrade {
                    to: version("1.34.3"),
                    reason: String::new(),
                });
            },
            "the upgrade to v1.34.3 failed",
        ),
    ];
    check(start, cases);
}

#[test]
fn an_urgent_renewal_goes_ahead_of_a_change_that_waits_and_does_not_apply_it() {
    let mut view = serving();
    record(&mut view).turn = Some(member("b"));
    progress(&mut view).config.clear();
    expire_in(&mut view, 30);
    let mut begun = noted(&view);
    let rollout = begun.rollout.as_mut().unwrap();
    assert_eq!(rollout.phases, [Phase::Certificates]);
    assert_eq!(begun.config, "");

    rollout.phases.clear();
    view.files.progress = Some(begun);
    expire_in(&mut view, 300);
    assert_eq!(lines(&view)[0], "restart kube-apiserver");
}
