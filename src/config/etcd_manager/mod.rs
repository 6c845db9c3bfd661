//! From etcd-manager's flags and variables to [`Settings`].

mod flags;
mod provider;
#[cfg(test)]
mod tests;
mod variables;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU16,
};

use anyhow::{Context, Result, anyhow, ensure};
pub use flags::ManagerFlags;
use variables::{CERTIFICATE_LIFETIME, DAILY_RETENTION, HOURLY_RETENTION, Variables};

use super::{
    Fragment, KopsSettings, Settings,
    etcd_cluster::{AutoCompaction, EtcdClusterEntry, ExtraName},
    numbers::Number,
    periods::Retention,
    validate,
    values::{Address, CloudKind, DnsKind, KubeconfigChoice, List, ListenAddress, Switch},
};
use crate::model::{ClusterKey, DnsName, HostPath, StoreUrl, yaml::UniqueMap};

/// What stands for a member's host name in a URL.
const NAME: &str = "__name__";
/// kops has given the ports above those of etcd's metrics to other programs.
const STATUS_PORT_BELOW_METRICS: u16 = 4;
/// kops passes 6 unless it is told otherwise.
const DEBUG_LEVEL: u32 = 8;

impl ManagerFlags {
    /// Gives the settings, and a warning for all that is ignored. `own` are kubeboot's own flags and
    /// variables, which win.
    pub fn settings(
        &self,
        own: Fragment,
        environment: BTreeMap<String, String>,
    ) -> Result<(Settings, Vec<String>)> {
        let variables = Variables(environment);
        let cloud = self.cloud()?;
        let mut warnings = self.warnings(cloud);
        let (store, backup_directory) = self.backup_store()?;
        let (client_host, client_port) = split_url("--client-urls", &self.client_urls)?;
        let quarantine_port =
            port_at_name("--quarantine-client-urls", &self.quarantine_client_urls)?;
        let kops = KopsSettings {
            key: self.key()?,
            grpc_port: self.grpc_port.get(),
            quarantine_port: quarantine_port.get(),
            client_host,
            backup_directory,
            pki_directory: self.pki_dir.clone(),
            data_directory: self.data_directory(cloud)?,
            variables: self.etcd_variables(&variables, &mut warnings),
        };
        self.check_name_tag(cloud, &kops.key)?;
        let cluster = EtcdClusterEntry {
            client_port: Some(Number(client_port)),
            peer_port: Some(Number(port_at_name("--peer-urls", &self.peer_urls)?)),
            // etcd takes a quota of 0 or less too, and judges it.
            quota_bytes: variables
                .get("ETCD_QUOTA_BACKEND_BYTES")
                .unwrap_or_default(),
            extra_names: kops
                .client_host
                .as_ref()
                .map(|host| List(vec![ExtraName(host.to_string())])),
            auto_compaction: Some(AutoCompaction(None)),
            ..EtcdClusterEntry::default()
        };
        let given = Fragment {
            cloud: Some(cloud),
            network_cidr: self
                .network_cidr
                .clone()
                .filter(|_| cloud == CloudKind::OpenStack),
            master: Some(Switch(true)),
            cluster_id: Some(self.cluster_id()),
            internal_ip: self.address.map(Address),
            containerized: self.containerized,
            sync_interval: self.discovery_poll_interval,
            v: (self.v >= DEBUG_LEVEL).then_some(Number(4)),
            status_address: Some(self.status_address(&kops.key)?),
            start_kubelet: Some(Switch(false)),
            volume_tags: Some(Switch(false)),
            etcd_heartbeat_interval: variables.get("ETCD_HEARTBEAT_INTERVAL")?,
            etcd_election_timeout: variables.get("ETCD_ELECTION_TIMEOUT")?,
            etcd_plain_http: self.etcd_insecure,
            peer_port: Some(Number(quarantine_port)),
            etcd_backup_store: Some(store),
            etcd_backup_interval: self.backup_interval,
            etcd_backup_retention: variables.get(DAILY_RETENTION)?,
            certificate_lifetime: variables.get(CERTIFICATE_LIFETIME)?,
            dns: Some(DnsKind::Hosts),
            dns_internal_suffix: Some(self.dns_suffix.clone()),
            kubeconfig: Some(KubeconfigChoice(None)),
            etcd_clusters: Some(UniqueMap([(kops.key.clone(), cluster)].into())),
            ..Fragment::default()
        };
        let settings = validate::settings(own.or(given), None);
        let mut settings = settings.map_err(|problems| anyhow!(problems.join("\n")))?;
        anyhow::ensure!(
            settings.backups.recipients.is_empty(),
            "KUBEBOOT_ETCD_BACKUP_RECIPIENTS cannot be used in etcd-manager's place: it could not \
             read such backups after you go back to it"
        );
        ensure!(
            settings.hosted().is_none_or(|own| own.members.is_none()),
            "KUBEBOOT_ETCD_MEMBERS cannot be used in etcd-manager's place: kops' spec gives the size"
        );
        if let Some(Retention(hourly)) = variables.get(HOURLY_RETENTION)? {
            settings.backups.hourly_retention = hourly;
        }
        settings.etcd.clusters.retain(|key, _| *key == kops.key);
        settings.etcd.kops = Some(kops);
        Ok((settings, warnings))
    }

