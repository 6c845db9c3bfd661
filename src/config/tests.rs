//! Config files that are right, untidy or wrong.

use proptest::prelude::*;

use super::invariants::{self, read};
use crate::model::{join, seeded};

const MASTER: &str = "cloud: metal\nmaster: true\nclusterId: demo.example.com\n";

#[test]
fn each_mistake_is_named_with_its_line() {
    for (addition, expected) in [
        (
            "sync_interval: 1m",
            "line 4: unknown key \"sync_interval\"; the nearest known key is \"syncInterval\"",
        ),
        (
            "HCLOUD_TOKEN=secret",
            "line 4: HCLOUD_TOKEN belongs in the credentials file",
        ),
        (
            "stateStore: hos://me:secret@bucket",
            "must hold no user or password",
        ),
        (
            "syncInterval: soon",
            "line 4: syncInterval: \"soon\" is not a duration",
        ),
        (
            "internalIp: 10.0.0",
            "line 4: internalIp: \"10.0.0\" is not",
        ),
        (
            "taints:\n- a:NoSchedule\n- b:Never",
            "line 6: taints[1]: \"b:Never\" is not",
        ),
        (
            "volumes:\n- id: a\n  devise: /dev/x",
            "line 6: volumes[0]: unknown key \"devise\"; the nearest known key is \"device\"",
        ),
        (
            "volumes:\n- {id: a, device: /a}\n- id: b",
            "line 6: volumes[1]: volume b needs exactly one of",
        ),
        (
            "volumes:\n- id: ../x\n  device: /a",
            "line 5: volumes[0].id: \"../x\" is not a volume ID",
        ),
        (
            "volumes:\n- {id: a, device: /a, tags: {k8s.io/etcd/main: a}}",
            "line 5: volumes[0]: volume a: tag \"k8s.io/etcd/main\"",
        ),
        (
            "volumes:\n- {id: a, device: /a, tags: {k8s.io/etcd/main: a/a,b,c}}",
            "tag \"b\" has no value; put a list",
        ),
        (
            "peers: {a: 10.0.0.1, a: 10.0.0.2}",
            "line 4: peers: a is given twice",
        ),
        (
            "v:\u{a0}4\ndns: none",
            r#"line 4: simple key expected ':', in "v:\u{a0}4""#,
        ),
        ("volumes:\n\t- id: a", "tabs disallowed"),
        (
            "etcdClusters: {main: {extraConfig: {data-dir: /x}}}",
            "line 4: etcdClusters.main.extraConfig: kubeboot must own etcd's data-dir",
        ),
        (
            "etcdClusters: {main: {extraConfig: {Data-Dir: /x}}}",
            "is not a key of etcd's file",
        ),
        (
            "etcdClusters: {main: {extraConfig: {--snapshot-count: 1}}}",
            "is not a key of etcd's file",
        ),
        (
            "etcdClusters: {main: {extraConfig: {feature-gates: CompactHashCheck=false}}}",
            "must own etcd's feature gate",
        ),
        ("etcdClusters: {main: {autoCompaction: 8}}", "such as 8h"),
        (
            "etcdClusters: {main: {extraNames: [a b]}}",
            "not a DNS name",
        ),
        (
            "controlPlane: {kubernetesVersion: 1.34}",
            "not a whole version",
        ),
        ("controlPlane: {kubeadmconfig: /k}", "is \"kubeadmConfig\""),
        (
            "controlPlane: {version: 1.34.3}",
            "is \"kubernetesVersion\"",
        ),
        ("kubeadmConfig: /k", "indented under controlPlane"),
        ("controlPlane: true", "or {} for the defaults"),
        ("etcdClusters: {main: {autoCompaction: 5M}}", "months"),
        ("etcdClusters: {main: {extraNames: 'a.test, b_'}}", "b_"),
    ] {
        let message = read(&format!("{MASTER}{addition}\n")).unwrap_err();
        assert!(
            message.starts_with("config.yaml: line ") && message.contains(expected),
            "{addition}: {message}"
        );
    }
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    for (addition, expected) in [
        (
            "volumes: [{id: a, device: /x}, {id: b, device: /x}]",
            "the same device",
        ),
        (
            "volumes: [{id: a, device: /x, tags: {k8s.io/etcd/mian: a/a}}]",
            "no well-known ports",
        ),
        (
            "volumes: [{id: a, device: /x, tags: {k8s.io/etcd/main: 'a/a,b'}}]",
            "no address",
        ),
        (
            "etcdClusters: {events: {clientPort: 4001}}",
            "both port 4001",
        ),
        ("tlsCa: /ca.crt", "go together"),
        ("controlPlane:\netcdPlainHttp: true", "contradicts"),
        ("controlPlane: {}\nrootfs: /host", "needs --containerized"),
        ("dns: rfc2136", "needs --dns-server"),
        ("etcdElectionTimeout: 200", "five heartbeat"),
    ] {
        let message = read(&format!("{MASTER}{addition}\n")).unwrap_err();
        assert!(message.contains(expected), "{addition}: {message}");
    }
    assert!(
        read("cloud: metal\nvolumes: [{id: a, device: /x}]\n")
            .unwrap_err()
            .contains("set `master: true`")
    );
    assert!(
        read("# nothing yet\n")
            .unwrap_err()
            .contains("no cloud is named")
    );
}

