//! Finding one backup, and reading its small files.

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    BackupName, Catalog, Choice, DAMAGED, DETAILS, Details, META, Shelf, VERIFIED, Verdict,
    catalog::{Entry, is_future},
    details,
};

/// All that is known of one backup without downloading it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: BackupName,
    pub size_bytes: u64,
    pub etcd_version: Option<String>,
    /// etcd-manager's backups have none.
    pub details: Option<Details>,
    pub verification: Option<Verdict>,
}

impl Summary {
    /// Of a backup whose small files cannot be read.
    pub fn bare(name: BackupName, entry: Entry) -> Self {
        Self { name, size_bytes: entry.size.unwrap_or(0), etcd_version: None, details: None, verification: None }
    }
}

impl Shelf {
    pub async fn summary(&self, name: BackupName, entry: Entry) -> Result<Summary> {
        // Both verdicts are read, so that one of a later format is refused before a new one replaces it.
        let (details, damaged, verified) = tokio::try_join!(
            self.read_json::<Details>(name, entry.has_details.then_some(DETAILS)),
            self.read_json(name, entry.damaged.then_some(DAMAGED)),
            self.read_json(name, entry.verified.then_some(VERIFIED)),
        )?;
        let etcd_version = match &details {
            Some(details) => Some(details.origin.etcd_version.clone()),
            None => self.read(&format!("{name}/{META}")).await?.as_deref().and_then(details::version_in_meta),
        };
        Ok(Summary { etcd_version, details, verification: damaged.or(verified), ..Summary::bare(name, entry) })
    }

    /// The refusal for a backup that a later release took. Text that names no version gives none.
    pub async fn later_format(&self, name: BackupName) -> Result<Option<anyhow::Error>> {
        let path = format!("{name}/{DETAILS}");
        Ok(self.read(&path).await?.and_then(|text| details::refusal_if_later(&format!("{self}/{path}"), &text)))
    }

    async fn read_json<T: serde::de::DeserializeOwned>(
        &self,
        name: BackupName,
        file: Option<&str>,
    ) -> Result<Option<T>> {
        let Some(path) = file.map(|file| format!("{name}/{file}")) else { return Ok(None) };
        self.read(&path).await?.map(|text| details::parse(&format!("{self}/{path}"), &text)).transpose()
    }

    pub async fn find(&self, catalog: &Catalog, choice: Choice) -> Result<Summary> {
        let (name, entry) = match choice {
            Choice::Latest => catalog.newest().ok_or_else(|| anyhow!("{self} holds no backup"))?,
            Choice::Named(wanted) => catalog
                .whole()
                .find(|(name, _)| *name == wanted)
                .ok_or_else(|| anyhow!("{self} holds no whole backup named {wanted}"))?,
        };
        // Either clock may be the wrong one, so neither this backup nor the one before can be assumed.
        ensure!(
            choice != Choice::Latest || !is_future(&name, Timestamp::now()),
            "backup {name} is dated after this node's clock, so it is unclear which is the latest; name one"
        );
        self.summary(name, entry).await
    }
}
