//! Reading the control plane's files, on the host and on the volumes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kube::config::Kubeconfig;

use super::{
    keys::{self, Keys, Pair, Role},
    kubeadm_config::KubeadmConfig,
    paths::{self, Component},
    progress::{FORMAT_VERSION, Progress, VersionNote},
};
use crate::{
    host::Host,
    model::{HostPath, KubernetesVersion, Mount, yaml},
    x509::{Bundle, Fingerprint, Validity},
};

/// The files as they are now.
#[derive(Default)]
pub struct Files {
    /// The whole pairs in kubeadm's directory.
    pub host_keys: Keys,
    /// The one file that is there of any other pair, and its text.
    pub halves: BTreeMap<Role, (HostPath, String)>,
    /// That of `main` comes first. A volume has all the keys, or none.
    pub volumes: Vec<(Mount, Keys)>,
    pub volume_version: Option<KubernetesVersion>,
    pub progress: Option<Progress>,
    pub manifests: BTreeMap<Component, String>,
    /// When each of kubeadm's certificates expires. `None` if it is missing or damaged.
    pub expiries: Vec<(HostPath, Option<Timestamp>)>,
    /// kubelet's kubeconfig names the certificate that kubelet renews by itself.
    pub kubelet_is_final: bool,
    pub has_rotated_certificate: bool,
    pub has_instance_config: bool,
    /// A file that the API server needs for etcd, and that is not there.
    pub missing_etcd_file: Option<HostPath>,
    pub etcd_cas: Vec<Fingerprint>,
}

impl Files {
    /// `volumes` starts with that of `main`.
    pub fn read(host: &Host, volumes: Vec<Mount>, config: &KubeadmConfig) -> Result<Self> {
        let mut files = Self {
            progress: read_versioned(host, &HostPath::new(paths::PROGRESS))?,
            has_rotated_certificate: host.exists(&HostPath::new(paths::ROTATED_CERTIFICATE))?,
            has_instance_config: host.exists(&HostPath::new(paths::INSTANCE_CONFIG))?,
            kubelet_is_final: kubelet_is_final(host)?,
            expiries: read_expiries(host),
            ..Self::default()
        };
        files.read_host_keys(host)?;
        files.read_volumes(host, volumes)?;
        for component in Component::ALL {
            if let Some(text) = host.read_text(&component.manifest())? {
                files.manifests.insert(component, text);
            }
        }
        let [etcd_ca, ..] = config.etcd_files();
        if let Some(text) = host.read_text(&etcd_ca)? {
            files.etcd_cas = Bundle::parse(&text).context(etcd_ca)?.fingerprints;
        }
        for path in config.etcd_files() {
            if !host.exists(&path)? {
                files.missing_etcd_file = Some(path);
            }
        }
        Ok(files)
    }

    fn read_host_keys(&mut self, host: &Host) -> Result<()> {
        for role in Role::ALL {
            let [public_path, private_path] = role.files(&HostPath::new(paths::PKI));
            match (
                host.read_text(&public_path)?,
                host.read_text(&private_path)?,
            ) {
                (Some(public), Some(private)) => {
                    let pair = Pair { public, private };
                    let checked = pair.check(role);
                    checked.with_context(|| format!("{public_path} with {private_path}"))?;
                    self.host_keys.insert(role, pair);
                }
                (Some(text), None) => self.halves.extend([(role, (public_path, text))]),
                (None, Some(text)) => self.halves.extend([(role, (private_path, text))]),
                (None, None) => {}
            }
        }
        Ok(())
    }

    fn read_volumes(&mut self, host: &Host, volumes: Vec<Mount>) -> Result<()> {
        if let Some(main) = volumes.first() {
            let note: Option<VersionNote> = read_versioned(host, &paths::version_on(main))?;
            self.volume_version = note.map(|note| note.kubernetes_version);
        }
        for mount in volumes {
            let path = paths::keys_on(&mount);
            let keys = match host.read_text(&path)? {
                Some(text) => keys::parse(path.as_str(), &text)?,
                None => Keys::new(),
            };
            host.check_still_mounted(&mount)?;
            self.volumes.push((mount, keys));
        }
        Ok(())
    }

    /// Whether the keys have been settled for this node's volumes.
    pub fn has_keys_on_a_volume(&self) -> bool {
        self.volumes.iter().any(|(_, keys)| !keys.is_empty())
    }

    /// What kubelet makes of a manifest, to which comments and layout do not matter.
    pub fn pod(&self, component: Component) -> Option<serde_json::Value> {
        let manifest = self.manifests.get(&component)?;
        let mut pod: serde_json::Value = serde_saphyr::from_str(manifest).ok()?;
        pod.sort_all_objects();
        Some(pod)
    }

    /// The tag of a component's image, which also shows an upgrade that was made by hand.
    pub fn manifest_version(&self, component: Component) -> Option<KubernetesVersion> {
        let pod = self.pod(component)?;
        let image = pod.pointer("/spec/containers/0/image")?.as_str()?;
        let (_, tag) = image.rsplit_once(':')?;
        tag.replace('_', "+").parse().ok()
    }
}

/// The operator's documents; none if no file is named.
pub fn read_config(host: &Host, path: Option<&HostPath>) -> Result<KubeadmConfig> {
    let Some(path) = path else {
        return Ok(KubeadmConfig::default());
    };
    let text = host.read_text(path)?;
    let text = text.with_context(|| format!("{path} does not exist"))?;
    KubeadmConfig::parse(path, &text)
}

/// The CAs that the API server read when it started. `None` while it is set up or restarted.
pub fn etcd_cas_in_use(host: &Host) -> Result<Option<Vec<Fingerprint>>> {
    let progress: Option<Progress> = read_versioned(host, &HostPath::new(paths::PROGRESS))?;
    let at_rest = progress.filter(|progress| progress.rollout.is_none());
    Ok(at_rest.map(|progress| progress.etcd_cas))
}

pub fn kubelet_is_final(host: &Host) -> Result<bool> {
    let text = host.read_text(&HostPath::new(paths::KUBELET_KUBECONFIG))?;
    Ok(text.is_some_and(|text| text.contains(paths::ROTATED_CERTIFICATE)))
}

fn read_versioned<T: serde::de::DeserializeOwned>(
    host: &Host,
    path: &HostPath,
) -> Result<Option<T>> {
    let Some(text) = host.read_text(path)? else {
        return Ok(None);
    };
    yaml::parse_versioned(path, &text, FORMAT_VERSION).map(Some)
}

/// A file that cannot be read counts as damaged, since it is mended by issuing it again.
fn read_expiries(host: &Host) -> Vec<(HostPath, Option<Timestamp>)> {
    let read = |path: &HostPath| host.read_text(path).ok().flatten();
    let expiry = |pem: Option<String>| Some(Validity::of(&pem?).ok()?.expires);
    let mut expiries = Vec::new();
    for stem in paths::LEAVES {
        let path = HostPath::new(paths::PKI).join(format!("{stem}.crt"));
        expiries.push((path.clone(), expiry(read(&path))));
    }
    for name in paths::KUBECONFIGS {
        let path = HostPath::new(paths::KUBERNETES).join(name);
        let certificate = read(&path).and_then(|text| embedded_certificate(&text));
        expiries.push((path, expiry(certificate)));
    }
    expiries
}

fn embedded_certificate(kubeconfig: &str) -> Option<String> {
    let user = Kubeconfig::from_yaml(kubeconfig).ok()?.auth_infos.pop()?;
    let encoded = user.auth_info?.client_certificate_data?;
    String::from_utf8(STANDARD.decode(encoded).ok()?).ok()
}
