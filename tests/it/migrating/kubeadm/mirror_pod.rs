//! A kubelet that is still creating etcd's mirror pod when etcd stops.

use std::time::Duration;

use super::fixture::*;
use crate::{
    fixtures::{CLUSTER, KUBEADM_CONFIG},
    lab::{Kubernetes, Lab, eventually, eventually_within},
};

const SILENT_SERVER: &str = r#"python3 -c '
import signal, socket
server = socket.create_server(("127.0.0.1", 9443))
signal.pause()'"#;

/// It holds each new pod back until its timeout.
const WEBHOOK: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: silent}
webhooks:
  - name: silent.example.com
    clientConfig: {url: 'https://127.0.0.1:9443'}
    rules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    timeoutSeconds: 20
    failurePolicy: Ignore
    sideEffects: None
    admissionReviewVersions: [v1]
";

/// This probe fails while kubelet waits for the API server, so kubelet then starts etcd from the
/// earlier manifest. With kubeadm's own probes, that happens only in a race.
const QUICK_PROBE: &str = "
spec:
  containers:
    - name: etcd
      startupProbe: null
      livenessProbe: {initialDelaySeconds: 0, periodSeconds: 1, failureThreshold: 15}
";

const USE_PATCHES: &str = "
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
patches: {directory: /root/patches}
";

#[test]
#[ignore = "slow"]
fn slow_an_adoption_outwaits_kubelet_and_loses_nothing() {
    let lab = Lab::new();
    let node = boot(&lab, 1, Kubernetes::Current);
    node.sh("mkdir /root/patches");
    node.write("/root/patches/etcd.yaml", QUICK_PROBE);
    node.write(KUBEADM_CONFIG, node.read(KUBEADM_CONFIG) + USE_PATCHES);
    init(&node);
    let before = members(&node);
    kubectl(&node, "create configmap kept").expect_code(0);

    let _server = node.spawn(SILENT_SERVER);
    eventually("the webhook listens", || {
        node.run(": </dev/tcp/127.0.0.1/9443")
    });
    node.write("/root/webhook.yaml", WEBHOOK);
    kubectl(&node, "apply -f /root/webhook.yaml").expect_code(0);
    kubectl(&node, "-n kube-system delete pod etcd-n1 --force").expect_code(0);
    // kubelet makes another at its next periodic sync, within 90 s.
    let limit = Duration::from_secs(180);
    eventually_within(limit, "the webhook holds the mirror pod back", || {
        node.run("ss -tn state established dport = 9443 | grep 127.0.0.1")
    });

    let mut adoption = node.spawn(&format!("kubeboot adopt kubeadm --confirm {CLUSTER}"));
    adoption.expect_success_within(Duration::from_secs(600));
    let logs = adoption.logs();
    assert!(logs.contains("waiting: kubelet has not started"), "{logs}");
    assert!(logs.contains("stopping an etcd that kubelet"), "{logs}");
    assert!(is_adopted(&node));
    assert_eq!(members(&node), before);
    kubectl(&node, "get configmap kept").expect_code(0);
}
