//! The writing side of the control-plane loop.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::api::PostParams;
use kubeboot_store::{StoreWriter, create_once};

use super::{
    actions::{ControlPlaneAction, Invocation, KeyPlace},
    cluster_record::{ClusterRecord, NAME},
    keys::{self, Keys},
    kubeadm::Kubeadm,
    live, paths,
    progress::{FailedUpgrade, Phase, Progress},
    retired::shut_down,
};
use crate::{
    cri::RuntimeWriter,
    etcd::backup::archive::BackupStoreWriter,
    host::{HostWriter, PRIVATE, PUBLIC, blocking},
    kubernetes::{ApiAccess, delete_node},
    model::HostPath,
    reconcile::{Executor, Outcome},
};

/// An API server waits a minute for its clients' watches to end, and takes no request meanwhile.
const GRACE: Duration = Duration::from_secs(3);

/// Carries out the loop's actions.
pub struct ControlPlaneExecutor {
    pub writer: HostWriter,
    pub api: ApiAccess,
    pub state_store: Option<Arc<dyn StoreWriter>>,
    /// That of `main`.
    pub backups: Option<BackupStoreWriter>,
}

impl Executor<ControlPlaneAction> for ControlPlaneExecutor {
    async fn execute(&self, action: &ControlPlaneAction) -> Result<Outcome> {
        match action.clone() {
            ControlPlaneAction::Write(edit) => return self.writer.execute(&edit).await,
            ControlPlaneAction::MakeKeys {
                kubeadm,
                existing,
                place,
            } => self.make_keys(&kubeadm, existing, place).await?,
            ControlPlaneAction::ShareKeys(keys, _) => self.share(&keys).await?,
            ControlPlaneAction::Note { progress, .. } => self.note(progress).await?,
            ControlPlaneAction::Run {
                phase,
                kubeadm,
                after,
                ..
            } => self.run(phase, &kubeadm, after).await?,
            ControlPlaneAction::RunOnline { phase, kubeadm, .. } => {
                let kubeadm = Kubeadm::acquire(&self.writer, &kubeadm).await?;
                blocking(move || kubeadm.run_online(phase)).await?;
            }
            ControlPlaneAction::Restart(_, container) => {
                let runtime = RuntimeWriter::find(&self.writer).await?;
                runtime.discard(&[container], GRACE).await?;
            }
            ControlPlaneAction::Backup(job) => {
                let store = self.backups.as_ref().context("no backup store is set")?;
                job.run(store).await?;
            }
            ControlPlaneAction::ShutDown(files) => shut_down(&self.writer, files, GRACE).await?,
            ControlPlaneAction::DeleteNode(node) => {
                // The next pass finds one that has been registered anew.
                delete_node(&self.api, &node).await?;
            }
            ControlPlaneAction::Record { record, via, .. } => {
                return self.record(&record, via).await;
            }
        }
        Ok(Outcome::Done)
    }
}

impl ControlPlaneExecutor {
    /// Neither place is ever overwritten, so keys that have appeared meanwhile stay.
    async fn make_keys(&self, kubeadm: &Invocation, existing: Keys, place: KeyPlace) -> Result<()> {
        let kubeadm = Kubeadm::acquire(&self.writer, kubeadm).await?;
        let keys = blocking(move || kubeadm.make_keys(&existing)).await?;
        let KeyPlace::Volume(mount) = place else {
            return self.share(&keys).await;
        };
        let write = move |writer: &HostWriter| {
            let path = paths::keys_on(&mount);
            ensure!(!writer.host().exists(&path)?, "{path} has just appeared");
            let text = keys::to_yaml(&keys)?;
            writer.on(&mount).write(&path, text.as_bytes(), PRIVATE)
        };
        self.writer.blocking(write).await
    }

    async fn share(&self, keys: &Keys) -> Result<()> {
        let store = self.state_store.as_ref().context("no state store is set")?;
        create_once(&**store, paths::STORED_KEYS, keys::to_yaml(keys)?).await
    }

    async fn note(&self, progress: Progress) -> Result<()> {
        let text = serde_yaml::to_string(&progress)?;
        let path = HostPath::new(paths::PROGRESS);
        let write = move |writer: &HostWriter| writer.write(&path, text.as_bytes(), PUBLIC);
        self.writer.blocking(write).await
    }

    async fn run(&self, phase: Phase, kubeadm: &Invocation, mut after: Progress) -> Result<()> {
        let upgrade = phase.upgrade().cloned();
        let kubeadm = Kubeadm::acquire(&self.writer, kubeadm).await?;
        let result = blocking(move || kubeadm.run_phase(&phase)).await;
        match (&result, upgrade) {
            (Ok(()), None) => {}
            (Ok(()), Some(to)) => after.kubernetes_version = to,
            (Err(_), None) => return result,
            // Each further try could take the pods down again.
            (Err(error), Some(to)) => {
                let reason = format!("{error:#}");
                after.rollout = None;
                after.failed_upgrade = Some(FailedUpgrade { to, reason });
            }
        }
        self.note(after).await?;
        result
    }

    async fn record(&self, record: &ClusterRecord, via: SocketAddr) -> Result<Outcome> {
        let maps = live::config_maps(&self.api, via).await?;
        let params = PostParams::default();
        let map = record.to_config_map();
        let written = match record.resource_version {
            Some(_) => maps.replace(NAME, &params, &map).await,
            None => maps.create(&params, &map).await,
        };
        match written {
            Ok(_) => Ok(Outcome::Done),
            Err(kube::Error::Api(status)) if status.code == 409 => {
                Ok(Outcome::Warning("another master wrote first".to_owned()))
            }
            Err(kube::Error::Api(status)) => bail!("the API server says: {}", status.message),
            Err(error) => Err(error.into()),
        }
    }
}