    pub fn is_containerized(&self) -> bool {
        self.containerized.is_some_and(|switch| switch.0)
    }

    fn key(&self) -> Result<ClusterKey> {
        let name = &self.cluster_name;
        let key = ClusterKey::of_cluster_name(name);
        key.with_context(|| format!("--cluster-name is {name:?}, and not etcd or etcd-KEY"))
    }

    /// kubeboot's store holds a directory for each cluster, and etcd-manager's is that directory.
    fn backup_store(&self) -> Result<(StoreUrl, String)> {
        let url = self.backup_store.trim().trim_end_matches('/');
        let parts = url
            .rsplit_once('/')
            .filter(|(parent, name)| !parent.ends_with('/') && ![".", ".."].contains(name));
        let (parent, directory) =
            parts.with_context(|| format!("--backup-store {url:?} names no directory"))?;
        let store = parent
            .parse()
            .map_err(|problem| anyhow!("--backup-store: {problem}"))?;
        Ok((store, directory.to_owned()))
    }

    fn data_directory(&self, cloud: CloudKind) -> Result<Option<HostPath>> {
        if cloud != CloudKind::Metal {
            return Ok(None);
        }
        let path = self
            .data_dir
            .as_ref()
            .context("give --volume-provider, or --data-dir")?;
        if !self.is_containerized() {
            return Ok(Some(path.clone()));
        }
        let on_host = path.as_str().strip_prefix("/rootfs/").map(HostPath::new);
        on_host
            .context("--data-dir must be under /rootfs, or the data would end with the container")
            .map(Some)
    }

    fn status_address(&self, key: &ClusterKey) -> Result<ListenAddress> {
        let ports =
            validate::well_known(key).with_context(|| format!("kops has no etcd cluster {key}"))?;
        let address: SocketAddr = match self.etcd_manager_metrics_port {
            0 => (
                Ipv4Addr::LOCALHOST,
                ports.metrics - STATUS_PORT_BELOW_METRICS,
            )
                .into(),
            port => (Ipv4Addr::UNSPECIFIED, port).into(),
        };
        Ok(ListenAddress(Some(address)))
    }

    fn etcd_variables(
        &self,
        variables: &Variables,
        warnings: &mut Vec<String>,
    ) -> BTreeMap<String, String> {
        let mut passed = variables.for_etcd(warnings);
        if let Some(urls) = self.listen_metrics_urls.clone().filter(|it| !it.is_empty()) {
            // The pod's name for this machine is no address to listen on.
            let urls = urls
                .replace("__address__", "0.0.0.0")
                .replace(NAME, "0.0.0.0");
            passed
                .entry("ETCD_LISTEN_METRICS_URLS".to_owned())
                .or_insert(urls);
        }
        passed
    }

    fn warnings(&self, cloud: CloudKind) -> Vec<String> {
        let mut warnings = Vec::new();
        for (flag, is_given, why) in [
            (
                "--network-cidr",
                self.network_cidr.is_some() && cloud != CloudKind::OpenStack,
                "it is for OpenStack",
            ),
            (
                "--env-file",
                self.env_file.is_some(),
                "give the pod those variables",
            ),
            (
                "--etcd-address",
                self.etcd_address.is_some(),
                "etcd listens on every address",
            ),
        ] {
            if is_given {
                warnings.push(format!("{flag} is ignored: {why}"));
            }
        }
        warnings
    }
}

/// The host, unless it is the member's own name, and the port.
fn split_url(flag: &str, url: &str) -> Result<(Option<DnsName>, NonZeroU16)> {
    let parse = || {
        let (host, port) = url.trim().split_once("://")?.1.rsplit_once(':')?;
        let host = if host == NAME {
            None
        } else {
            Some(host.parse().ok()?)
        };
        Some((host, port.parse().ok()?))
    };
    parse().with_context(|| {
        format!("{flag} is \"{url:.200}\", and not one URL such as https://{NAME}:4001")
    })
}

fn port_at_name(flag: &str, url: &str) -> Result<NonZeroU16> {
    let (host, port) = split_url(flag, url)?;
    ensure!(host.is_none(), "the host in {flag} must be {NAME}");
    Ok(port)
}
