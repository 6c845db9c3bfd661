//! The operator's kubeadm documents, completed with what kubeboot knows. Nothing here does I/O.

mod document;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use document::{add, default, get, place, text};
use serde_json::{Value, json};

use super::paths::{Component, PKI};
use crate::{
    model::{DnsName, ETCD_HOSTS_FILE, HostPath, KubernetesVersion, yaml},
    x509::sha256,
};

/// kubeadm reads this from 1.31 on.
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const INIT: &str = "InitConfiguration";
const CLUSTER: &str = "ClusterConfiguration";
const UPGRADE: &str = "UpgradeConfiguration";
/// The kinds of kubeadm's own API group, and then those of the components.
const KINDS: [&str; 7] = [
    INIT,
    CLUSTER,
    UPGRADE,
    "JoinConfiguration",
    "ResetConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
];
const ETCD_FILES: [(&str, &str); 3] = [
    ("caFile", "/etc/kubernetes/pki/etcd/ca.crt"),
    ("certFile", "/etc/kubernetes/pki/apiserver-etcd-client.crt"),
    ("keyFile", "/etc/kubernetes/pki/apiserver-etcd-client.key"),
];
/// Services, tokens and pods depend on these, so a cluster keeps what it was set up with.
const FIXED_SETTINGS: [(&str, &str); 2] = [
    ("networking.serviceSubnet", "10.96.0.0/12"),
    ("networking.dnsDomain", "cluster.local"),
];
/// What `kubeadm config print init-defaults` leaves to be filled in.
const PLACEHOLDERS: [(&str, &str); 2] = [
    ("localAPIEndpoint.advertiseAddress", "1.2.3.4"),
    ("bootstrapTokens.0.token", "abcdef.0123456789abcdef"),
];
const USUAL_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// This master, and the name under which the masters are reached.
#[derive(Clone)]
pub struct Machine {
    pub node_name: String,
    pub address: IpAddr,
    pub api_name: DnsName,
}

/// The client URLs of every member.
pub struct EtcdUrls {
    pub main: Vec<String>,
    /// Empty if there is no such cluster.
    pub events: Vec<String>,
}

/// kubeadm's documents, by kind.
#[derive(Clone, Default)]
pub struct KubeadmConfig(BTreeMap<String, Value>);

impl KubeadmConfig {
    /// Reads the operator's file. kubeadm checks whatever kubeboot does not depend on.
    pub fn parse(file: &HostPath, text: &str) -> Result<Self> {
        let mut config = Self::default();
        for document in yaml::parse_documents(file, text)? {
            config.insert(document).with_context(|| file.clone())?;
        }
        config.check().with_context(|| file.clone())?;
        Ok(config)
    }

    fn insert(&mut self, document: Value) -> Result<()> {
        let kind = text(&document, "kind").context("a document has no kind")?;
        ensure!(
            KINDS.contains(&kind),
            "\"{kind:.80}\" is none of kubeadm's kinds: {}",
            KINDS.join(", ")
        );
        ensure!(
            kind.starts_with("Kube") || text(&document, "apiVersion") == Some(API_VERSION),
            "the {kind} needs apiVersion: {API_VERSION}; `kubeadm config migrate` converts an \
             older one"
        );
        ensure!(!self.0.contains_key(kind), "it has two of the kind {kind}");
        self.0.insert(kind.to_owned(), document);
        Ok(())
    }

    fn check(&self) -> Result<()> {
        // A file that is being rewritten must not roll out kubeadm's defaults.
        ensure!(
            !self.0.is_empty(),
            "it is empty; for kubeadm's defaults, remove the setting kubeadmConfig"
        );
        for path in ["etcd.local", "etcd.external.endpoints"] {
            ensure!(
                self.get(CLUSTER, path).is_none(),
                "remove {path}: kubeboot runs etcd, and fills in its members"
            );
        }
        let directory = self.get(CLUSTER, "certificatesDir");
        ensure!(
            directory.is_none_or(|directory| directory == PKI),
            "certificatesDir must be {PKI}"
        );
        for path in ["dryRun", "skipPhases"] {
            ensure!(
                self.get(INIT, path).is_none(),
                "remove {path}: kubeboot chooses the phases; to leave out an addon, set \
                 proxy.disabled or dns.disabled in the {CLUSTER}"
            );
        }
        for (path, placeholder) in PLACEHOLDERS {
            ensure!(
                self.get(INIT, path).is_none_or(|it| it != placeholder),
                "{path} is kubeadm's placeholder, {placeholder}; remove localAPIEndpoint, \
                 nodeRegistration.name and bootstrapTokens, and kubeboot fills them in"
            );
        }
        self.version()?;
        self.certificate_lifetime()?;
        Ok(())
    }