#[test]
fn crlf_case_and_stray_spaces_give_the_clean_result() {
    let clean = format!(
        "{MASTER}volumes:\n- id: main\n  device: /dev/x\n  tags:\n    k8s.io/etcd/main: a/a\n"
    );
    let messy = "cloud: Metal\r\nmaster: yes\r\nclusterId: ' Demo.example.com. '\r\nvolumes:\r\n\
                 - id: ' main '\r\n  device: '/dev/x '\r\n  tags:\r\n    'k8s.io/etcd/main ': a \
                 / a\r\n";
    assert_eq!(
        format!("{:?}", read(messy).unwrap()),
        format!("{:?}", read(&clean).unwrap())
    );
}

#[test]
fn every_number_reads_the_same_in_quotes() {
    let plain = "v: <4>\netcdHeartbeatInterval: <200>\netcdElectionTimeout: <2000>\npeerPort: \
                 <3999>\netcdClusters: {x: {clientPort: <1>, peerPort: <2>, metricsPort: <3>, \
                 quotaBytes: <8589934592>}}\n";
    let quoted = |quote| read(&format!("{MASTER}{}", plain.replace(['<', '>'], quote))).unwrap();
    assert_eq!(quoted("\"").etcd.election_ms, 2000);
    assert_eq!(format!("{:?}", quoted("\"")), format!("{:?}", quoted("")));
    assert_eq!(
        read(&format!("{MASTER}peerPort: 0x1000"))
            .unwrap()
            .etcd
            .peer_port,
        4096
    );
    for wrong in ["0", "'0'", "-1", "65536", "1.5", "1s", "'1,000'", "[1]"] {
        let message = read(&format!("{MASTER}peerPort: {wrong}")).unwrap_err();
        assert!(
            message.contains("line 4: peerPort: ") && message.contains("from 1 to 65535"),
            "{message}"
        );
    }
}

