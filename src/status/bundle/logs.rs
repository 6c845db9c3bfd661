//! The ends of the agent's and etcd's logs.

use std::{cmp::Reverse, collections::BTreeSet};

use anyhow::{Result, ensure};

use crate::{
    host::Host,
    model::HostPath,
    static_pod::{LOG_LINKS, POD_LOGS},
};

/// Of each log.
const LOG_LIMIT: u64 = 2 << 20;
const MAX_POD_LOGS: usize = 12;
/// How the names of our pods start, those of kops' etcd-manager too.
const PODS: [&str; 2] = ["etcd-", "kubeboot-"];

/// What journald holds of `kubeboot.service`.
pub fn unit_log(host: &Host) -> Result<String> {
    // A damaged journal can keep journalctl busy long after this command has ended.
    let command = "20 journalctl --unit kubeboot --lines 10000 --output short-iso --utc --quiet";
    let arguments: Vec<_> = command.split(' ').collect();
    let output = host.query_end("timeout", &arguments, LOG_LIMIT)?;
    let text = output.expect(&[0])?.stdout;
    ensure!(!text.is_empty(), "journald has nothing from the unit");
    Ok(from_a_whole_line(text))
}

/// The newest logs of etcd's pods and of the agent's, each with a name for it.
pub fn pod_logs(host: &Host) -> Result<Vec<(String, Result<String>)>> {
    let mut logs = Vec::from_iter(find_pod_logs(host)?);
    ensure!(!logs.is_empty(), "kubelet keeps no log of etcd");
    logs.sort_by_cached_key(|log| Reverse(host.modified(log)));
    let read = |log: &HostPath| {
        let mut last_parts: Vec<_> = log.as_str().rsplit('/').take(3).collect();
        last_parts.reverse();
        let text = host.read_end(log, LOG_LIMIT).map(from_a_whole_line);
        (last_parts.join("/"), text)
    };
    Ok(logs.iter().take(MAX_POD_LOGS).map(read).collect())
}

/// The links lead to a `podLogsDir` elsewhere, and the directories have earlier containers too.
fn find_pod_logs(host: &Host) -> Result<BTreeSet<HostPath>> {
    let is_ours = |pod: &str| PODS.iter().any(|start| pod.starts_with(start));
    let mut logs = BTreeSet::new();
    for (name, link) in entries(host, &HostPath::new(LOG_LINKS))? {
        if is_ours(&name) && name.contains("_kube-system_") {
            logs.extend(host.resolve(&link));
        }
    }
    for (name, pod) in entries(host, &HostPath::new(POD_LOGS))? {
        if !name.strip_prefix("kube-system_").is_some_and(is_ours) {
            continue;
        }
        for (_, container) in entries(host, &pod).unwrap_or_default() {
            for (name, log) in entries(host, &container).unwrap_or_default() {
                if name.ends_with(".log") {
                    logs.extend(host.resolve(&log));
                }
            }
        }
    }
    Ok(logs)
}

fn entries(host: &Host, directory: &HostPath) -> Result<Vec<(String, HostPath)>> {
    let names = host.list(directory)?.unwrap_or_default().into_iter();
    Ok(names.map(|it| (it.clone(), directory.join(it))).collect())
}

/// A log that was cut may start in the middle of a secret, which then has no shape to know it by.
fn from_a_whole_line(text: String) -> String {
    if (text.len() as u64) < LOG_LIMIT {
        return text;
    }
    text.split_once('\n').unwrap_or_default().1.to_owned()
}