    fn get(&self, kind: &str, path: &str) -> Option<&Value> {
        get(self.0.get(kind)?, path)
    }

    fn document(&mut self, kind: &str) -> &mut Value {
        let empty = json!({"apiVersion": API_VERSION, "kind": kind});
        self.0.entry(kind.to_owned()).or_insert(empty)
    }

    /// The version that `setting` or these documents ask for. They must not differ.
    pub fn wanted_version(
        &self,
        setting: Option<&KubernetesVersion>,
    ) -> Result<Option<KubernetesVersion>> {
        match (setting, self.version()?) {
            (Some(one), Some(other)) if *one != other => bail!(
                "kubernetesVersion is {one} under controlPlane, and {other} in the kubeadmConfig"
            ),
            (setting, given) => Ok(given.or(setting.cloned())),
        }
    }

    fn version(&self) -> Result<Option<KubernetesVersion>> {
        let Some(value) = self.get(CLUSTER, "kubernetesVersion") else {
            return Ok(None);
        };
        let text = value.as_str().map_or(value.to_string(), str::to_owned);
        let version = text.parse();
        version
            .map(Some)
            .map_err(|problem| anyhow!("kubernetesVersion: {problem}"))
    }

    /// How long the certificates that kubeadm issues last.
    pub fn certificate_lifetime(&self) -> Result<Duration> {
        let Some(value) = self.get(CLUSTER, "certificateValidityPeriod") else {
            return Ok(USUAL_LIFETIME);
        };
        match humantime::parse_duration(value.as_str().unwrap_or_default()) {
            // Each renewal restarts the control plane, which must have time to serve in between.
            Ok(period) if period >= Duration::from_secs(60) => Ok(period),
            _ => bail!("certificateValidityPeriod must be a minute or more, such as 8760h"),
        }
    }