#[test]
fn minutes_and_months_are_not_guessed_where_a_mix_up_costs_backups() {
    let backups = |line: &str| read(&format!("{MASTER}{line}")).map(|settings| settings.backups);
    for unclear in ["6m", "6 m", "1y6m", "120m", "3m 2w", "6m15d"] {
        let message = backups(&format!("etcdBackupRetention: {unclear}")).unwrap_err();
        assert!(
            message.contains("line 4: etcdBackupRetention: ") && message.contains("`months`"),
            "{message}"
        );
    }
    for (clear, minutes) in [
        ("6months", 263_001),
        ("6M", 263_001),
        ("180d", 259_200),
        ("90min", 90),
        ("1h30m", 90),
        ("2880m", 2880),
    ] {
        let retention = backups(&format!("etcdBackupRetention: {clear}"))
            .unwrap()
            .retention;
        assert_eq!(retention.as_secs() / 60, minutes, "{clear}");
    }
    assert!(
        backups("etcdBackupInterval: 15M")
            .unwrap_err()
            .contains("`m` for minutes")
    );
    assert_eq!(
        backups("etcdBackupInterval: 15m")
            .unwrap()
            .interval
            .as_secs(),
        900
    );
    assert!(backups("etcdBackupInterval: 1month").is_ok());
}

#[test]
fn every_wrong_key_is_reported_at_once() {
    let text = "cloud: linode\nmastr: true\nv: 4\nvolumes:\n- id: a\n  devise: /x\ndns: hosts\n\
                taints: [a:Never]\n";
    let message = read(text).unwrap_err();
    let places: Vec<_> = message
        .lines()
        .map(|line| line.split(": ").nth(1).unwrap())
        .collect();
    assert_eq!(
        places,
        ["line 1", "line 2", "line 6", "line 8"],
        "{message}"
    );
    assert_eq!(
        read(&join((0..1000).map(|n| format!("key{n}: 1")), "\n"))
            .unwrap_err()
            .lines()
            .count(),
        20
    );
}

#[test]
fn every_contradiction_is_reported_at_once() {
    let text = "cloud: metal\nmaster: true\ntlsCa: /ca\ndns: rfc2136\npeerPort: 4001\nvolumes: \
                [{id: a, device: /x}, {id: b, device: /x, tags: {k8s.io/etcd/main: 'a/a,b,c'}}]";
    let message = read(text).unwrap_err();
    let expected = [
        "--cluster-id",
        "same device",
        "for b, c",
        "port 4001",
        "go together",
        "--dns-server",
        "--dns-tsig",
    ];
    assert_eq!(message.lines().count(), expected.len(), "{message}");
    assert!(
        message
            .lines()
            .zip(expected)
            .all(|(line, part)| line.contains(part)),
        "{message}"
    );
}

#[test]
fn aliases_work_within_the_limits() {
    let aliased = read(&format!(
        "{MASTER}etcdImage: &i a:1\netcdClusters: {{main: &c {{image: *i}}, events: *c}}"
    ))
    .unwrap();
    assert!(
        aliased
            .etcd
            .clusters
            .values()
            .all(|cluster| cluster.image == "a:1".parse().ok())
    );
    assert!(
        read("channels: &a [*a]")
            .unwrap_err()
            .contains("inside its anchor")
    );
}

/// Lines that are each right, and that may contradict one another.
fn settings() -> impl Strategy<Value = Vec<&'static str>> {
    let lines = vec![
        "peerPort: 2390",
        "etcdClusters: {x: {clientPort: 1, peerPort: 2390, metricsPort: 3}}",
        "peers: {b: 10.0.0.2}",
        "volumes: [{id: a, device: /a, tags: {k8s.io/etcd/x: 'a/a,b'}}]",
        "taints:\n- a:NoSchedule",
        "syncInterval: 90s",
    ];
    prop::sample::subsequence(lines, 0..=6).prop_shuffle()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn order_comments_and_line_endings_change_nothing(
        mut lines in settings(),
        newline in "[ \t]?( # a: b)?\r?\n\n?",
    ) {
        let typed = (MASTER.to_owned() + &join(&lines, "\n")).replace('\n', &newline);
        lines.sort();
        let tidy = MASTER.to_owned() + &join(lines, "\n");
        invariants::config_file(&typed);
        prop_assert_eq!(format!("{:?}", read(&typed)), format!("{:?}", read(&tidy)));
    }
}
