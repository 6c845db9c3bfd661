//! What someone else's static pod takes for itself: a name, and ports of the host.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::HostPath;

const NAMESPACE: &str = "kube-system";
/// Values can take a hundred times the memory of their text, so a longer manifest is only searched.
const MAX_PARSED_BYTES: usize = 1 << 20;
/// Where etcd listens when it is not told.
const DEFAULT_PORTS: [(&str, u16); 2] = [("listen-client-urls", 2379), ("listen-peer-urls", 2380)];
/// etcd's settings, and then etcd-manager's.
const LISTEN_SETTINGS: [&str; 6] = [
    "listen-client-urls",
    "listen-client-http-urls",
    "listen-peer-urls",
    "listen-metrics-urls",
    "client-urls",
    "peer-urls",
];

/// The name and the host ports that one manifest takes.
#[derive(Debug, Default, PartialEq)]
pub struct PodResources {
    /// Its name, if it is in kube-system. Of a damaged manifest, all that may be its name.
    pub names: BTreeSet<String>,
    pub ports: BTreeSet<u16>,
}

impl PodResources {
    /// `read_file` fetches a configuration file that the pod mounts from the host.
    pub fn parse(text: &str, read_file: impl Fn(&HostPath) -> Option<String>) -> Self {
        let Some(documents) = documents(text) else {
            return Self::from_damaged(text);
        };
        let mut found = Self::default();
        for pod in documents
            .iter()
            .filter(|document| document["kind"] == "Pod")
        {
            if pod["metadata"]["namespace"] == NAMESPACE {
                found
                    .names
                    .extend(pod["metadata"]["name"].as_str().map(str::to_owned));
            }
            let spec = &pod["spec"];
            for container in items(&spec["containers"])
                .iter()
                .chain(items(&spec["initContainers"]))
            {
                found.ports.extend(declared_ports(container, "hostPort"));
                if spec["hostNetwork"] == true {
                    found
                        .ports
                        .extend(declared_ports(container, "containerPort"));
                    found.ports.extend(etcd_ports(spec, container, &read_file));
                }
            }
        }
        found
    }

    /// Someone may be halfway through an edit, and the pod comes back when they are done.
    fn from_damaged(text: &str) -> Self {
        let words = words(text);
        let names = words
            .windows(2)
            .filter(|pair| pair[0] == "name")
            .map(|pair| pair[1].to_owned());
        Self {
            names: names.collect(),
            ports: listeners(&words)
                .into_iter()
                .map(|(_, port)| port)
                .collect(),
        }
    }
}

