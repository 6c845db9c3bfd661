//! The variables of kops' pod: some are etcd-manager's, and the rest of `ETCD_*` are etcd's.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use anyhow::{Result, anyhow};

const MANAGER_PREFIX: &str = "ETCD_MANAGER_";
const UNDERSTOOD: [&str; 3] = [DAILY_RETENTION, HOURLY_RETENTION, CERTIFICATE_LIFETIME];
pub const DAILY_RETENTION: &str = "ETCD_MANAGER_DAILY_BACKUPS_RETENTION";
pub const HOURLY_RETENTION: &str = "ETCD_MANAGER_HOURLY_BACKUPS_RETENTION";
pub const CERTIFICATE_LIFETIME: &str = "ETCD_MANAGER_CERT_DURATION";

/// The member's identity, or the safety of its data, depends on the variables that start so.
const OWNED: [&str; 16] = [
    "ETCD_NAME",
    "ETCD_DATA_DIR",
    "ETCD_WAL_DIR",
    "ETCD_CONFIG_FILE",
    "ETCD_INITIAL_CLUSTER",
    "ETCD_INITIAL_ADVERTISE_",
    "ETCD_FORCE_NEW_CLUSTER",
    "ETCD_DISCOVERY",
    "ETCD_STRICT_RECONFIG_CHECK",
    "ETCD_UNSAFE_NO_FSYNC",
    "ETCD_LOG_OUTPUTS",
    "ETCD_CERT_FILE",
    "ETCD_KEY_FILE",
    "ETCD_PEER_CERT_FILE",
    "ETCD_PEER_KEY_FILE",
    "ETCD_LISTEN_CLIENT_URLS",
];

/// The process's environment.
pub struct Variables(pub BTreeMap<String, String>);

impl Variables {
    /// `None` if it is not set, or is empty.
    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self
            .0
            .get(name)
            .map(|it| it.trim())
            .filter(|it| !it.is_empty())
        else {
            return Ok(None);
        };
        text.parse()
            .map(Some)
            .map_err(|problem| anyhow!("{name}: {problem}"))
    }

    /// Those to pass on to etcd. Each that is left out adds a warning.
    pub fn for_etcd(&self, warnings: &mut Vec<String>) -> BTreeMap<String, String> {
        let mut passed = BTreeMap::new();
        for (name, value) in &self.0 {
            if !name.starts_with("ETCD_") || UNDERSTOOD.contains(&name.as_str()) {
                continue;
            }
            if name.starts_with(MANAGER_PREFIX) {
                warnings.push(format!("{name} is ignored: kubeboot has no such setting"));
            } else if OWNED.iter().any(|start| name.starts_with(start)) {
                warnings.push(format!("{name} is ignored: kubeboot must set that itself"));
            } else {
                passed.insert(name.clone(), value.clone());
            }
        }
        passed
    }
}
