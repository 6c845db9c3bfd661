//! What the cluster says before any manifest is read: its kinds, its records and our ledger.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;

use crate::api::{ApiError, Discovery, Reader};
use crate::state::ledger::{LEDGER, Ledger};
use crate::state::{AddonId, RECORD_PREFIX, Record, SYSTEM_NAMESPACE, sheet};

pub(crate) const NAMESPACES: &str = "/api/v1/namespaces";
pub(crate) const SYSTEM_CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";

/// What every pass reads of the cluster.
#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub discovery: Discovery,
    pub namespaces: BTreeSet<String>,
    pub records: BTreeMap<AddonId, Record>,
    pub ledger: Ledger,
}

impl Cluster {
    /// Fails while the API server is still starting and has no `kube-system`.
    pub async fn read(reader: &Reader) -> Result<Self, ApiError> {
        let annotations = |namespace: ObjectMeta| {
            Some((namespace.name?, namespace.annotations.unwrap_or_default()))
        };
        let (discovery, namespaces, ledger) = tokio::try_join!(
            Discovery::read(reader),
            reader.list_metadata(NAMESPACES, &[], annotations),
            read_ledger(reader),
        )?;

        let mut cluster = Self {
            discovery,
            ledger,
            ..Self::default()
        };
        for (namespace, annotations) in namespaces {
            for (key, json) in annotations {
                // Like kops, treat a record that cannot be read as missing.
                if let Some(name) = key.strip_prefix(RECORD_PREFIX)
                    && let Ok(record) = serde_json::from_str(&json)
                {
                    let id = AddonId::new(&namespace, name);
                    cluster.records.insert(id, record);
                }
            }
            cluster.namespaces.insert(namespace);
        }
        if !cluster.namespaces.contains(SYSTEM_NAMESPACE) {
            return Err(ApiError::NoAnswer(format!(
                "it has not created {SYSTEM_NAMESPACE} yet"
            )));
        }
        Ok(cluster)
    }
}

/// A sheet is written before the ledger says so, and is therefore read after it.
async fn read_ledger(reader: &Reader) -> Result<Ledger, ApiError> {
    let shared = reader
        .get::<ConfigMap>(&format!("{SYSTEM_CONFIG_MAPS}/{LEDGER}"))
        .await?;
    let mut ledger = Ledger::parse(&shared.and_then(|map| map.data).unwrap_or_default());
    let add = |map: ConfigMap| ledger.add_sheet(&map);
    match reader.each(SYSTEM_CONFIG_MAPS, sheet::LABEL, add).await {
        Err(error) if error.code() == 403 => ledger.do_without_sheets(error.to_string()),
        other => other?,
    }
    Ok(ledger)
}
