//! What must not be baked into an image, since every node made from it would share it.

use anyhow::Result;

use super::{fault, fine};
use crate::{
    config::{Cloud, DnsProvider, Settings},
    host::{Entry, Host},
    model::{HostPath, LocalVolume, Source},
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
/// Lowercase text that betrays a key in PEM, a kubeconfig, AWS's files and variables, or a TSIG key
/// file.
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

/// Searches the usual paths, and those that the settings name, for keys, identities and data.
pub fn check(host: &Host, settings: Option<&Settings>) -> Result<Vec<Finding>> {
    let mut paths = Vec::from(USUAL_PATHS.map(HostPath::new));
    let mut findings = Vec::new();
    if let Some(settings) = settings {
        paths.extend(configured_paths(settings));
        if let DnsProvider::Rfc2136 { key_file, .. } = &settings.dns.provider
            && host.exists(key_file)?
        {
            findings.push(fault(
                "image",
                format!("it holds a key: {key_file}"),
                "deliver it when the node boots",
            ));
        }
        if has_identity(settings) {
            findings.push(fault(
                "image",
                "its config holds a member's identity: a node name, an address or volume tags",
                "give those to each node when it boots",
            ));
        }
    }
    for path in paths {
        search(host, &path, MAX_DEPTH, &mut findings)?;
    }
    // A configured path may lie within a usual one.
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
            *finding = fault("image", &finding.detail, "leave it: this node is in use");
        }
        findings.insert(0, warning);
    }
    Ok(findings)
}

fn metal_volumes(settings: &Settings) -> &[LocalVolume] {
    match &settings.cloud {
        Cloud::Metal { volumes, .. } => volumes,
        _ => &[],
    }
}

/// The keys, kubeconfigs and data directories that the settings name.
fn configured_paths(settings: &Settings) -> Vec<HostPath> {
    let mut paths = Vec::new();
    for files in settings.certificates.supplied.iter().flatten() {
        paths.push(files.key.clone());
    }
    paths.extend(settings.kubeconfigs.iter().cloned());
    for volume in metal_volumes(settings) {
        if let Source::Directory(path) = &volume.source {
            paths.push(path.clone());
        }
    }
    paths
}

/// Whether the settings fit only one node.
fn has_identity(settings: &Settings) -> bool {
    let volumes = metal_volumes(settings);
    let has_tags = volumes.iter().any(|volume| !volume.claims.is_empty());
    settings.node_name.is_some() || settings.internal_ip.is_some() || has_tags
}

/// Warns if this is a node and not an image, since the advice to remove keys and data would destroy
/// it.
fn warning_of_use(host: &Host) -> Result<Option<Finding>> {
    for sign in SIGNS_OF_USE {
        if host.entry(&HostPath::new(sign))?.is_some() {
            return Ok(Some(fault(
                "image",
                format!(
                    "this machine runs or has run as a node ({sign} exists), and --offline is \
                     for images"
                ),
                "remove nothing: a node needs its keys and data. Check it without --offline, and \
                 bake images from an unused machine",
            )));
        }
    }
    Ok(None)
}

fn search(host: &Host, path: &HostPath, depth: usize, findings: &mut Vec<Finding>) -> Result<()> {
    let holds = |what: &str| {
        fault(
            "image",
            format!("it holds {what}: {path}"),
            "remove it from the image",
        )
    };
    let Some(entry) = host.entry(path)? else {
        return Ok(());
    };
    if let Entry::Symlink(target) = entry {
        if target.contains("/k8s.io/manifests/") {
            findings.push(holds("a member's identity"));
            return Ok(());
        }
        // The starting path may be a link. Links below it are not followed, since they may loop.
        if depth < MAX_DEPTH {
            return Ok(());
        }
    }
    let Some(metadata) = host.metadata(path)? else {
        return Ok(());
    };
    let ends_with = |ending: &str| path.as_str().ends_with(ending);
    if ends_with("/member/wal") || ends_with("/member/snap/db") {
        findings.push(holds("etcd data"));
    } else if ends_with("/kubeboot/etcd") || ends_with("/k8s.io/etcd") {
        findings.push(holds("a member's identity"));
    } else if metadata.is_dir() && depth > 0 {
        for name in host.list(path)?.unwrap_or_default() {
            search(host, &path.join(name), depth - 1, findings)?;
        }
    } else if metadata.is_file() && metadata.len() <= SMALL_FILE && holds_key(host, path)? {
        findings.push(holds("a key"));
    }
    Ok(())
}

fn holds_key(host: &Host, path: &HostPath) -> Result<bool> {
    let bytes = host.read_up_to(path, SMALL_FILE)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).to_lowercase();
    Ok(KEY_PATTERNS.iter().any(|pattern| text.contains(pattern)))
}
