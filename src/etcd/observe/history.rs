//! Signs, from outside the members, that a cluster was founded before.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::{Instant, timeout};

use crate::{
    etcd::backup::archive::{BackupStore, Catalog, Claim, Unmounted},
    model::Observed,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Founding waits in a tight loop, which must not list the store each time.
const RECHECK: Duration = Duration::from_secs(5);
const RECHECK_ONCE_FOUND: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct History(Option<(Observed<String>, Instant)>);

impl History {
    pub async fn in_store(&mut self, backup_store: &BackupStore) -> Observed<String> {
        let lifetime = |found: &Observed<String>| {
            if found.present().is_some() {
                RECHECK_ONCE_FOUND
            } else {
                RECHECK
            }
        };
        if let Some((found, _)) = self
            .0
            .as_ref()
            .filter(|(found, at)| at.elapsed() < lifetime(found))
        {
            return found.clone();
        }
        let catalog = timeout(TIMEOUT, backup_store.catalog())
            .await
            .ok()
            .with_context(|| format!("{backup_store} does not answer"))
            .flatten();
        let sign = match catalog {
            Ok(catalog) => sign_in(&catalog, backup_store),
            Err(error) => match error.downcast_ref::<Unmounted>() {
                Some(unmounted) => Err(anyhow!("{error:#} ({})", unmounted.remedy())),
                None => Err(error),
            },
        };
        self.0.insert((sign.into(), Instant::now())).0.clone()
    }
}

/// Another cluster's backups are no sign. Those that may be ours are.
fn sign_in(catalog: &Catalog, backup_store: &BackupStore) -> Result<Option<String>> {
    if let Some((name, _)) = catalog.newest() {
        return Ok(Some(format!(
            "{backup_store} holds backups, the newest being {name}"
        )));
    }
    for (name, claim) in catalog.whole_others().rev() {
        match claim {
            Claim::Unreadable(why) => bail!("{why}"),
            Claim::Unnamed => {
                return Ok(Some(format!(
                    "{backup_store} holds backup {name}, which names no cluster"
                )));
            }
            Claim::Cluster(_) | Claim::Namesake(_) => {}
        }
    }
    Ok(catalog
        .cluster_was_created
        .then(|| format!("{backup_store} says that a cluster was created")))
}