    /// The settings that cannot change later, by their paths. A second address family may be added.
    pub fn fixed_settings(&self) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        for (path, usual) in FIXED_SETTINGS {
            let given = self.get(CLUSTER, path).and_then(Value::as_str);
            let first = given.and_then(|list| list.split_terminator(',').next());
            settings.insert(path.to_owned(), first.unwrap_or(usual).trim().to_owned());
        }
        settings
    }

    pub fn image_repository(&self) -> &str {
        let given = self.get(CLUSTER, "imageRepository").and_then(Value::as_str);
        given.unwrap_or("registry.k8s.io")
    }

    /// Those of kubeadm's addons that are not disabled, by the names of their phases.
    pub fn addons(&self) -> Vec<&'static str> {
        let mut addons = Vec::new();
        for (addon, switch) in [
            ("coredns", "dns.disabled"),
            ("kube-proxy", "proxy.disabled"),
        ] {
            if self.get(CLUSTER, switch) != Some(&json!(true)) {
                addons.push(addon);
            }
        }
        addons
    }

    /// The port on which the API server listens.
    pub fn port(&self) -> u16 {
        let given = self.get(INIT, "localAPIEndpoint.bindPort");
        let given = given.and_then(|port| u16::try_from(port.as_u64()?).ok());
        given.unwrap_or(Component::ApiServer.usual_port())
    }

    /// The CA, the certificate and the key with which the API server reaches etcd.
    pub fn etcd_files(&self) -> [HostPath; 3] {
        ETCD_FILES.map(|(key, usual)| {
            let given = self.get(CLUSTER, &format!("etcd.external.{key}"));
            HostPath::new(given.and_then(Value::as_str).unwrap_or(usual))
        })
    }

    /// Fills in all that the operator has left open, but for the version.
    pub fn completed(&self, machine: &Machine, etcd: &EtcdUrls) -> Result<Self> {
        let mut config = self.clone();
        let endpoint = format!("{}:{}", machine.api_name, self.port());
        complete_init(config.document(INIT), machine)?;
        complete_cluster(config.document(CLUSTER), machine, endpoint, etcd)?;
        // An upgrade writes the manifests again, and would drop the patches.
        if let Some(patches) = self.get(INIT, "patches") {
            default(config.document(UPGRADE), "apply.patches", patches.clone())?;
            default(config.document(UPGRADE), "node.patches", patches.clone())?;
        }
        // With no CoreDNS to upgrade, these two checks always fail.
        if !self.addons().contains(&"coredns") {
            for check in ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"] {
                add(
                    config.document(UPGRADE),
                    "apply.ignorePreflightErrors",
                    json!(check),
                )?;
            }
        }
        Ok(config)
    }

    /// Covers all that takes a rollout to change. The version has a rollout of its own.
    pub fn digest(&self) -> String {
        let mut documents = self.for_init();
        for document in &mut documents {
            if let Some(mapping) = document.as_object_mut() {
                mapping.remove("kubernetesVersion");
            }
            document.sort_all_objects();
        }
        format!("{:.32}", sha256(json!(documents).to_string().as_bytes()))
    }

    /// Covers what kubeadm passes on to kubelet.
    pub fn kubelet_digest(&self) -> String {
        let mut parts = json!([
            self.0.get("KubeletConfiguration"),
            self.get(INIT, "nodeRegistration"),
            self.get(INIT, "patches"),
            self.get(CLUSTER, "networking"),
        ]);
        parts.sort_all_objects();
        format!("{:.32}", sha256(parts.to_string().as_bytes()))
    }

    fn for_init(&self) -> Vec<Value> {
        let mut documents = self.0.clone();
        documents.retain(|kind, _| kind == INIT || kind == CLUSTER || kind.starts_with("Kube"));
        documents.into_values().collect()
    }

    /// The file for the phases of `kubeadm init`, which keep their certificates in `pki`.
    pub fn init_file(&self, version: &KubernetesVersion, pki: &HostPath) -> Result<String> {
        let mut config = self.clone();
        let cluster = config.document(CLUSTER);
        *place(cluster, "kubernetesVersion")? = version.to_string().into();
        *place(cluster, "certificatesDir")? = pki.as_str().into();
        Ok(serde_saphyr::to_string_multiple(&config.for_init())?)
    }

    /// The file for `kubeadm upgrade`, which takes everything else from the cluster.
    pub fn upgrade_file(&self) -> Result<String> {
        Ok(serde_saphyr::to_string(self.clone().document(UPGRADE))?)
    }
}

fn complete_init(init: &mut Value, machine: &Machine) -> Result<()> {
    let address = machine.address.to_string();
    default(init, "localAPIEndpoint.advertiseAddress", address.as_str())?;
    default(init, "nodeRegistration.name", machine.node_name.as_str())?;
    let node_ip = json!({"name": "node-ip", "value": address});
    add(init, "nodeRegistration.kubeletExtraArgs", node_ip)?;
    // The phase that lets workers join insists on making a token, which nobody would ever use.
    default(init, "bootstrapTokens", json!([{"ttl": "1s"}]))
}

fn complete_cluster(
    cluster: &mut Value,
    machine: &Machine,
    endpoint: String,
    etcd: &EtcdUrls,
) -> Result<()> {
    default(cluster, "controlPlaneEndpoint", endpoint)?;
    add(cluster, "apiServer.certSANs", json!(machine.api_name))?;
    *place(cluster, "etcd.external.endpoints")? = json!(etcd.main);
    for (key, usual) in ETCD_FILES {
        default(cluster, &format!("etcd.external.{key}"), usual)?;
    }
    if !etcd.events.is_empty() {
        let value = format!("/events#{}", etcd.events.join(";"));
        let overrides = json!({"name": "etcd-servers-overrides", "value": value});
        add(cluster, "apiServer.extraArgs", overrides)?;
    }
    // kubelet's own copy of /etc/hosts would keep a replaced member's old address.
    let hosts = json!({
        "name": "etcd-hosts",
        "hostPath": ETCD_HOSTS_FILE,
        "mountPath": "/etc/hosts",
        "readOnly": true,
        "pathType": "FileOrCreate",
    });
    add(cluster, "apiServer.extraVolumes", hosts)
}
