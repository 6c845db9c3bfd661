//! The files in `control/`, through which kops and `etcd-manager-ctl` direct etcd-manager.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{BackupName, BackupStore, CLUSTER_CREATED};

const SPEC: &str = "control/etcd-cluster-spec";
const COMMAND: &str = "/_command.json";
/// One is a reason to stop and look, so a few are enough to show.
const MAX_COMMANDS: usize = 5;

/// What the control files hold.
pub struct Control {
    /// The text of `etcd-cluster-spec`.
    pub spec: Option<String>,
    pub is_created: bool,
    pub commands: Vec<QueuedCommand>,
}

/// What a real etcd-manager would do the next time that one takes the lead.
#[derive(Clone, Debug)]
pub struct QueuedCommand {
    pub url: String,
    /// The backup to restore. `None` if the command is not understood.
    pub backup: Option<BackupName>,
}

impl BackupStore {
    pub async fn control(&self) -> Result<Control> {
        let read = async {
            anyhow::Ok(Control {
                spec: self.read(SPEC).await?,
                is_created: self.read(CLUSTER_CREATED).await?.is_some(),
                commands: self.commands().await?,
            })
        };
        read.await
            .with_context(|| format!("cannot read {self}/control"))
    }

    /// The text of kops' `etcd-cluster-spec`.
    pub async fn cluster_spec(&self) -> Result<Option<String>> {
        self.read(SPEC).await
    }

    async fn commands(&self) -> Result<Vec<QueuedCommand>> {
        let mut paths = Vec::new();
        let mut found = |path: &str, _size| {
            if path.ends_with(COMMAND) && paths.len() < MAX_COMMANDS {
                paths.push(format!("control/{path}"));
            }
        };
        self.objects.list(&self.full("control"), &mut found).await?;
        let mut commands = Vec::new();
        for path in paths {
            if let Some(text) = self.read(&path).await? {
                let url = format!("{self}/{path}");
                commands.push(QueuedCommand {
                    url,
                    backup: backup_in(&text),
                });
            }
        }
        Ok(commands)
    }
}

fn backup_in(command: &str) -> Option<BackupName> {
    let command: Value = serde_json::from_str(command).ok()?;
    command["restoreBackup"]["backup"].as_str()?.parse().ok()
}
