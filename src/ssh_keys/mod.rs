//! The loop that keeps a block of one user's authorized_keys in step with a list of public keys.

mod files;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod key;
mod plan;

use std::{fs::Metadata, os::unix::fs::MetadataExt, time::Duration};

use anyhow::{Context, Result, anyhow};
use kubeboot_store::{Connector, Location};
use nix::unistd::geteuid;
use plan::{KeysCondition, WriteKeys};
use tokio::time::timeout;

use crate::{
    config::AuthorizedKeysSettings,
    host::{Account, Host, HostWriter, KeysFile, Obstacle, SerialBlocking},
    model::{HostPath, StoreUrl},
    reconcile::{Executor, Outcome, Plan, Planner, Subject},
};

/// Within the planner's deadline, so that a store that hangs is named as the cause.
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);

/// The reading side of the loop.
pub struct KeysPlanner {
    host: Host,
    stores: Connector,
    settings: AuthorizedKeysSettings,
    /// A home may be on a file server that hangs.
    files: SerialBlocking,
}

impl KeysPlanner {
    pub fn new(host: Host, stores: Connector, settings: AuthorizedKeysSettings) -> Self {
        Self {
            host,
            stores,
            settings,
            files: SerialBlocking::default(),
        }
    }

    /// Where the list is, and its text.
    async fn fetch(&self) -> (String, Result<Option<String>>) {
        match self.settings.from.clone() {
            StoreUrl::Directory(path) => {
                let (host, url) = (self.host.clone(), path.to_string());
                (
                    url,
                    self.files.blocking(move || read_list(&host, &path)).await,
                )
            }
            StoreUrl::Bucket(url) => {
                let mut location = Location::from(url);
                let key = std::mem::take(&mut location.prefix);
                let url = location.url(&key);
                let (directory, name) = key.rsplit_once('/').unwrap_or(("", &key));
                location.prefix = directory.to_owned();
                let read = async { self.stores.open(location)?.reader().read(name).await };
                let text = timeout(FETCH_TIMEOUT, read).await;
                let text = text.unwrap_or_else(|_| Err(anyhow!("{url}: no answer within 20 s")));
                (url, text)
            }
        }
    }
}

/// Whoever may write to the list, or to a directory above it, may log in.
fn read_list(host: &Host, path: &HostPath) -> Result<Option<String>> {
    let mut next = Some(path.clone());
    while let Some(path) = next {
        if let Some(found) = host.metadata(&path)?
            && (found.is_file() || found.is_dir())
        {
            check_only_root_writes(&path, &found)?;
        }
        next = path.split().map(|(parent, _)| parent);
    }
    host.read_text(path)
}

fn check_only_root_writes(path: &HostPath, found: &Metadata) -> Result<(), Obstacle> {
    let is_own = found.uid() == 0 || found.uid() == geteuid().as_raw();
    if is_own && found.mode() & 0o022 == 0 {
        return Ok(());
    }
    let remedy = if found.is_dir() {
        "keep the list in a directory that is root's alone, such as /etc/kubeboot".to_owned()
    } else {
        format!("check its keys, then: chown root {path} && chmod go-w {path}")
    };
    Err(Obstacle {
        problem: format!("others than root may write to {path}"),
        remedy,
    })
}

/// The user and their file, or why there is nothing to write to.
fn read_home(host: &Host, user: String) -> Result<Result<(Account, KeysFile), KeysCondition>> {
    let Some(account) = host.account(&user)? else {
        return Ok(Err(KeysCondition::NoUser(user)));
    };
    match host.read_keys_file(&account) {
        Ok(Some(file)) => Ok(Ok((account, file))),
        Ok(None) => Ok(Err(KeysCondition::NoHome(account.home))),
        Err(error) => match error.downcast() {
            Ok(obstacle) => Ok(Err(KeysCondition::Obstructed(obstacle))),
            Err(error) => Err(error).context(format!("cannot read {}", account.keys_path())),
        },
    }
}

impl Planner for KeysPlanner {
    type Action = WriteKeys;
    type Condition = KeysCondition;

    /// Every node asks the store, so a list that is wrong must not make them all ask in a hurry.
    const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

    async fn plan(&mut self) -> Result<Plan<WriteKeys, KeysCondition>> {
        let only = |condition| Ok(Plan::noting(Subject::SshKeys, condition));
        // The store first, so that the file is fresh when it is written.
        let (url, list) = self.fetch().await;
        if let Some(obstacle) = list.as_ref().err().and_then(|it| it.downcast_ref()) {
            return only(KeysCondition::Obstructed(Obstacle::clone(obstacle)));
        }
        let (host, user) = (self.host.clone(), self.settings.user.clone());
        match self.files.blocking(move || read_home(&host, user)).await? {
            Ok((account, file)) => Ok(plan::plan(&account, file, &url, list.into())),
            Err(condition) => only(condition),
        }
    }
}

impl Executor<WriteKeys> for HostWriter {
    async fn execute(&self, action: &WriteKeys) -> Result<Outcome> {
        let WriteKeys {
            account, old, new, ..
        } = action.clone();
        self.blocking(move |writer| writer.write_keys_file(&account, &old, &new))
            .await?;
        Ok(Outcome::Done)
    }
}

#[cfg(test)]
mod tests;
