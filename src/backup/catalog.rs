//! Which backups a shelf holds.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{
    BackupName, CLUSTER_CREATED, Choice, DAMAGED, DETAILS, Details, META, SNAPSHOT, Shelf, VERIFIED, Verdict, details,
};

/// How far the masters' clocks may differ.
const SKEW: SignedDuration = SignedDuration::from_mins(5);

/// What the names of a backup's files show.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry {
    pub size: Option<u64>,
    pub has_meta: bool,
    pub has_details: bool,
    pub verified: bool,
    pub damaged: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Unfinished ones too.
    pub entries: BTreeMap<BackupName, Entry>,
    pub cluster_was_created: bool,
}

impl Catalog {
    /// Takes note of a file, by its path under the cluster's directory.
    pub(super) fn add(&mut self, path: &str, size: u64) {
        self.cluster_was_created |= path == CLUSTER_CREATED;
        let Some((name, file)) = path.split_once('/').and_then(|(name, file)| Some((name.parse().ok()?, file))) else {
            return;
        };
        let entry = self.entries.entry(name).or_default();
        match file {
            SNAPSHOT => entry.size = Some(size),
            META => entry.has_meta = true,
            DETAILS => entry.has_details = true,
            VERIFIED => entry.verified = true,
            DAMAGED => entry.damaged = true,
            _ => {}
        }
    }

    /// Oldest first.
    pub fn whole(&self) -> impl DoubleEndedIterator<Item = (BackupName, Entry)> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.has_meta && entry.size.is_some())
            .map(|(name, entry)| (*name, *entry))
    }

    pub fn newest(&self) -> Option<(BackupName, Entry)> {
        self.whole().next_back()
    }

    /// Forgets the backups that are dated after `now`, and gives the last whole one of them.
    pub fn drop_future(&mut self, now: Timestamp) -> Option<BackupName> {
        let newest = self.newest().map(|(name, _)| name);
        self.entries.retain(|name, _| !is_future(name, now));
        newest.filter(|name| is_future(name, now))
    }

    pub fn newest_verified(&self) -> Option<BackupName> {
        self.whole().rfind(|(_, entry)| entry.verified && !entry.damaged).map(|(name, _)| name)
    }
}

fn is_future(name: &BackupName, now: Timestamp) -> bool {
    name.time.duration_since(now) > SKEW
}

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
        let details = self.read_json::<Details>(name, entry.has_details.then_some(DETAILS));
        let verdict =
            self.read_json(name, if entry.damaged { Some(DAMAGED) } else { entry.verified.then_some(VERIFIED) });
        let (details, verification) = tokio::try_join!(details, verdict)?;
        let etcd_version = match &details {
            Some(details) => Some(details.origin.etcd_version.clone()),
            None => self.read(&format!("{name}/{META}")).await?.as_deref().and_then(details::version_in_meta),
        };
        Ok(Summary { etcd_version, details, verification, ..Summary::bare(name, entry) })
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
