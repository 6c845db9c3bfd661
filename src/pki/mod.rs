//! The loop that settles etcd's CAs and issues the API server's client certificate.

mod actions;
mod expiry;
mod observe;
mod plan;
mod shared;
mod store;
#[cfg(test)]
mod tests;
mod view;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use actions::{PkiAction, PkiCondition, PkiPlan};
use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeboot_store::{Store, StoreWriter};
pub use observe::PinReader;
use tokio::{sync::watch, time::Instant};
use view::PkiView;

use crate::{
    config::CertificateSettings,
    host::{Host, HostWriter, SerialBlocking, blocking},
    model::{ClusterKey, LocalMember, Observed, VolumeId, VolumeState},
    reconcile::{Executor, Outcome, Planner, changed, publish, reached},
    x509::{Authority, Trust},
};

const STORED_CA: &str = "kubeboot/v1/etcd-ca.pem";
/// A store that is down must cost a node that has its CA only moments, and seldom.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const STORE_RECHECK: Duration = Duration::from_secs(600);

pub struct PkiPlanner {
    pub host: Host,
    pub settings: CertificateSettings,
    pub store: Option<Arc<dyn Store>>,
    pub pins: PinReader,
    /// Every volume of this node, mounted or not.
    pub volumes: watch::Receiver<BTreeMap<VolumeId, VolumeState>>,
    pub local_members: watch::Receiver<BTreeMap<ClusterKey, LocalMember>>,
    pub trusts: watch::Sender<BTreeMap<ClusterKey, Trust>>,
    pub memory: Memory,
}

#[derive(Default)]
pub struct Memory {
    lane: SerialBlocking,
    spare: Option<Authority>,
    needed_since: Option<Instant>,
    renew_at: Option<Timestamp>,
    stored: Option<(Observed<Authority>, Instant)>,
}

impl PkiPlanner {
    /// A CA in the store is read once, unless the operator has been asked to replace it.
    async fn read_store(&mut self, needed: bool) -> Option<(String, Observed<Authority>)> {
        let store = self.store.as_ref()?;
        let url = store.url(STORED_CA);
        let found = match &self.memory.stored {
            Some((found @ Observed::Present(_), _)) => found.clone(),
            Some((found @ Observed::Unknown(_), at)) if !needed && at.elapsed() < STORE_RECHECK => {
                found.clone()
            }
            _ => {
                let read = async {
                    let text = tokio::time::timeout(STORE_TIMEOUT, store.read(STORED_CA))
                        .await
                        .ok()
                        .context("no answer")
                        .with_context(|| url.clone())??;
                    text.map(|text| Authority::parse(&text, &text).with_context(|| url.clone()))
                        .transpose()
                };
                self.memory
                    .stored
                    .insert((read.await.into(), Instant::now()))
                    .0
                    .clone()
            }
        };
        Some((url, found))
    }
}

impl Planner for PkiPlanner {
    type Action = PkiAction;
    type Condition = PkiCondition;

    async fn plan(&mut self) -> Result<PkiPlan> {
        let mut local_members = self.local_members.borrow_and_update().clone();
        local_members.retain(|_, local_member| !local_member.is_plain);
        let (mut mounts, mut away) = (Vec::new(), BTreeMap::new());
        for (id, state) in self.volumes.borrow_and_update().iter() {
            match state {
                VolumeState::Mounted(mount) => mounts.push(mount.clone()),
                VolumeState::Foreign => {}
                other => drop(away.insert(id.clone(), *other == VolumeState::Coming)),
            }
        }
        if local_members.is_empty() {
            return Ok(PkiPlan::default());
        }
        let (host, keys, supplied, pins) = (
            self.host.clone(),
            local_members.keys().cloned().collect(),
            self.settings.supplied.clone(),
            self.pins,
        );
        let files = self
            .memory
            .lane
            .blocking(move || observe::observe(&host, mounts, keys, supplied.as_ref(), pins))
            .await?;
        let now = Timestamp::now();
        let spare = self
            .memory
            .spare
            .take()
            .map_or_else(|| Authority::generate(now), Ok)?;
        let mut view = PkiView {
            files,
            local_members,
            away,
            waited: self
                .memory
                .needed_since
                .get_or_insert_with(Instant::now)
                .elapsed(),
            store: self.store.as_ref().map(|store| {
                (
                    store.url(STORED_CA),
                    Observed::Unknown("not asked yet".to_owned()),
                )
            }),
            spare: self.memory.spare.insert(spare).clone(),
            lifetime: self.settings.lifetime,
            now,
        };
        let mut outcome = plan::plan(&view)?;
        if self.store.is_some()
            && view
                .local_members
                .keys()
                .any(|key| !view.files.separate.contains_key(key))
        {
            // etcd goes ahead with what the node has, however slow the store is.
            let needed = outcome.trusts.len() < view.local_members.len();
            if !needed {
                publish(&self.trusts, outcome.trusts);
            }
            view.store = self.read_store(needed).await;
            outcome = plan::plan(&view)?;
            if outcome
                .plan
                .conditions
                .iter()
                .any(|(_, found)| matches!(found, PkiCondition::StoreOutdated { .. }))
            {
                self.memory.stored = None;
            }
        }
        self.memory.renew_at = outcome.renew_at;
        publish(&self.trusts, outcome.trusts);
        Ok(outcome.plan)
    }

    async fn triggered(&mut self) {
        tokio::select! {
            () = changed(&mut self.local_members) => {}
            () = changed(&mut self.volumes) => {}
            () = reached(self.memory.renew_at.take()) => {}
        }
    }
}

pub struct PkiExecutor {
    pub writer: HostWriter,
    pub store: Option<Arc<dyn StoreWriter>>,
}

impl Executor<PkiAction> for PkiExecutor {
    async fn execute(&self, action: &PkiAction) -> Result<Outcome> {
        let writer = self.writer.clone();
        match action.clone() {
            PkiAction::Write(edit) => return writer.execute(&edit).await,
            PkiAction::Confirm { volume, note } => {
                blocking(move || writer.on(&volume).remove(&note)).await
            }
            PkiAction::Share { authority, .. } => {
                self.store
                    .as_ref()
                    .context("no state store is set")?
                    .create(STORED_CA, authority.combined_pem())
                    .await
            }
        }?;
        Ok(Outcome::Done)
    }
}
