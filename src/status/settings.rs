//! The settings that should be the same on every master, as texts that hold no secret.
//!
//! Left out are those that describe one machine: its name, addresses, labels, volumes, paths and logs.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use kubeboot_store::Location;

use crate::{
    config::{BackupSettings, ClusterSettings, DnsProvider, DnsSettings, EtcdSettings, Settings},
    model::{BucketUrl, ExtraConfig, StoreUrl, join},
    x509::sha256,
};

/// Each value, by its key in the config file.
pub type SharedSettings = BTreeMap<String, String>;

/// What this master compares with the others.
pub fn shared_settings(settings: &Settings) -> SharedSettings {
    let mut sheet = Sheet::default();
    let hosted = settings.hosted();
    match hosted {
        Some(cloud) => sheet.set("cloud", cloud.provider),
        None => sheet.set("cloud", "metal"),
    }
    sheet.list("filesystem", hosted.map(|cloud| &cloud.filesystem));
    sheet.list("volumeTags", hosted.map(|cloud| cloud.writes_tags));
    let members = hosted.and_then(|cloud| cloud.members.as_ref());
    sheet.list("etcdMembers", members.into_iter().flatten());
    sheet.period("syncInterval", settings.sync_interval);

    let control_plane = settings.control_plane.as_ref();
    sheet.set("controlPlane", control_plane.is_some());
    let version = control_plane.and_then(|it| it.kubernetes_version.as_ref());
    sheet.list("controlPlane.kubernetesVersion", version);
    sheet.list("taints", &settings.taints);
    sheet.list("channels", &settings.channels);
    sheet.set("addonAutoRollback", settings.addon_auto_rollback);
    let keys = settings.authorized_keys.as_ref();
    sheet.list("authorizedKeys.user", keys.map(|keys| &keys.user));
    sheet.list(
        "authorizedKeys.from",
        keys.map(|keys| store_url(&keys.from)),
    );

    let certificates = &settings.certificates;
    sheet.list("stateStore", certificates.state_store.as_ref().map(url));
    sheet.period("certificateLifetime", certificates.lifetime);
    sheet.add_etcd(&settings.etcd);
    sheet.add_backups(&settings.backups);
    sheet.add_dns(&settings.dns);
    sheet.0
}

#[derive(Default)]
struct Sheet(SharedSettings);

impl Sheet {
    fn set(&mut self, key: &str, value: impl Display) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    fn period(&mut self, key: &str, period: Duration) {
        const DAY: u64 = 86_400;
        // humantime would spell 90d in months, days and hours.
        match period.as_secs() {
            seconds @ DAY.. if seconds % DAY == 0 => self.set(key, format!("{}d", seconds / DAY)),
            _ => self.set(key, humantime::format_duration(period)),
        }
    }

    /// A list in which order does not matter, or an optional value.
    fn list<T: Display>(&mut self, key: &str, items: impl IntoIterator<Item = T>) {
        let mut texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
        texts.sort();
        if texts.is_empty() {
            self.set(key, "none");
        } else {
            self.set(key, join(texts, ", "));
        }
    }

    fn add_etcd(&mut self, etcd: &EtcdSettings) {
        self.set("etcdHeartbeatInterval", etcd.heartbeat_ms);
        self.set("etcdElectionTimeout", etcd.election_ms);
        self.period("etcdHashInterval", etcd.hash_interval);
        self.period("etcdLearnerTimeout", etcd.learner_timeout);
        self.period("etcdRestartTimeout", etcd.restart_timeout);
        self.set("etcdPlainHttp", etcd.plain_http);
        for (key, cluster) in &etcd.clusters {
            self.add_cluster(&format!("etcdClusters.{key}"), cluster);
        }
    }

    fn add_cluster(&mut self, prefix: &str, cluster: &ClusterSettings) {
        let key = |name| format!("{prefix}.{name}");
        self.list(&key("image"), &cluster.image);
        self.set(&key("clientPort"), cluster.ports.client);
        self.set(&key("peerPort"), cluster.ports.peer);
        self.set(&key("metricsPort"), cluster.ports.metrics);
        self.list(&key("quotaBytes"), cluster.quota_bytes);
        self.list(&key("autoCompaction"), cluster.auto_compaction);
        self.list(&key("extraConfig"), extra_keys(&cluster.extra_config));
    }

    fn add_backups(&mut self, backups: &BackupSettings) {
        self.list("etcdBackupStore", backups.store.as_ref().map(store_url));
        self.period("etcdBackupInterval", backups.interval);
        self.period("etcdBackupVerifyInterval", backups.verify_interval);
        self.period("etcdBackupRetention", backups.retention);
        let change_interval = backups.change_interval.map(humantime::format_duration);
        self.list("etcdBackupChangeInterval", change_interval);
        self.period("etcdBackupChangeRetention", backups.change_retention);
        self.list("etcdBackupRecipients", &backups.recipients);
        let encryption = format!("{:?}", backups.encryption);
        self.set("etcdBackupEncryption", encryption.to_lowercase());
    }

    fn add_dns(&mut self, dns: &DnsSettings) {
        let (provider, zone_name, zone_id) = match &dns.provider {
            DnsProvider::Hosts => ("hosts", &None, &None),
            DnsProvider::Route53 { zone_name, zone_id } => ("aws-route53", zone_name, zone_id),
            DnsProvider::Rfc2136 { zone_name, .. } => ("rfc2136", zone_name, &None),
            DnsProvider::None => ("none", &None, &None),
        };
        self.set("dns", provider);
        self.list("dnsZoneName", zone_name);
        self.list("dnsZoneId", zone_id);
        self.list("dnsInternalSuffix", &dns.suffix);
        self.list("dnsApiName", &dns.api_name);
    }
}

fn store_url(store: &StoreUrl) -> String {
    match store {
        StoreUrl::Bucket(bucket) => url(bucket),
        StoreUrl::Directory(path) => format!("file://{path}"),
    }
}

fn url(bucket: &BucketUrl) -> String {
    let url = Location::from(bucket.clone()).url("");
    url.trim_end_matches('/').to_owned()
}

/// A text for etcd may be anything, so only the start of its digest is given.
fn extra_keys(config: &ExtraConfig) -> Vec<String> {
    let mut entries = Vec::new();
    for (key, value) in config {
        if value.is_number() || value.is_boolean() {
            entries.push(format!("{key}={value}"));
        } else {
            let digest = sha256(value.to_string().as_bytes());
            entries.push(format!("{key}=sha256:{digest:.6}"));
        }
    }
    entries
}
