//! Finding one backup, and reading its small files.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    BackupName, BackupStore, Catalog, Choice, Claim, DAMAGED, DETAILS, Details, META, VERIFIED,
    catalog::CatalogEntry,
    details::{self, ENCRYPTED_FORMAT_VERSION, FORMAT_VERSION, Verification},
};
use crate::model::{HostPath, join};

/// All that is known of one backup without downloading it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: BackupName,
    pub size_bytes: u64,
    pub etcd_version: Option<String>,
    /// etcd-manager's backups have none.
    pub details: Option<Details>,
    pub verification: Option<Verification>,
}

impl Summary {
    /// Of a backup whose small files cannot be read.
    pub fn bare(name: BackupName, entry: CatalogEntry) -> Self {
        Self {
            name,
            size_bytes: entry.size.unwrap_or(0),
            etcd_version: None,
            details: None,
            verification: None,
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.details
            .as_ref()
            .is_some_and(|details| details.encryption.is_some())
    }

    /// What a verification found wrong with it.
    pub fn damage(&self) -> Option<&str> {
        self.verification.as_ref()?.damage.as_deref()
    }
}

impl BackupStore {
    /// Reads the small files that `entry` shows.
    pub async fn summary(&self, name: BackupName, entry: CatalogEntry) -> Result<Summary> {
        // Both results are read, so that one of a later format is refused before a new one replaces
        // it.
        let (details, damaged, verified) = tokio::try_join!(
            self.read_json::<Details>(
                name,
                entry.has_details.then_some(DETAILS),
                ENCRYPTED_FORMAT_VERSION
            ),
            self.read_json(name, entry.damaged.then_some(DAMAGED), FORMAT_VERSION),
            self.read_json(name, entry.verified.then_some(VERIFIED), FORMAT_VERSION),
        )?;
        let etcd_version = match &details {
            Some(details) => Some(details.origin.etcd_version.clone()),
            None => {
                let meta = self.read(&format!("{name}/{META}")).await?;
                meta.as_deref().and_then(details::version_in_meta)
            }
        };
        Ok(Summary {
            etcd_version,
            details,
            verification: damaged.or(verified),
            ..Summary::bare(name, entry)
        })
    }

    /// The refusal for a backup that a later release took. Text that names no version gives none.
    pub async fn later_format(&self, name: BackupName) -> Result<Option<anyhow::Error>> {
        let path = format!("{name}/{DETAILS}");
        let Some(text) = self.read(&path).await? else {
            return Ok(None);
        };
        Ok(details::refusal_if_later(
            &format!("{self}/{path}"),
            &text,
            ENCRYPTED_FORMAT_VERSION,
        ))
    }

    async fn read_json<T: serde::de::DeserializeOwned>(
        &self,
        name: BackupName,
        file: Option<&str>,
        supported: u32,
    ) -> Result<Option<T>> {
        let Some(path) = file.map(|file| format!("{name}/{file}")) else {
            return Ok(None);
        };
        self.read(&path)
            .await?
            .map(|text| details::parse(&format!("{self}/{path}"), &text, supported))
            .transpose()
    }

    /// Refuses another cluster's backup, and `latest` where it is unclear which that is.
    pub async fn find(&self, catalog: &Catalog, choice: Choice) -> Result<Summary> {
        let name = match choice {
            Choice::Latest => self.latest(catalog)?,
            Choice::Named(name) => name,
        };
        let entry = match catalog.others.get(&name) {
            None => catalog.entries.get(&name),
            Some((entry, Claim::Unnamed)) => Some(entry),
            Some((_, Claim::Unreadable(why))) => bail!("{why}"),
            Some((_, Claim::Cluster(source))) => {
                bail!(
                    "backup {name} is of cluster {source}; if you mean that one, add \
                     --from-cluster {source}"
                )
            }
            Some((_, Claim::Namesake(id))) => bail!(
                "backup {name} has this cluster's name, but is of another etcd cluster, {id}; if \
                 you mean that one, add --from-cluster {id}"
            ),
        };
        match entry {
            Some(entry) if entry.is_whole() => self.summary(name, *entry).await,
            _ => bail!("{self} holds no whole backup named {name}"),
        }
    }

    /// Refuses a backup that no identity at hand opens, and names the nearest one that can be opened.
    pub async fn check_can_open(&self, catalog: &Catalog, backup: &Summary) -> Result<()> {
        let identities = self.identities();
        let encryption = backup
            .details
            .as_ref()
            .and_then(|it| it.encryption.as_ref());
        let Some(encryption) = encryption.filter(|it| !identities.open(&it.recipients)) else {
            return Ok(());
        };
        let labels = self.labels.lock().await;
        let can_open = |name: &BackupName| {
            let encryption = labels.get(name).and_then(|label| label.encryption.as_ref());
            encryption.is_none_or(|it| identities.open(&it.recipients))
        };
        let others = catalog.whole().map(|(name, _)| name).filter(can_open);
        let nearest =
            match others.min_by_key(|name| name.time.duration_since(backup.name.time).abs()) {
                Some(name) => format!("the nearest backup that can be opened is {name}"),
                None => "no other backup can be opened either".to_owned(),
            };
        let operators = encryption
            .recipients
            .split_last()
            .map_or(&[][..], |(_, rest)| rest);
        bail!(
            "backup {}: {}; it needs the identity of {}; {nearest}",
            backup.name,
            identities.refusal(),
            join(operators, " or ")
        )
    }

    /// The files of keys that a backup in the last catalog holds.
    pub async fn key_files(&self, name: BackupName) -> Vec<HostPath> {
        let labels = self.labels.lock().await;
        let encryption = labels
            .get(&name)
            .and_then(|label| label.encryption.as_ref());
        encryption
            .map(|it| it.key_files.clone())
            .unwrap_or_default()
    }

    fn latest(&self, catalog: &Catalog) -> Result<BackupName> {
        if let Some(doubt) = &catalog.doubt {
            bail!("{doubt}, so it is unclear which backup is the latest; name one");
        }
        let sources = catalog.other_sources();
        let name = match catalog.newest() {
            Some((name, _)) => name,
            None if !sources.is_empty() => bail!(
                "{self} holds no backup of this cluster; to use one of {}, name it with \
                 --from-cluster",
                join(sources, " or ")
            ),
            None if catalog.whole_others().next().is_some() => {
                bail!("{self} holds no backup that is known to be of that cluster; name one")
            }
            None => bail!("{self} holds no backup"),
        };
        // Either clock may be the wrong one, so neither this backup nor the one before can be
        // assumed.
        ensure!(
            !name.is_future(Timestamp::now()),
            "backup {name} is dated after this node's clock, so it is unclear which is the \
             latest; name one"
        );
        Ok(name)
    }
}
