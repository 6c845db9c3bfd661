use super::*;

const MASTER: &str = "cloud: metal\nmaster: true\nclusterId: demo.example.com\n";

fn read(text: &str) -> Result<Settings, String> {
    let fragment = parse_file("config.yaml", text).map_err(|error| error.to_string())?;
    validate::settings(fragment, Host::new(Path::new("/"), false).unwrap(), None)
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (addition, expected) in [
        ("sync_interval: 1m", "line 4: unknown key \"sync_interval\"; the nearest known key is \"syncInterval\""),
        ("syncInterval: soon", "line 4: syncInterval: \"soon\" is not a duration"),
        ("internalIp: 10.0.0", "line 4: internalIp: \"10.0.0\" is not"),
        ("taints:\n- a:NoSchedule\n- b:Never", "line 6: taints[1]: \"b:Never\" is not"),
        (
            "volumes:\n- id: a\n  devise: /dev/x",
            "line 6: volumes[0]: unknown key \"devise\"; the nearest known key is \"device\"",
        ),
        ("volumes:\n- {id: a, device: /a}\n- id: b", "line 6: volumes[1]: volume b needs exactly one of"),
        ("volumes:\n- id: ../x\n  device: /a", "line 5: volumes[0].id: \"../x\" is not a volume ID"),
        (
            "volumes:\n- {id: a, device: /a, tags: {k8s.io/etcd/main: a}}",
            "line 5: volumes[0]: volume a: tag \"k8s.io/etcd/main\"",
        ),
        ("peers: {a: 10.0.0.1, a: 10.0.0.2}", "line 4: peers: a is given twice"),
        ("volumes:\n\t- id: a", "indent with spaces"),
    ] {
        let message = read(&format!("{MASTER}{addition}\n")).unwrap_err();
        assert!(message.starts_with("config.yaml: line ") && message.contains(expected), "{addition}: {message}");
    }
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    for (addition, expected) in [
        ("volumes: [{id: a, device: /x}, {id: b, device: /x}]", "the same device"),
        ("volumes: [{id: a, device: /x, tags: {k8s.io/etcd/mian: a/a}}]", "no well-known ports"),
        ("volumes: [{id: a, device: /x, tags: {k8s.io/etcd/main: 'a/a,b'}}]", "no address"),
        ("etcdClusters: {events: {clientPort: 4001}}", "both port 4001"),
        ("tlsCa: /ca.crt", "go together"),
        ("dns: rfc2136", "needs --dns-server"),
        ("etcdElectionTimeout: 200", "five heartbeat"),
    ] {
        let message = read(&format!("{MASTER}{addition}\n")).unwrap_err();
        assert!(message.contains(expected), "{addition}: {message}");
    }
    assert!(read("# nothing yet\n").unwrap_err().contains("no cloud is named"));
}

#[test]
fn crlf_case_and_stray_spaces_give_the_clean_result() {
    let clean = format!("{MASTER}volumes:\n- id: main\n  device: /dev/x\n  tags:\n    k8s.io/etcd/main: a/a\n");
    let messy = "cloud: Metal\r\nmaster: yes\r\nclusterId: ' Demo.example.com. '\r\nvolumes:\r\n- id: ' main '\r\n  \
                 device: '/dev/x '\r\n  tags:\r\n    'k8s.io/etcd/main ': a / a\r\n";
    assert_eq!(format!("{:?}", read(messy).unwrap()), format!("{:?}", read(&clean).unwrap()));
}
