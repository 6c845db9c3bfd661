//! An etcd that hangs but keeps its connections, as the other masters' API servers meet it.

use super::*;
use crate::lab::throughout;

/// Enough for each of the three members to be asked twice.
const WRITES: usize = 6;

fn count_failed_writes(masters: &Masters) -> usize {
    let mut failed = 0;
    for _ in 0..WRITES {
        let name = format!("probe-{:x}", fastrand::u32(..));
        let create = format!("create configmap {name} --request-timeout 3s");
        if !masters.kubectl("a", &create).succeeded() {
            failed += 1;
        }
    }
    failed
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_hung_member_is_named_and_holds_up_some_api_requests_until_they_go_round_it() {
    let mut masters = masters_on(Platform::Metal, Kubernetes::Current)
        .with("syncInterval", "5s")
        .three();
    masters.start_agents("a,b,c");
    masters.wait_until_ready("a,b,c");
    masters.wait_until_converged("a,b,c");

    masters.node("b").sh("pkill -STOP -x etcd");
    let node = masters.node("a");
    wait_for_status(node, "control-plane", "waiting", "");
    // Most of the API server's own checks pass meanwhile.
    throughout(Duration::from_secs(8), "control-plane is not ok", || {
        status(node, "control-plane", "ok", "").is_err()
    });
    let failed = count_failed_writes(&masters);
    assert!(0 < failed && failed < WRITES, "{failed} failed");
    masters.wait_for_status("a", "waiting", "for every voter to serve: b");
    eventually_within(Duration::from_secs(300), "every write succeeds", || {
        count_failed_writes(&masters) == 0
    });
    wait_for_status(node, "control-plane", "ok", "");
    masters.kubeboot("a", "status").expect_code(1);

    masters.node("b").sh("pkill -CONT -x etcd");
    masters.wait_until_converged("a,b,c");
}
