//! `kubeboot etcd rejoin` on members that serve.

use std::thread;

use super::*;

#[test]
fn a_rejoin_shows_in_status_at_once_and_two_at_once_keep_the_quorum() {
    let masters = Masters::on(Platform::Metal)
        .with("syncInterval", "10m")
        .three()
        .running();
    let before = masters.wait_for_voters("a,b,c");
    masters.wait_for_status("c", "ok", "voters: a, b, c");
    let writer = Writer::start(masters.node("a"));
    let rejoin = format!("kubeboot etcd rejoin main --confirm {CLUSTER}");

    masters.make_leader("c", "a,b,c");
    masters.node("c").run(&rejoin).expect_code(0);
    masters
        .agent("c")
        .wait_for_log(&["etcd/main", "as learner"]);
    expect_whole(&masters, &writer);
    assert_ne!(masters.wait_for_voters("a,b,c")["c"], before["c"]);

    let outputs = thread::scope(|scope| {
        let nodes = [masters.node("b"), masters.node("c")];
        nodes
            .map(|node| scope.spawn(|| node.run(&rejoin)))
            .map(|command| command.join().unwrap())
    });
    assert!(
        outputs.iter().any(|output| output.succeeded()),
        "{}{}",
        outputs[0],
        outputs[1]
    );
    expect_whole(&masters, &writer);
    assert_eq!(masters.wait_for_voters("a,b,c")["a"], before["a"]);
    assert!(
        !masters.logs().contains("lost its quorum"),
        "{}",
        masters.logs()
    );
}
