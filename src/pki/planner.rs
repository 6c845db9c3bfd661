//! Gathers what one pass plans from, and tells the other loops which CAs to use.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeboot_store::Store;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::{
    STORED_CA,
    actions::{PkiAction, PkiPlan},
    conditions::PkiCondition,
    observe::observe,
    plan::{self, StoreNeed},
    view::{Absence, PkiView},
};
use crate::{
    config::CertificateSettings,
    host::{Host, SerialBlocking},
    model::{ClusterKey, HostPath, LocalMember, Mount, Observed, VolumeId, VolumeState},
    reconcile::{Planner, Subject, changed, publish, reached},
    x509::{Authority, Trust},
};

/// A store that is down may delay a node that has its CA by this long, once in each recheck.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const STORE_RECHECK: Duration = Duration::from_secs(600);

/// The reading side of the loop.
pub struct PkiPlanner {
    pub host: Host,
    pub settings: CertificateSettings,
    /// The state store, through which the masters share their CA.
    pub store: Option<Arc<dyn Store>>,
    /// Every volume of this node, mounted or not.
    pub volumes: watch::Receiver<BTreeMap<VolumeId, VolumeState>>,
    pub local_members: watch::Receiver<BTreeMap<ClusterKey, LocalMember>>,
    /// The CAs of each cluster whose CAs are settled.
    pub trusts: watch::Sender<BTreeMap<ClusterKey, Trust>>,
    /// In kops' pod: the directory of the CAs. `host` is then the container.
    pub pod_directory: Option<HostPath>,
    /// Tells of a new step of a rotation.
    pub stepped: Arc<Notify>,
    pub memory: PkiMemory,
}

/// What the planner keeps between passes.
#[derive(Default)]
pub struct PkiMemory {
    reads: SerialBlocking,
    /// When a cluster first needed a CA.
    needed_since: Option<Instant>,
    renew_at: Option<Timestamp>,
    /// What the state store last showed, and when.
    stored: Option<(Observed<Authority>, Instant)>,
}

impl PkiPlanner {
    /// Everything but the state store. `None` if no member of this node uses TLS.
    async fn observe_node(&mut self) -> Result<Option<PkiView>> {
        let mut local_members = self.local_members.borrow_and_update().clone();
        local_members.retain(|_, local_member| !local_member.is_plain);
        let (mounts, away) = sort_volumes(&self.volumes.borrow_and_update());
        if local_members.is_empty() {
            return Ok(None);
        }
        let host = self.host.clone();
        let keys = local_members.keys().cloned().collect();
        let settings = self.settings.clone();
        let pod_directory = self.pod_directory.clone();
        let read = move || {
            observe(
                &host,
                mounts,
                keys,
                settings.supplied.as_ref(),
                pod_directory.as_ref(),
            )
        };
        let files = self.memory.reads.blocking(read).await?;
        let needed_since = self.memory.needed_since.get_or_insert_with(Instant::now);
        Ok(Some(PkiView {
            files,
            local_members,
            away,
            waited: needed_since.elapsed(),
            store: None,
            lifetime: self.settings.lifetime,
            now: Timestamp::now(),
        }))
    }

    /// The URL of the state store's CA, and the CA, if there is a store and the plan asks for it.
    async fn observe_store(&mut self, view: &PkiView) -> Option<(String, Observed<Authority>)> {
        let store = self.store.clone()?;
        let is_required = match plan::store_need(view) {
            StoreNeed::Unused => return None,
            StoreNeed::Required => true,
            StoreNeed::OnlyToCompare(trusts) => {
                // etcd goes ahead with what the node has, however slow the store is.
                publish(&self.trusts, trusts);
                false
            }
        };
        let found = match &self.memory.stored {
            Some((found @ Observed::Present(_), _)) => found.clone(),
            Some((found @ Observed::Unknown(_), at))
                if !is_required && at.elapsed() < STORE_RECHECK =>
            {
                found.clone()
            }
            _ => {
                let found = Observed::from(read_stored_ca(&*store).await);
                self.memory.stored = Some((found.clone(), Instant::now()));
                found
            }
        };
        Some((store.url(STORED_CA), found))
    }
}

/// The volumes that are mounted, and those that are away.
fn sort_volumes(
    volumes: &BTreeMap<VolumeId, VolumeState>,
) -> (Vec<Mount>, BTreeMap<VolumeId, Absence>) {
    let mut mounts = Vec::new();
    let mut away = BTreeMap::new();
    for (id, state) in volumes {
        let absence = match state {
            VolumeState::Mounted(mount) => {
                mounts.push(mount.clone());
                continue;
            }
            VolumeState::Foreign => continue,
            VolumeState::Coming => Absence::Coming,
            _ => Absence::Stuck,
        };
        away.insert(id.clone(), absence);
    }
    (mounts, away)
}

pub(super) async fn read_stored_ca(store: &dyn Store) -> Result<Option<Authority>> {
    let url = || store.url(STORED_CA);
    let answer = timeout(STORE_TIMEOUT, store.read(STORED_CA)).await.ok();
    let Some(text) = answer.context("no answer").with_context(url)?? else {
        return Ok(None);
    };
    Authority::parse(&text, &text).with_context(url).map(Some)
}

impl Planner for PkiPlanner {
    type Action = PkiAction;
    type Condition = PkiCondition;

    async fn plan(&mut self) -> Result<PkiPlan> {
        let Some(mut view) = self.observe_node().await? else {
            return Ok(PkiPlan::default());
        };
        view.store = self.observe_store(&view).await;
        let mut decision = plan::plan(&view);
        if self.pod_directory.is_some() {
            // kops gives the API server its certificate.
            decision
                .plan
                .actions
                .retain(|(subject, _)| *subject != Subject::PkiApiServer);
        }
        // The store's CA is read only once, unless the operator is asked to replace it.
        for (_, condition) in &decision.plan.conditions {
            if matches!(condition, PkiCondition::StoreOutdated { .. }) {
                self.memory.stored = None;
            }
        }
        self.memory.renew_at = decision.renew_at;
        publish(&self.trusts, decision.trusts);
        Ok(decision.plan)
    }

    async fn triggered(&mut self) {
        tokio::select! {
            () = changed(&mut self.local_members) => {}
            () = changed(&mut self.volumes) => {}
            // The command has replaced the store's CA too.
            () = self.stepped.notified() => self.memory.stored = None,
            () = reached(self.memory.renew_at.take()) => {}
        }
    }
}
