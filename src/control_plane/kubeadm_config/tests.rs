//! The operator's documents, as they are completed or refused.

use super::{invariants::completed, *};

const HEAD: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";

#[test]
fn what_is_left_open_is_filled_in_and_what_is_given_stays() {
    let config = completed(&format!(
        "{HEAD}controlPlaneEndpoint: lb.test:443\napiServer: {{certSANs: [lb.test]}}\n\
         proxy: {{disabled: yes}}\n"
    ))
    .unwrap();
    for (path, expected) in [
        ("controlPlaneEndpoint", json!("lb.test:443")),
        ("apiServer.certSANs", json!(["lb.test", "api.test"])),
        ("etcd.external.endpoints.1", json!("https://b:4001")),
        (
            "apiServer.extraArgs.0.value",
            json!("/events#https://a:4002;https://b:4002"),
        ),
    ] {
        assert_eq!(config.get(CLUSTER, path), Some(&expected), "{path}");
    }
    assert_eq!(config.addons(), ["coredns"]);
}

#[test]
fn text_stays_text_in_the_file_for_kubeadm() {
    let text = format!("{HEAD}clusterName: \"a\\n---\\nkind: X\"\n");
    invariants::kubeadm_config(&text);
    let config = completed(&text).unwrap();
    let file = config
        .init_file(&"1.34.3".parse().unwrap(), &HostPath::new(PKI))
        .unwrap();
    let read = yaml::parse_documents("file", &file).unwrap();
    assert_eq!(read.len(), 2);
    assert_eq!(read[0]["clusterName"], "a\n---\nkind: X");
    assert_eq!(read[0]["kubernetesVersion"], "v1.34.3");
    assert_eq!(read[1]["nodeRegistration"]["name"], "no");
}

#[test]
fn only_a_change_of_meaning_changes_the_digest() {
    let digest = |text: &str| completed(text).unwrap().digest();
    let tidy = format!("{HEAD}clusterName: a\nimageRepository: b\n");
    let upgrade = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\n";
    for same in [
        format!("---\n# A comment\n{HEAD}imageRepository: 'b'\nclusterName: a\n---\n"),
        tidy.replace('\n', "\r\n"),
        format!("{tidy}kubernetesVersion: v1.34.3\n---\n{upgrade}"),
    ] {
        assert_eq!(digest(&same), digest(&tidy), "{same}");
    }
    assert_ne!(digest(&tidy.replace(": b", ": c")), digest(&tidy));
}

#[test]
fn what_kubeboot_must_own_or_cannot_read_is_refused_with_the_cause() {
    let init = HEAD.replace("Cluster", "Init");
    for (text, cause) in [
        (format!("{HEAD}etcd: {{local: {{}}}}"), "remove etcd.local"),
        (
            format!("{HEAD}etcd: {{external: {{endpoints: [x]}}}}"),
            "remove etcd.external.endpoints",
        ),
        (format!("{HEAD}certificatesDir: /x"), "must be /etc/"),
        (format!("{HEAD}kubernetesVersion: 1.34"), "whole version"),
        (format!("{HEAD}certificateValidityPeriod: 5s"), "a minute"),
        (format!("{HEAD}apiServer: none"), "must be a mapping"),
        (format!("{HEAD}---\n{HEAD}"), "two of the kind"),
        (HEAD.replace("beta4", "beta3"), "kubeadm config migrate"),
        (HEAD.replace("Cluster", "Clutser"), "none of kubeadm's"),
        (
            format!("{init}localAPIEndpoint: {{advertiseAddress: 1.2.3.4}}"),
            "placeholder",
        ),
        (
            format!("{init}bootstrapTokens: [{{token: abcdef.0123456789abcdef}}]"),
            "placeholder",
        ),
        ("# Nothing\n".to_owned(), "it is empty"),
        ("- a list".to_owned(), "has no kind"),
        (format!("{HEAD}dns:\n\tdisabled: true"), "line 4"),
    ] {
        let error = format!("{:#}", completed(&text).err().unwrap());
        assert!(error.contains(cause), "{text}: {error}");
    }
}
