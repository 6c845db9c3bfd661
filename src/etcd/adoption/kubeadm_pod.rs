//! Reading kubeadm's manifest of etcd, and fitting one to a member. Nothing here does I/O.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{
    etcd::state::{Record, version, version_of_image},
    model::{ExtraConfig, HostPath, Image, Ports, join, yaml},
};

/// The stem of the two files of the CA.
pub const CA: &str = "/etc/kubernetes/pki/etcd/ca";
const USUAL_METRICS_PORT: u16 = 2381;
const CLIENT_URL_ANNOTATION: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

/// kubeboot's pod has its own value for each flag that starts so.
const REPLACED: [&str; 17] = [
    "name",
    "data-dir",
    "advertise-client-urls",
    "initial-advertise-",
    "initial-cluster",
    "listen-client-urls",
    "listen-peer-urls",
    "cert-file",
    "key-file",
    "client-cert-auth",
    "trusted-ca-file",
    "peer-cert-file",
    "peer-key-file",
    "peer-client-cert-auth",
    "peer-trusted-ca-file",
    "experimental-initial-corrupt-check",
    "logger",
];
/// These name files that kubeboot's pod would lack, or are for one start only.
const UNSUPPORTED: [&str; 7] = [
    "wal-dir",
    "peer-cert-allowed-hostname",
    "client-cert-allowed-hostname",
    "config-file",
    "force-new-cluster",
    "log-outputs",
    "peer-cert-allowed-cn",
];

/// kubeadm's static pod for one member.
pub struct KubeadmPod {
    pod: Value,
    flags: BTreeMap<String, String>,
}

impl KubeadmPod {
    pub fn parse(file: &HostPath, text: &str) -> Result<Self> {
        let pod = yaml::parse_documents(file, text)?.pop().unwrap_or_default();
        let container = &pod["spec"]["containers"][0];
        ensure!(
            pod["metadata"]["name"] == "etcd"
                && container["name"] == "etcd"
                && container["command"][0] == "etcd",
            "{file} is not kubeadm's pod of etcd"
        );
        ensure!(
            pod["spec"]["containers"][1].is_null() && container["args"].is_null(),
            "{file} has further containers or args, which kubeboot's pod would lack"
        );
        let mut flags = BTreeMap::new();
        for variable in container["env"].as_array().into_iter().flatten() {
            let name = variable["name"].as_str().unwrap_or_default();
            if let (Some(flag), Some(value)) =
                (name.strip_prefix("ETCD_"), variable["value"].as_str())
            {
                flags.insert(flag.to_lowercase().replace('_', "-"), value.to_owned());
            }
        }
        for word in container["command"]
            .as_array()
            .into_iter()
            .flatten()
            .skip(1)
        {
            let flag = word.as_str().and_then(|word| word.strip_prefix("--"));
            let flag = flag.with_context(|| format!("{file}: {word:.80} is not --FLAG=VALUE"))?;
            let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
            flags.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self { pod, flags })
    }

    pub fn flag(&self, name: &str) -> Result<&str> {
        let value = self.flags.get(name).map(String::as_str);
        value.with_context(|| format!("it has no --{name}"))
    }

    pub fn path(&self, flag: &str) -> Result<HostPath> {
        self.flag(flag)?.parse().map_err(anyhow::Error::msg)
    }

    pub fn image(&self) -> Result<Image> {
        let name = self.pod["spec"]["containers"][0]["image"]
            .as_str()
            .unwrap_or_default();
        let image: Image = name.parse().map_err(anyhow::Error::msg)?;
        let is_supported = version_of_image(&image).is_some_and(|it| version::minor(&it) >= (3, 4));
        ensure!(
            is_supported,
            "its image is {image}, and kubeboot needs a tag of etcd 3.4 or later"
        );
        Ok(image)
    }

    /// On the host. kubeadm mounts it at the same path.
    pub fn data_directory(&self) -> Result<HostPath> {
        let path = self.path("data-dir")?;
        let volumes = self.pod["spec"]["volumes"].as_array().into_iter().flatten();
        let mut paths = volumes.filter_map(|volume| volume["hostPath"]["path"].as_str());
        ensure!(
            paths.any(|it| HostPath::new(it) == path),
            "{path} is not mounted from the same path on the host"
        );
        Ok(path)
    }

    pub fn ports(&self) -> Result<Ports> {
        Ok(Ports {
            client: address_in(self.flag("advertise-client-urls")?)?.port(),
            peer: address_in(self.flag("initial-advertise-peer-urls")?)?.port(),
            metrics: self.metrics_port().unwrap_or(USUAL_METRICS_PORT),
        })
    }

    /// One on which kubelet's probes can ask the loopback address.
    fn metrics_port(&self) -> Option<u16> {
        let mut urls = self.flags.get("listen-metrics-urls")?.split(',');
        urls.find_map(|url| {
            let port = url
                .strip_prefix("http://127.0.0.1:")
                .or(url.strip_prefix("http://0.0.0.0:"));
            port?.parse().ok()
        })
    }

    /// The flags that kubeboot's pod takes over, as keys of etcd's file.
    pub fn settings(&self) -> Result<ExtraConfig> {
        for flag in ["trusted-ca-file", "peer-trusted-ca-file"] {
            ensure!(
                self.flag(flag)? == format!("{CA}.crt"),
                "its --{flag} is not {CA}.crt"
            );
        }
        let mut settings = ExtraConfig::new();
        for (flag, value) in &self.flags {
            if REPLACED.iter().any(|start| flag.starts_with(start)) {
                continue;
            }
            if UNSUPPORTED.contains(&flag.as_str()) || flag.ends_with("-file") {
                bail!("kubeboot cannot run etcd with --{flag}; take that out first");
            }
            let mut value = value.clone();
            if flag == "listen-metrics-urls" && self.metrics_port().is_none() {
                value += &format!(",http://127.0.0.1:{USUAL_METRICS_PORT}");
            } else if flag == "feature-gates" {
                let gates = value.split(',').filter(|gate| {
                    !gate.contains("CorruptCheck") && !gate.contains("CompactHashCheck")
                });
                value = join(gates, ",");
            }
            if !value.is_empty() {
                settings.insert(flag.clone(), typed(flag, value));
            }
        }
        Ok(settings)
    }

