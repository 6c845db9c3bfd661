//! The priorities that journald reads from log lines.

use crate::fixtures::*;
use crate::lab::Lab;

#[test]
fn each_line_has_its_priority_only_where_standard_error_is_the_journal() {
    let node = Lab::new().boot(1);
    let log_of = |journal: &str, command: &str| {
        node.sh(&format!(
            ": >/root/log; : >/root/other
             JOURNAL_STREAM=$(stat -c %d:%i {journal}) kubeboot {command} 2>>/root/log >/dev/null || true
             cat /root/log"
        ))
    };
    let log = log_of("/root/log", "run --once --cloud metal --kubeconfig none");
    assert!(log.starts_with("<6>20"), "{log}");

    // Two mistakes make a warning of two lines, and the missing agent an error.
    node.write(CONFIG, "one: 1\ntwo: 2\n");
    let log = log_of("/root/log", "status");
    let starts: Vec<_> = log.lines().map(|line| &line[..3]).collect();
    assert_eq!(starts, ["<4>", "<4>", "<3>"], "{log}");
    let log = log_of("/root/other", "status");
    assert_eq!(log.lines().filter(|it| !it.starts_with('<')).count(), 3);
}
