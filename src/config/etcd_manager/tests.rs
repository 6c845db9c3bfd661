//! etcd-manager's flags and variables, as kops writes them and as people get them wrong.

use std::time::Duration;

use clap::Parser;

use super::*;

const EVENTS: &str = "--backup-store=s3://state/demo.k8s.local/backups/etcd/events \
    --client-urls=https://__name__:4002 --cluster-name=etcd-events --containerized=true \
    --dns-suffix=.internal.demo.k8s.local --grpc-port=3997 --peer-urls=https://__name__:2381 \
    --quarantine-client-urls=https://__name__:3995 --v=6 --volume-name-tag=k8s.io/etcd/events \
    --volume-provider=aws --volume-tag=k8s.io/etcd/events \
    --volume-tag=kubernetes.io/cluster/demo.k8s.local=owned";

fn read(more: &str, variables: &[(&str, &str)]) -> Result<(Settings, Vec<String>)> {
    let line = format!("etcd-manager {EVENTS} {more}");
    let flags = ManagerFlags::try_parse_from(line.split_whitespace())?;
    let variables = variables
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()));
    flags.settings(Fragment::default(), variables.collect())
}

#[test]
fn an_agent_runs_one_cluster_on_ports_of_its_own_and_leaves_the_rest_of_the_node_alone() {
    let (settings, warnings) = read("", &[]).unwrap();
    assert_eq!(warnings, [""; 0]);
    assert!(!settings.hosted().unwrap().writes_tags);
    assert_eq!(settings.cluster_id.unwrap().as_str(), "demo.k8s.local");
    assert_eq!(
        settings.backups.store,
        "s3://state/demo.k8s.local/backups/etcd".parse().ok()
    );
    assert_eq!(settings.etcd.kops.unwrap().backup_directory, "events");
    assert_eq!(settings.etcd.clusters.len(), 1);
    assert_eq!(settings.etcd.peer_port, 3995);
    assert_eq!(settings.status_address, "127.0.0.1:3977".parse().ok());
    assert!(settings.kubeconfigs.is_empty() && !settings.start_kubelet);
}

#[test]
fn variables_go_to_kubeboot_or_to_etcd_but_never_change_who_the_member_is() {
    let variables = [
        (DAILY_RETENTION, "1y"),
        (HOURLY_RETENTION, "48h0m0s"),
        ("ETCD_QUOTA_BACKEND_BYTES", "10737418240"),
        ("ETCD_FORCE_NEW_CLUSTER", "true"),
        ("AWS_REGION", "us-east-1"),
    ];
    let (settings, warnings) = read("", &variables).unwrap();
    assert!(settings.backups.retention >= Duration::from_secs(365 * 86_400));
    assert_eq!(
        settings.backups.hourly_retention,
        Duration::from_secs(48 * 3600)
    );
    let cluster = settings.etcd.clusters.values().next().unwrap();
    assert_eq!(cluster.quota_bytes, Some(10 << 30));
    let passed = settings.etcd.kops.unwrap().variables;
    assert_eq!(Vec::from_iter(passed.keys()), ["ETCD_QUOTA_BACKEND_BYTES"]);
    assert!(warnings[0].starts_with("ETCD_FORCE_NEW_CLUSTER is ignored"));
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    for (more, expected) in [
        ("--volume-provider=linode", "only on aws, "),
        ("--volume-provider=gce", "must be k8s-io-etcd-events"),
        ("--static-config={}", "--static-config"),
        ("--peer-urls=https://__address__:2380", "--peer-urls"),
        ("--peer-urls=https://a.example:2380", "must be __name__"),
        ("--backup-store=s3://state", "names no directory"),
        ("--backup-store=ftp://state/events", "--backup-store"),
        ("--cluster-name=main", "--cluster-name"),
        ("--cluster-name=etcd", "--volume-name-tag"),
        ("--volume-provider= --data-dir=/mnt/a", "under /rootfs"),
    ] {
        let problem = format!("{:#}", read(more, &[]).unwrap_err());
        assert!(problem.contains(expected), "{more}: {problem}");
    }
}

#[test]
fn kops_flags_for_each_cloud_give_the_clusters_true_name() {
    let common = EVENTS.split(" --volume-name-tag").next().unwrap();
    for (provider, name_tag, cluster_tag) in [
        (
            "azure",
            "k8s.io_etcd_events",
            "kubernetes.io_cluster_demo.k8s.local=owned",
        ),
        (
            "do",
            "etcdCluster-events",
            "KubernetesCluster=demo-k8s-local",
        ),
        (
            "gce",
            "k8s-io-etcd-events",
            "k8s-io-cluster-name=demo-k8s-local",
        ),
        (
            "hetzner",
            "kops.k8s.io/instance-group=a",
            "kops.k8s.io/cluster=demo.k8s.local",
        ),
        (
            "openstack",
            "k8s.io/etcd/events",
            "KubernetesCluster=demo.k8s.local",
        ),
    ] {
        let line = format!(
            "etcd-manager {common} --volume-provider={provider} --volume-name-tag={name_tag} \
             --volume-tag={cluster_tag} --network-cidr="
        );
        let flags = ManagerFlags::try_parse_from(line.split_whitespace()).unwrap();
        let (settings, _) = flags.settings(Fragment::default(), [].into()).unwrap();
        assert_eq!(settings.cluster_id.unwrap().as_str(), "demo.k8s.local");
    }
}