/// kubelet takes JSON and YAML, whatever the file is called.
pub(super) fn documents(text: &str) -> Option<Vec<Value>> {
    if text.len() > MAX_PARSED_BYTES {
        return None;
    }
    match serde_json::from_str(text) {
        Ok(document) => Some(vec![document]),
        Err(_) => serde_saphyr::from_multiple(text).ok(),
    }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn declared_ports(container: &Value, field: &str) -> Vec<u16> {
    let is_tcp = |port: &&Value| {
        port["protocol"]
            .as_str()
            .is_none_or(|protocol| protocol == "TCP")
    };
    let numbers = items(&container["ports"])
        .iter()
        .filter(is_tcp)
        .filter_map(|port| port[field].as_u64());
    numbers
        .filter_map(|number| u16::try_from(number).ok())
        .collect()
}

/// The ports that etcd's flags, variables or configuration file name, and its defaults.
fn etcd_ports(
    spec: &Value,
    container: &Value,
    read_file: impl Fn(&HostPath) -> Option<String>,
) -> Vec<u16> {
    let arguments = items(&container["command"])
        .iter()
        .chain(items(&container["args"]));
    let mut settings = Vec::from_iter(arguments.filter_map(Value::as_str)).join(" ");
    let runs_etcd = settings
        .split_whitespace()
        .next()
        .is_some_and(|path| path.rsplit('/').next() == Some("etcd"));
    for variable in items(&container["env"]) {
        if let Some(name) = variable["name"].as_str()
            && let Some(value) = variable["value"].as_str()
        {
            settings += &format!(" {name}={value}");
        }
    }
    let config_file = words(&settings)
        .windows(2)
        .find(|pair| setting_name(pair[0]) == "config-file")
        .and_then(|pair| path_on_host(spec, container, pair[1]));
    // etcd ignores its flags when it has such a file.
    if let Some(config) = config_file.and_then(|path| read_file(&path)) {
        settings = config;
    }

    let mut found = listeners(&words(&settings));
    for (setting, port) in DEFAULT_PORTS {
        if runs_etcd && !found.iter().any(|(named, _)| *named == setting) {
            found.push((setting, port));
        }
    }
    found.into_iter().map(|(_, port)| port).collect()
}

/// Where the host keeps the file that the container sees at `path`.
pub(super) fn path_on_host(spec: &Value, container: &Value, path: &str) -> Option<HostPath> {
    items(&container["volumeMounts"]).iter().find_map(|mount| {
        let rest = path.strip_prefix(mount["mountPath"].as_str()?.trim_end_matches('/'))?;
        let volume = items(&spec["volumes"])
            .iter()
            .find(|volume| volume["name"] == mount["name"])?;
        let source: HostPath = volume["hostPath"]["path"].as_str()?.parse().ok()?;
        (rest.is_empty() || rest.starts_with('/')).then(|| source.join(rest))
    })
}

/// Splits a command line, a shell script, YAML and JSON alike into names and values.
fn words(text: &str) -> Vec<&str> {
    let parts = text.split(|letter: char| letter.is_whitespace() || "\"',={}".contains(letter));
    parts
        .map(|word| word.trim_end_matches(':'))
        .filter(|word| !word.is_empty())
        .collect()
}

/// `--listen-peer-urls` and `ETCD_LISTEN_PEER_URLS` are both `listen-peer-urls`.
fn setting_name(word: &str) -> String {
    word.trim_start_matches(['[', '-'])
        .trim_start_matches("ETCD_")
        .to_ascii_lowercase()
        .replace('_', "-")
}

/// Each port in a setting that says where to listen, with that setting.
fn listeners(words: &[&str]) -> Vec<(&'static str, u16)> {
    let mut found = Vec::new();
    let mut setting = None;
    for word in words {
        if word.contains("://") {
            found.extend(setting.zip(port_of(word)));
        } else {
            let name = setting_name(word);
            setting = LISTEN_SETTINGS.into_iter().find(|known| *known == name);
        }
    }
    found
}

fn port_of(url: &str) -> Option<u16> {
    let (_, tail) = url.rsplit_once(':')?;
    tail.split(|letter: char| !letter.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> PodResources {
        let config = "listen-client-urls: https://0.0.0.0:7001\n\"listen-peer-urls\": 'https://0.0.0.0:7002'\n";
        PodResources::parse(text, |path| {
            (path.as_str() == "/srv/conf/etcd.yaml").then(|| config.to_owned())
        })
    }

    fn ports(host_network: bool, container: &str) -> Vec<u16> {
        let volumes = "[{name: conf, hostPath: {path: /srv/conf}}]";
        let spec = format!(
            "{{hostNetwork: {host_network}, volumes: {volumes}, containers: [{{{container}}}]}}"
        );
        parse(&format!("kind: Pod\nspec: {spec}"))
            .ports
            .into_iter()
            .collect()
    }

    #[test]
    fn a_name_counts_in_kube_system_in_any_notation() {
        for (text, is_etcd) in [
            (
                "---\nkind: Pod\nmetadata:\n  name: etcd\n  namespace: kube-system\n",
                true,
            ),
            (
                "{\n\t\"kind\": \"Pod\",\n\t\"metadata\": {\"name\": \"etcd\", \"namespace\": \"kube-system\"}\n}",
                true,
            ),
            (
                "kind: Pod\nmetadata:\n  name: etcd\n   namespace: [kube-system\n",
                true,
            ),
            ("kind: Pod\nmetadata: {name: etcd}", false),
            (
                "kind: Pod\nmetadata: {name: a, namespace: kube-system}\nspec: {containers: [{name: etcd}]}",
                false,
            ),
            (
                "kind: ConfigMap\nmetadata: {name: etcd, namespace: kube-system}",
                false,
            ),
            ("Notes: on etcd: none [", false),
            ("", false),
        ] {
            assert_eq!(parse(text).names.contains("etcd"), is_etcd, "{text}");
        }
    }

    #[test]
    fn the_ports_that_a_pod_would_listen_on_are_found() {
        for (container, expected) in [
            ("command: [etcd]", &[2379, 2380][..]),
            (
                "command: [/bin/etcd, '--listen-client-urls=https://127.0.0.1:1,https://[::1]:2']",
                &[1, 2, 2380],
            ),
            (
                "args: [--listen-metrics-urls, 'http://127.0.0.1:2381/']",
                &[2381],
            ),
            (
                "env: [{name: ETCD_LISTEN_PEER_URLS, value: 'http://0.0.0.0:2380'}]",
                &[2380],
            ),
            (
                "command: [sh, -c, 'exec /etcd-manager --client-urls=https://__name__:4001 --v=6']",
                &[4001],
            ),
            (
                "command: [etcd, --config-file=/c/etcd.yaml], volumeMounts: [{name: conf, mountPath: /c}]",
                &[7001, 7002],
            ),
            (
                "ports: [{containerPort: 3980}, {containerPort: 4001, protocol: UDP}]",
                &[3980],
            ),
            (
                "command: [kube-apiserver, '--etcd-servers=https://127.0.0.1:4001']",
                &[],
            ),
            ("args: ['--advertise-client-urls=https://a:4001']", &[]),
        ] {
            assert_eq!(ports(true, container), expected, "{container}");
        }
    }

    #[test]
    fn a_pod_with_its_own_network_takes_only_its_host_ports() {
        assert_eq!(
            ports(
                false,
                "command: [etcd], ports: [{containerPort: 2380, hostPort: 4001}]"
            ),
            [4001]
        );
    }
}
