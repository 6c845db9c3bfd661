//! A kubelet that is still creating etcd's mirror pod when etcd stops.

use std::time::Duration;

use super::fixture::*;
use crate::{
    fixtures::CLUSTER,
    lab::{Kubernetes, Lab, eventually},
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

/// This fails at times, for a fault of the agent: see "Why the pod stays" in `docs/etcd-pod.md`.
#[test]
#[ignore = "slow"]
fn slow_an_adoption_outwaits_kubelet_and_loses_nothing() {
    let lab = Lab::new();
    let node = boot(&lab, 1, Kubernetes::Current);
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

    let mut adoption = node.spawn(&format!("kubeboot adopt kubeadm --confirm {CLUSTER}"));
    adoption.expect_success_within(Duration::from_secs(600));
    let logs = adoption.logs();
    assert!(logs.contains("waiting: kubelet has not started"), "{logs}");
    assert!(is_adopted(&node));
    assert_eq!(members(&node), before);
    kubectl(&node, "get configmap kept").expect_code(0);
}
