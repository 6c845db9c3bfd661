//! What the static pod of this master's API server says, whoever has written it.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{
    MANIFESTS,
    resources::{documents, items, path_on_host},
};
use crate::{host::Host, model::HostPath};

/// kubeadm's name for the manifest, and kops'.
const FILES: [&str; 2] = ["kube-apiserver.yaml", "kube-apiserver.manifest"];

/// The pod's spec, and the API server's container in it.
pub struct ApiServerPod {
    pub spec: Value,
    pub container: Value,
}

impl ApiServerPod {
    /// `None` if this host has no such manifest.
    pub fn read(host: &Host) -> Result<Option<Self>> {
        for file in FILES {
            let path = HostPath::new(MANIFESTS).join(file);
            if let Some(text) = host.read_text(&path)? {
                let pod = Self::parse(&text);
                return pod
                    .map(Some)
                    .with_context(|| format!("{path} is not a pod"));
            }
        }
        Ok(None)
    }

    fn parse(text: &str) -> Option<Self> {
        let spec = documents(text)?.first()?.get("spec")?.clone();
        let containers = items(&spec["containers"]);
        let named = containers.iter().find(|it| it["name"] == "kube-apiserver");
        let container = named.or(containers.first())?.clone();
        Some(Self { spec, container })
    }

    /// The value of `--name`. The last one counts, as it does for the API server.
    pub fn flag(&self, name: &str) -> Option<&str> {
        let flag = format!("--{name}");
        let arguments = items(&self.container["command"])
            .iter()
            .chain(items(&self.container["args"]));
        let mut words = arguments.filter_map(Value::as_str);
        let mut value = None;
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((given, rest)) if given == flag => value = Some(rest),
                None if word == flag => value = words.next(),
                _ => {}
            }
        }
        value
    }

    /// Where the host keeps the configuration for encryption at rest, if the pod names one.
    pub fn encryption_config(&self) -> Result<Option<HostPath>> {
        self.file("encryption-provider-config")
    }

    /// Where the host keeps the file that `--name` names, if the pod has that flag.
    pub fn file(&self, name: &str) -> Result<Option<HostPath>> {
        let Some(path) = self.flag(name) else {
            return Ok(None);
        };
        let on_host = path_on_host(&self.spec, &self.container, path);
        on_host
            .map(Some)
            .with_context(|| format!("the API server's {path} is in no volume of the host"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encryption_config_is_followed_to_the_host_however_the_flag_is_spelled() {
        for words in [
            "command: [kube-apiserver, --encryption-provider-config=/in/a.yaml]",
            "args: [--encryption-provider-config=/old, --encryption-provider-config, /in/a.yaml]",
        ] {
            let text = format!(
                "spec: {{volumes: [{{name: v, hostPath: {{path: /srv/out}}}}], containers: [{{name: \
                 sidecar}}, {{name: kube-apiserver, {words}, volumeMounts: [{{name: v, mountPath: /in}}]}}]}}"
            );
            let found = ApiServerPod::parse(&text).unwrap().encryption_config();
            assert_eq!(found.unwrap(), Some(HostPath::new("/srv/out/a.yaml")));
        }
    }
}
