//! Rollouts that the masters take turns at: renewal, a changed configuration and a new etcd CA.

use super::*;

fn three_running(addition: &str) -> Masters {
    let mut masters = masters_on(Platform::Metal, Kubernetes::Current)
        .with("syncInterval", "5s")
        .three();
    for member in MEMBERS {
        add_to_cluster_configuration(masters.node(member), addition);
    }
    masters.start_agents("a,b,c");
    masters.wait_until_ready("a,b,c");
    masters
}

fn served_serial(node: &Node) -> String {
    node.sh("openssl s_client -connect 127.0.0.1:6443 </dev/null 2>/dev/null | openssl x509 -noout -serial")
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn certificates_are_renewed_before_they_expire_one_master_at_a_time() {
    let masters = three_running("clusterName: demo");
    let serials = MEMBERS.map(|member| served_serial(masters.node(member)));
    for member in MEMBERS {
        // As it would be after nine months.
        masters.node(member).sh("cd /etc/kubernetes/pki
            openssl req -x509 -key front-proxy-client.key -subj /CN=front-proxy-client -days 90 \\
              -CA front-proxy-ca.crt -CAkey front-proxy-ca.key -addext extendedKeyUsage=clientAuth -out aged
            mv aged front-proxy-client.crt");
    }
    let keys = masters.cluster_keys("a");
    expect_a_roll(&masters, "expires at");
    masters.wait_until_ready("a,b,c");
    for (member, old) in MEMBERS.into_iter().zip(serials) {
        assert_ne!(served_serial(masters.node(member)), old);
        assert_eq!(masters.cluster_keys(member), keys);
        let lasts =
            "openssl x509 -in /etc/kubernetes/pki/front-proxy-client.crt -checkend 30000000";
        masters.node(member).sh(lasts);
        write(&masters, member, &format!("by-{member}"));
    }
    expect_a_pod_to_run(&masters, "a", masters.node("c"));
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_change_that_is_taken_back_before_kubelet_acts_on_it_ends_its_rollout() {
    let mut masters = single(Kubernetes::Current).with("syncInterval", "2s");
    let node = masters.node("a").clone();
    masters.start_agents("a");
    masters.wait_until_ready("a");
    masters.wait_until_converged("a");

    // A kubelet that is restarted in the meantime never sees the manifest in between.
    let process = api_server_process(&node);
    node.sh("systemctl stop kubelet");
    add_to_cluster_configuration(&node, "apiServer: {extraArgs: [{name: v, value: \"1\"}]}");
    masters.wait_for_control_plane("a", "waiting", "yet to replace its pod");
    node.sh(&format!("sed -i '/^apiServer:/d' {KUBEADM_CONFIG}"));
    masters.wait_for_control_plane("a", "waiting", "kube-apiserver (kubelet listens on neither");
    assert_eq!(api_server_process(&node), process);
    node.sh("systemctl start kubelet");
    masters.wait_until_ready("a");
    write(&masters, "a", "afterwards");
    a_new_flag_ends_the_wait_after_an_edit_that_kubelet_never_saw(&masters);
}

/// The rollout undoes the edit, so the pod that runs is already that of the new manifest.
fn a_new_flag_ends_the_wait_after_an_edit_that_kubelet_never_saw(masters: &Masters) {
    let node = masters.node("a");
    node.sh("systemctl stop kubelet");
    node.sh(
        "sed -i '/- kube-scheduler$/a\\    - --v=9' /etc/kubernetes/manifests/kube-scheduler.yaml",
    );
    add_to_cluster_configuration(node, "apiServer: {extraArgs: [{name: v, value: \"1\"}]}");
    masters.wait_for_control_plane("a", "waiting", "yet to replace its pod");
    node.sh("systemctl start kubelet");
    eventually("the API server has its flag", || {
        node.run("pgrep -f '^kube-apiserver.*--v=1'")
    });
    masters.wait_for_control_plane("a", "waiting", "kube-scheduler (kubelet has yet to replace");
    add_to_cluster_configuration(node, "scheduler: {extraArgs: [{name: v, value: \"1\"}]}");
    masters.wait_until_ready("a");
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_bad_flag_stops_at_the_first_master_and_its_correction_reaches_all() {
    let masters = three_running("apiServer: {extraArgs: [{name: v, value: \"1\"}]}");
    let set_flag = |old: &str, new: &str| {
        for member in MEMBERS {
            let edit = format!("sed -i 's/name: {old}, /name: {new}, /' {KUBEADM_CONFIG}");
            masters.node(member).sh(&edit);
        }
    };
    let processes = MEMBERS.map(|member| api_server_process(masters.node(member)));
    set_flag("v", "mistyped");
    let first = eventually_within(Duration::from_secs(300), "an API server fails", || {
        let has_failed = |member: &&str| {
            status(
                masters.node(member),
                "control-plane",
                "waiting",
                "unknown flag",
            )
            .is_ok()
        };
        MEMBERS.into_iter().find(has_failed)
    });
    for (member, process) in MEMBERS.into_iter().zip(processes) {
        if member != first {
            masters.wait_for_control_plane(member, "waiting", &format!("{first} to pass the turn"));
            assert_eq!(api_server_process(masters.node(member)), process);
            write(&masters, member, &format!("by-{member}"));
        }
    }

    set_flag("mistyped", "audit-log-maxage");
    for member in MEMBERS {
        eventually_within(Duration::from_secs(600), "the flag is in use", || {
            masters
                .node(member)
                .run("pgrep -f '^kube-apiserver.*audit-log-maxage=1'")
        });
    }
    masters.wait_until_ready("a,b,c");
    masters
        .kubectl("a", "-n kube-system get configmap kubeadm-config -o yaml")
        .expect_says("audit-log-maxage");
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn etcds_ca_is_rotated_and_a_member_rejoins_while_every_pod_stays() {
    let masters = three_running("clusterName: demo");
    let pods = || MEMBERS.map(|member| pod_uids(masters.node(member), "etcd"));
    let before = pods();
    let old = masters.node("a").read(&format!("{CA}.crt"));
    let writer = ApiWriter::start(&masters.lab, &MEMBERS.map(|member| masters.node(member)));
    rotate_ca(masters.node("b"));
    assert_eq!(writer.stop("rotating the CA")["twoAwayMs"], 0);
    expect_a_roll(&masters, "etcd's CAs have changed");
    masters.wait_until_ready("a,b,c");
    for member in MEMBERS {
        let trusted = masters.node(member).read(&format!("{CA}.crt"));
        assert!(!trusted.contains(&old));
        write(&masters, member, &format!("by-{member}"));
    }
    write(&masters, "b", "kept");

    let id = masters.wait_for_voters("a,b,c")["c"];
    let rejoin = format!("etcd rejoin main --confirm {CLUSTER}");
    masters.kubeboot("c", &rejoin).expect_code(0);
    assert_ne!(masters.wait_for_voters("a,b,c")["c"], id);
    expect_written(&masters, "c", "kept");
    assert_eq!(pods(), before);
}
