//! Files as editors and people save them give the tidy file's result, or a message that names the
//! cause.

use crate::fixtures::*;
use crate::formats::{VOLUME, stored_master};
use crate::lab::Node;

/// Each `retyped` replacement must leave the plan as it is. Each `mistyped` one must be refused
/// with its cause.
fn expect_same_plan_or_cause(
    node: &Node,
    path: &str,
    retyped: &[(&str, &str)],
    mistyped: &[(&str, &str, &str)],
) {
    let tidy = node.read(path);
    let expected = node.run("kubeboot plan").expect_code(1).stdout;
    let plan_with = |content: &[u8]| {
        node.write(path, content);
        node.run("kubeboot plan")
    };
    let windows = format!("\u{feff}{}", tidy.replace('\n', "\r\n"));
    let mut same = vec![
        windows.clone(),
        format!("---\n{}", tidy.trim_end()),
        tidy.replace('\n', " \t\n\n").replace(": ", ":\t"),
    ];
    let mut all_retyped = tidy.clone();
    for (from, to) in retyped {
        assert!(all_retyped.contains(from), "no {from:?} in {all_retyped}");
        all_retyped = all_retyped.replace(from, to);
    }
    same.push(all_retyped);
    for text in same {
        assert_eq!(plan_with(text.as_bytes()).stdout, expected, "{text:?}");
    }
    let mut refused: Vec<(Vec<u8>, _)> = vec![
        (
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "save it as UTF-8",
        ),
        (
            [b"\n# caf\xe9\n", tidy.as_bytes()].concat(),
            "line 2 is not UTF-8 text; save it as UTF-8",
        ),
    ];
    for (from, to, cause) in mistyped {
        refused.push((tidy.replace(from, to).into_bytes(), *cause));
    }
    for (bytes, cause) in refused {
        plan_with(&bytes).expect_says(path).expect_says(cause);
    }
    node.write(path, tidy);
}

#[test]
fn a_config_or_a_spec_is_read_as_meant_or_refused_with_the_cause() {
    let node = stored_master();
    expect_same_plan_or_cause(
        &node,
        CONFIG,
        &[
            (CLUSTER, "Demo.Example.COM."),
            ("metal", "Metal"),
            ("true", "YES"),
            ("a/a", "' a / a '"),
            ("id: main", "id: ' main '"),
        ],
        &[
            ("  - ", "\t- ", "tabs disallowed"),
            ("cloud", "Cloud", "the nearest known key is \"cloud\""),
            ("a/a", "A/A", "lowercase"),
        ],
    );
    expect_same_plan_or_cause(
        &node,
        &format!("{VOLUME}/k8s.io/etcd/main.yaml"),
        &[("formatVersion: 1\n", ""), ("\n- a", " [ ' a', ]")],
        &[
            ("\n- a", "\n\t- a", "tabs disallowed"),
            (
                "nodeName:",
                "nodename:",
                "the nearest known key is \"nodeName\"",
            ),
        ],
    );
    let from_a_crlf_file = "KUBEBOOT_ETCD_BACKUP_STORE=$'file:///share/backups\\r' \
                            KUBEBOOT_V=$'0\\r' kubeboot backup list main";
    assert_eq!(
        node.sh(from_a_crlf_file),
        node.sh("kubeboot backup list main")
    );
}
