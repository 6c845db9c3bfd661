//! How the agent treats its host: the rootfs prefix, containers and other agents.

use crate::fixtures::*;
use crate::lab::{Etcd, Node, eventually};

#[test]
fn the_agent_boots_a_metal_node_from_inside_a_container() {
    let site = Site::metal();
    let (node, run_agent) = boots_from_a_container(&site);

    // A dead filesystem is unmounted in the host's namespace too.
    site.main.disk.shut_down_filesystem();
    node.sh(&run_agent);
    node.etcd(Etcd::MAIN).put("after", "1");
}

#[test]
fn the_agent_boots_an_aws_node_from_inside_a_container() {
    boots_from_a_container(&Site::aws());
}

/// Returns the node, and the command that runs the agent on it until it has converged.
fn boots_from_a_container(site: &Site) -> (Node, String) {
    let node = site.boot_master(1);
    node.start_kubelet();
    let image = node.import_agent_image();
    // The image has no shell, no mkfs and no mount.
    let run_agent = format!(
        r#"ctr -n k8s.io run --rm --privileged --net-host --cpu-shares 0 --cgroup "" $(env | sed -n 's/^AWS_/--env &/p') \
             --rootfs-propagation rslave --mount type=bind,src=/,dst=/rootfs,options=rbind:rslave \
             {image} agent kubeboot run --once --containerized --kubeconfig none"#
    );
    node.sh(&run_agent);
    assert!(is_mounted(&node, &site.main.id) && is_mounted(&node, &site.events.id));
    assert!(!node.read(MAIN_LINK).contains("/rootfs"));
    assert!(node.etcd(Etcd::MAIN).is_serving() && node.etcd(Etcd::EVENTS).is_serving());
    (node, run_agent)
}

#[test]
fn no_symlink_or_dot_dot_leads_out_of_the_rootfs() {
    let site = Site::metal();
    let node = site.boot_master(1);
    node.sh(&format!(
        "mkdir -p /tmp/root/{{dev,proc,etc/kubeboot,srv/kubernetes}} /srv/kubernetes
         echo outside >/srv/hosts
         cd /tmp/root
         mount --rbind /proc proc
         cp -a /dev/main /dev/events dev
         sed 's|/dev/main|/../../dev/main|' {CONFIG} >.{CONFIG}
         echo 127.0.0.1 localhost >srv/hosts
         ln -s /srv/hosts etc/hosts
         ln -s ../../../../srv/kubernetes etc/kubernetes"
    ));
    let outside = fingerprint(&node);

    let _agent = node.spawn("kubeboot run --rootfs /tmp/root");
    let link = "/tmp/root/srv/kubernetes/manifests/etcd.manifest";
    wait_for_file(&node, link);
    eventually("the names are inside", || {
        node.read("/tmp/root/srv/hosts").contains(&host_name("a"))
    });
    assert_eq!(
        node.sh(&format!("readlink {link}")),
        "/mnt/master-main/k8s.io/manifests/etcd.manifest"
    );
    node.sh("mountpoint /tmp/root/mnt/master-main");
    assert_eq!(fingerprint(&node), outside);
    assert!(!node.exists("/run/kubeboot"));
}

#[test]
fn a_second_agent_is_refused_until_the_first_is_gone() {
    let node = Site::metal().boot_master(1);
    let mut first = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    assert!(
        !node
            .run("kubeboot run")
            .expect_says("already running")
            .succeeded()
    );
    assert!(first.is_running());

    first.kill();
    node.sh(&format!("rm {MAIN_LINK}"));
    let mut second = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    assert_eq!(second.terminate(), Some(0));
}

#[test]
fn a_worker_leaves_disks_alone() {
    let site = Site::metal();
    let node = site.boot_master(1);
    let blank = site.main.disk.checksum();
    node.run("kubeboot run --once --master=false")
        .expect_code(0);
    assert_eq!(site.main.disk.checksum(), blank);
    assert_eq!(
        node.sh("find /mnt /etc/kubernetes/manifests -mindepth 1"),
        ""
    );
}