    /// The manifest for the member of `record`. `None` if this one is that already.
    pub fn fitted_to(&self, record: &Record) -> Result<Option<String>> {
        let Record {
            addressing, member, ..
        } = record;
        let mut pod = self.pod.clone();
        pod["spec"]["containers"][0]["image"] = record.pod.image.as_str().into();
        let name = addressing.etcd_name(member);
        let client_url = addressing.client_url(member);
        let peer_url = addressing.peer_url(member);
        let mut flags = Vec::new();
        if self.flag("name")? != name || self.flag("initial-advertise-peer-urls")? != peer_url {
            let loopback = loopback_url(record);
            flags.extend([
                ("initial-cluster", format!("{name}={peer_url}")),
                ("name", name),
                ("listen-client-urls", format!("{loopback},{client_url}")),
                ("advertise-client-urls", client_url.clone()),
                ("listen-peer-urls", peer_url.clone()),
                ("initial-advertise-peer-urls", peer_url),
            ]);
            pod["metadata"]["annotations"] = serde_json::json!({CLIENT_URL_ANNOTATION: client_url});
        }
        // Under the earlier quota, a database that has grown would take no more writes.
        if let Some(quota) = record.pod.quota_bytes.map(|bytes| bytes.to_string())
            && self.flags.get("quota-backend-bytes") != Some(&quota)
        {
            flags.push(("quota-backend-bytes", quota));
        }
        let command = pod["spec"]["containers"][0]["command"].as_array_mut();
        let command = command.context("it has no command")?;
        for (flag, value) in flags {
            let start = format!("--{flag}=");
            command.retain(|word| !word.as_str().is_some_and(|it| it.starts_with(&start)));
            command.push(format!("{start}{value}").into());
        }
        if pod == self.pod {
            return Ok(None);
        }
        Ok(Some(serde_saphyr::to_string(&pod)?))
    }
}

/// Where kubeadm's API server finds its stacked etcd.
pub fn loopback_url(record: &Record) -> String {
    let own = record.addressing.members.get(&record.member);
    let address: IpAddr = match own {
        Some(own) if own.address.is_ipv6() => Ipv6Addr::LOCALHOST.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    format!(
        "https://{}",
        SocketAddr::new(address, record.addressing.client_port)
    )
}

pub fn address_in(url: &str) -> Result<SocketAddr> {
    let address = url.strip_prefix("https://").and_then(|it| it.parse().ok());
    address.with_context(|| format!("\"{url:.200}\" is not one https URL with an IP address"))
}

/// etcd's file has types where its flags have text, and gives a time in nanoseconds.
fn typed(flag: &str, value: String) -> Value {
    let is_a_time = ["interval", "timeout", "time", "duration"]
        .iter()
        .any(|it| flag.ends_with(it));
    if flag == "cipher-suites" {
        return value.split(',').collect();
    } else if flag == "auto-compaction-retention" {
        return value.into();
    }
    if let Ok(switch) = value.parse::<bool>() {
        switch.into()
    } else if let Ok(number) = value.parse::<i64>() {
        number.into()
    } else if is_a_time && let Ok(time) = humantime::parse_duration(&value) {
        u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).into()
    } else {
        value.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn settings(flags: &[&str]) -> Result<ExtraConfig> {
        let mut command = vec![
            "etcd".to_owned(),
            format!("--trusted-ca-file={CA}.crt"),
            format!("--peer-trusted-ca-file={CA}.crt"),
        ];
        command.extend(flags.iter().map(|flag| format!("--{flag}")));
        let pod = json!({"metadata": {"name": "etcd"}, "spec": {"containers": [{"name": "etcd", "command": command}]}});
        KubeadmPod::parse(&HostPath::new("/etcd.yaml"), &pod.to_string())?.settings()
    }

    #[test]
    fn further_flags_carry_over_with_the_types_of_etcds_file() {
        let flags = [
            "name=n1",
            "snapshot-count=10000",
            "watch-progress-notify-interval=5s",
            "auto-compaction-retention=8",
            "cipher-suites=A,B",
            "feature-gates=InitialCorruptCheck=true",
            "enable-pprof",
            "listen-metrics-urls=http://10.0.0.1:2381",
        ];
        let expected = json!({
            "snapshot-count": 10000,
            "watch-progress-notify-interval": 5_000_000_000u64,
            "auto-compaction-retention": "8",
            "cipher-suites": ["A", "B"],
            "enable-pprof": true,
            "listen-metrics-urls": "http://10.0.0.1:2381,http://127.0.0.1:2381",
        });
        assert_eq!(json!(settings(&flags).unwrap()), expected);
    }

    #[test]
    fn a_flag_that_would_be_lost_or_would_lose_data_is_refused() {
        for flag in [
            "wal-dir=/wal",
            "force-new-cluster",
            "client-crl-file=/crl",
            "trusted-ca-file=/other.crt",
        ] {
            let problem = settings(&[flag]).unwrap_err().to_string();
            assert!(
                problem.contains(flag.split('=').next().unwrap()),
                "{problem}"
            );
        }
    }
}
