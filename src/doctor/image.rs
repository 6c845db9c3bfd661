//! What must not be baked into an image, since every node made from it would share it.

use anyhow::Result;

use super::{fault, fine};
use crate::{
    config::{Cloud, DnsProvider, Settings},
    host::{Entry, Host},
    model::{HostPath, Source},
    reconcile::Finding,
};

/// Where Kubernetes, kops, kubeadm and kubeboot keep such things.
const USUAL_PATHS: [&str; 11] = [
    "/etc/kubernetes",
    "/etc/kubeboot",
    "/etc/default/kubeboot",
    "/srv/kubernetes",
    "/var/lib/kubelet",
    "/var/lib/kops",
    "/var/lib/etcd",
    "/var/etcd",
    "/mnt",
    "/root/.kube",
    "/root/.aws",
];
/// In lowercase: of PEM, a kubeconfig, AWS's files and variables, and a TSIG key.
const KEY_PATTERNS: [&str; 6] = [
    "private key-----",
    "client-key-data:",
    " token: ",
    "secret_access_key",
    "\tsecret \"",
    " secret \"",
];
/// What the agent and kubelet leave on a machine that has run as a node.
const SIGNS_OF_USE: [&str; 4] = [
    "/run/kubeboot/agent.lock",
    "/etc/kubernetes/manifests/etcd.manifest",
    "/var/lib/kubeboot/journal.jsonl",
    "/var/lib/kubelet/pods",
];
const MAX_DEPTH: usize = 8;
const SMALL_FILE: u64 = 256 << 10;

pub fn check(host: &Host, settings: Option<&Settings>) -> Result<Vec<Finding>> {
    let mut places: Vec<_> = USUAL_PATHS.into_iter().map(HostPath::new).collect();
    let mut findings = Vec::new();
    if let Some(settings) = settings {
        places.extend(
            settings
                .certificates
                .supplied
                .iter()
                .flatten()
                .map(|files| files.key.clone()),
        );
        places.extend(settings.kubeconfigs.iter().cloned());
        if let DnsProvider::Rfc2136 { key_file, .. } = &settings.dns.provider
            && host.exists(key_file)?
        {
            findings.push(fault(
                "image",
                format!("it holds a key: {key_file}"),
                "deliver it when the node boots",
            ));
        }
        let mut has_identity = settings.node_name.is_some() || settings.internal_ip.is_some();
        if let Cloud::Metal { volumes, .. } = &settings.cloud {
            has_identity |= volumes.iter().any(|volume| !volume.claims.is_empty());
            places.extend(volumes.iter().filter_map(|volume| {
                if let Source::Directory(path) = &volume.source {
                    Some(path.clone())
                } else {
                    None
                }
            }));
        }
        if has_identity {
            findings.push(fault(
                "image",
                "its config holds a member's identity: a node name, an address or volume tags",
                "give those to each node when it boots",
            ));
        }
    }
    for place in places {
        search(host, &place, MAX_DEPTH, &mut findings)?;
    }
    // A configured path may lie within a usual place.
    findings.sort_by(|one, other| one.detail.cmp(&other.detail));
    findings.dedup();
    if findings.is_empty() {
        return Ok(vec![fine(
            "image",
            "it holds no key, member identity or etcd data",
        )]);
    }
    if let Some(warning) = warning_of_use(host)? {
        for finding in &mut findings {
            *finding = fault(
                &finding.subject.to_string(),
                finding.detail.clone(),
                "leave it: this node is in use",
            );
        }
        findings.insert(0, warning);
    }
    Ok(findings)
}

/// What an image must lose is what a master cannot do without.
fn warning_of_use(host: &Host) -> Result<Option<Finding>> {
    for sign in SIGNS_OF_USE {
        if host.entry(&HostPath::new(sign))?.is_some() {
            return Ok(Some(fault(
                "image",
                format!(
                    "this machine runs or has run as a node ({sign} exists), and --offline is for images"
                ),
                "remove nothing: a node needs its keys and data. Check it without --offline, and bake images from an unused machine",
            )));
        }
    }
    Ok(None)
}

fn search(host: &Host, path: &HostPath, depth: usize, findings: &mut Vec<Finding>) -> Result<()> {
    let mut found = |what: &str| {
        findings.push(fault(
            "image",
            format!("it holds {what}: {path}"),
            "remove it from the image",
        ))
    };
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| path.as_str().ends_with(ending));
    match host.entry(path)? {
        None => return Ok(()),
        Some(Entry::Symlink(target)) if target.contains("/k8s.io/manifests/") => {
            found("a member's identity")
        }
        // A place may be a link to where it really is. Links further down are not followed, since they may loop.
        Some(Entry::Symlink(_)) if depth < MAX_DEPTH => {}
        Some(_) => match host.metadata(path)? {
            Some(_) if ends_with(&["/member/wal", "/member/snap/db"]) => found("etcd data"),
            Some(_) if ends_with(&["/kubeboot/etcd", "/k8s.io/etcd"]) => {
                found("a member's identity")
            }
            Some(directory) if directory.is_dir() && depth > 0 => {
                for name in host.list(path)?.unwrap_or_default() {
                    search(host, &path.join(name), depth - 1, findings)?;
                }
            }
            Some(file) if file.is_file() && file.len() <= SMALL_FILE => {
                let bytes = host.read_up_to(path, SMALL_FILE)?.unwrap_or_default();
                let text = String::from_utf8_lossy(&bytes).to_lowercase();
                if KEY_PATTERNS.iter().any(|mark| text.contains(mark)) {
                    found("a key");
                }
            }
            _ => {}
        },
    }
    Ok(())
}
