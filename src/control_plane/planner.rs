//! Gathers what one pass plans from, and tells the peer server what to offer other masters.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeboot_store::Store;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    actions::{ControlPlaneAction, ControlPlanePlan},
    conditions::ControlPlaneCondition,
    files::{Files, read_config},
    keys::{self, Keys, Offer},
    kubeadm,
    kubeadm_config::{EtcdUrls, KubeadmConfig, Machine},
    live::Live,
    paths::{self, Component},
    plan,
    retired::Shutdown,
    view::{Etcd, View},
};
use crate::{
    config::ControlPlaneSettings,
    etcd::{Cluster, Clusters},
    host::{Host, SerialBlocking, blocking},
    kubernetes::ApiAccess,
    model::{
        ClusterKey, HostPath, Inventory, KubernetesVersion, MemberName, Observed,
        SUPER_ADMIN_KUBECONFIG, Standings,
    },
    reconcile::{Outcome, Plan, Planner, Subject, publish, reached},
};

const STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// For a store that is down, while this node has the keys.
const STORE_RECHECK: Duration = Duration::from_secs(600);
/// kubeadm takes 50 ms of CPU to say its version.
const KUBEADM_RECHECK: Duration = Duration::from_secs(5);
/// A control plane at rest is looked at this often at most, however busy etcd's controllers are.
const SHORTEST_REST: Duration = Duration::from_secs(2);

/// The settings, and what the other loops have found.
pub struct ControlPlaneInputs {
    pub host: Host,
    pub settings: ControlPlaneSettings,
    pub machine: Machine,
    pub state_store: Option<Arc<dyn Store>>,
    pub has_backup_store: bool,
    pub inventory: watch::Receiver<Option<Inventory>>,
    pub etcd: Clusters,
    pub standings: watch::Receiver<Standings>,
    /// To the peer server.
    pub offer: watch::Sender<Option<String>>,
}

/// The reading side of the loop.
pub struct ControlPlanePlanner {
    inputs: ControlPlaneInputs,
    live: Live,
    /// A volume that hangs ties up one thread, and not one for each pass.
    reads: SerialBlocking,
    stored_keys: Option<(Observed<Keys>, Instant)>,
    kubeadm: Option<(Result<KubernetesVersion, String>, Instant)>,
    renew_at: Option<Timestamp>,
    is_installed: bool,
    shutdown: Shutdown,
}

impl ControlPlanePlanner {
    pub fn new(inputs: ControlPlaneInputs) -> Self {
        let kubeconfig = HostPath::new(SUPER_ADMIN_KUBECONFIG);
        let api = ApiAccess::new(inputs.host.clone(), vec![kubeconfig]);
        Self {
            live: Live::new(inputs.host.clone(), api, inputs.machine.address),
            inputs,
            reads: SerialBlocking::default(),
            stored_keys: None,
            kubeadm: None,
            renew_at: None,
            is_installed: false,
            shutdown: Shutdown::default(),
        }
    }

    /// The credentials that this loop's executor shares.
    pub fn api(&self) -> ApiAccess {
        self.live.api.clone()
    }

    /// The inner error is why nothing can be planned.
    async fn observe(&mut self) -> Result<Result<View, ControlPlaneCondition>> {
        let bad_config =
            |error: anyhow::Error| ControlPlaneCondition::BadConfig(format!("{error:#}"));
        let (given, wanted_version) = match self.read_config().await {
            Ok(found) => found,
            Err(error) => return Ok(Err(bad_config(error))),
        };
        let clusters = self.inputs.etcd.current();
        let Some(main) = find(&clusters, "main") else {
            return Ok(Err(ControlPlaneCondition::ForEtcd("main")));
        };
        let files = self.read_files(main, &clusters, &given).await?;
        self.is_installed = files.progress.is_some();
        self.publish_offer(main, &files)?;
        let Some(events) = self.events_urls(&clusters, &files) else {
            return Ok(Err(ControlPlaneCondition::ForEtcd("events")));
        };
        let urls = EtcdUrls {
            main: main.client_urls(),
            events,
        };
        let config = match given.completed(&self.inputs.machine, &urls) {
            Ok(config) => config,
            Err(error) => return Ok(Err(bad_config(error))),
        };

        let mut view = View {
            me: main.me().clone(),
            config,
            events_urls: urls.events,
            wanted_version,
            kubeadm: Err("it was not asked".to_owned()),
            etcd: Etcd {
                founders: main.founders().cloned(),
                is_empty: main.is_empty(),
                signing_ca: main.signing_ca().cloned(),
                is_at_rest: clusters.values().all(Cluster::is_at_rest),
                has_backup_store: self.inputs.has_backup_store,
                backup: main.backup_before_upgrade(),
            },
            store: self.observe_store(files.has_keys_on_a_volume()).await,
            files,
            offers: BTreeMap::new(),
            components: BTreeMap::new(),
            has_kubelet: false,
            others: BTreeMap::new(),
            cluster: Err("this node has no credentials yet".to_owned()),
            reads: Err("it was not asked".to_owned()),
            record_unchanged: Duration::ZERO,
            api_down: Duration::ZERO,
            now: Timestamp::now(),
        };
        if !self.is_installed || !view.files.has_keys_on_a_volume() {
            view.offers = checked(main.offers().await);
        }
        if !self.is_installed || plan::wants_change(&view) {
            view.kubeadm = self.kubeadm_version().await;
        }
        if self.is_installed
            && let Err(error) = self.live.observe(main, &mut view).await
        {
            return Ok(Err(ControlPlaneCondition::ForRuntime(format!("{error:#}"))));
        }
        if let Ok(cluster) = &mut view.cluster {
            // A retired master will never pass the turn on.
            let standings = self.inputs.standings.borrow();
            cluster
                .record
                .turn
                .take_if(|holder| standings.has_retired(holder));
        }
        Ok(Ok(view))
    }

    /// A cluster that has not said so yet may still need this master for its quorum.
    fn is_retired(&self) -> bool {
        let standings = self.inputs.standings.borrow();
        let Some(inventory) = &*self.inputs.inventory.borrow() else {
            return false;
        };
        let mut claimed = inventory.held.values().flat_map(|it| it.claims.keys());
        standings.is_retired()
            && standings.0.keys().any(ClusterKey::is_main)
            && inventory.awaited.is_empty()
            && claimed.all(|key| standings.0.contains_key(key))
    }

    /// The operator's documents, and the version that they or the settings ask for.
    async fn read_config(&self) -> Result<(KubeadmConfig, Option<KubernetesVersion>)> {
        let host = self.inputs.host.clone();
        let settings = self.inputs.settings.clone();
        let read = move || read_config(&host, settings.kubeadm_config.as_ref());
        let given = blocking(read).await?;
        let version = given.wanted_version(self.inputs.settings.kubernetes_version.as_ref())?;
        Ok((given, version))
    }

    async fn read_files(
        &self,
        main: &Cluster,
        clusters: &BTreeMap<ClusterKey, Cluster>,
        config: &KubeadmConfig,
    ) -> Result<Files> {
        let mut volumes = vec![main.mount().clone()];
        for cluster in clusters.values() {
            if !volumes.contains(cluster.mount()) {
                volumes.push(cluster.mount().clone());
            }
        }
        let host = self.inputs.host.clone();
        let config = config.clone();
        let read = move || Files::read(&host, volumes, &config);
        self.reads.blocking(read).await
    }

    fn publish_offer(&self, main: &Cluster, files: &Files) -> Result<()> {
        let mut answer = None;
        if let Some(keys) = plan::held_keys(files) {
            let installed = files.progress.as_ref().map(|it| &it.kubernetes_version);
            let version = files
                .manifest_version(Component::ApiServer)
                .or(installed.cloned());
            answer = Some(serde_json::to_string(&Offer {
                keys,
                is_empty: main.is_empty(),
                kubernetes_version: version.or(files.volume_version.clone()),
            })?);
        }
        publish(&self.inputs.offer, answer);
        Ok(())
    }

    /// `None` while a volume that may hold `events` is still to come. Without its URLs, Events
    /// would be written to `main`.
    fn events_urls(
        &self,
        clusters: &BTreeMap<ClusterKey, Cluster>,
        files: &Files,
    ) -> Option<Vec<String>> {
        if let Some(events) = find(clusters, "events") {
            return Some(events.client_urls());
        }
        if let Some(progress) = &files.progress {
            return Some(progress.events_urls.clone());
        }
        let inventory = self.inputs.inventory.borrow().clone()?;
        let events = "events".parse().ok()?;
        let mut held = inventory.held.values();
        let is_claimed = held.any(|volume| volume.claimed_member(&events).is_some());
        (!is_claimed && inventory.awaited.is_empty()).then(Vec::new)
    }

    async fn observe_store(&mut self, has_keys: bool) -> Option<(String, Observed<Keys>)> {
        let store = self.inputs.state_store.clone()?;
        let url = store.url(paths::STORED_KEYS);
        let found = match &self.stored_keys {
            Some((found, at)) if has_keys && at.elapsed() < STORE_RECHECK => found.clone(),
            _ => {
                let found = Observed::from(read_stored_keys(&*store, &url).await);
                self.stored_keys = Some((found.clone(), Instant::now()));
                found
            }
        };
        Some((url, found))
    }

    async fn kubeadm_version(&mut self) -> Result<KubernetesVersion, String> {
        if let Some((version, at)) = &self.kubeadm
            && at.elapsed() < KUBEADM_RECHECK
        {
            return version.clone();
        }
        let version = kubeadm::version(&self.inputs.host).await;
        let version = version.map_err(|error| format!("{error:#}"));
        self.kubeadm = Some((version.clone(), Instant::now()));
        version
    }
}

fn find<'a>(clusters: &'a BTreeMap<ClusterKey, Cluster>, key: &str) -> Option<&'a Cluster> {
    clusters.get(&key.parse().ok()?)
}

/// An offer whose keys are damaged counts as no answer.
fn checked(
    mut offers: BTreeMap<MemberName, Result<Offer, String>>,
) -> BTreeMap<MemberName, Result<Offer, String>> {
    for answer in offers.values_mut() {
        if let Ok(offer) = answer
            && let Err(error) = keys::check(&offer.keys)
        {
            *answer = Err(format!("its keys are damaged: {error:#}"));
        }
    }
    offers
}

async fn read_stored_keys(store: &dyn Store, url: &str) -> Result<Option<Keys>> {
    let answer = timeout(STORE_TIMEOUT, store.read(paths::STORED_KEYS)).await;
    let Some(text) = answer.ok().context("no answer")?? else {
        return Ok(None);
    };
    keys::parse(url, &text).map(Some)
}

impl Planner for ControlPlanePlanner {
    type Action = ControlPlaneAction;
    type Condition = ControlPlaneCondition;

    const DEADLINE: Duration = Duration::from_secs(60);
    const RETRY: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<ControlPlanePlan> {
        if self.is_retired() {
            publish(&self.inputs.offer, None);
            let (host, address) = (&self.inputs.host, self.inputs.machine.address);
            return self.shutdown.plan(host, &self.live.api, address).await;
        }
        match self.observe().await {
            Ok(Ok(view)) => {
                self.renew_at = plan::renew_at(&view);
                plan::plan(&view)
            }
            Ok(Err(condition)) => Ok(Plan::noting(Subject::ControlPlane, condition)),
            Err(error) => {
                // "No keys" from a master that cannot read its files would be false evidence.
                publish(&self.inputs.offer, None);
                Err(error)
            }
        }
    }

    fn executed(&mut self, action: &ControlPlaneAction, _: &Result<Outcome>) {
        if matches!(action, ControlPlaneAction::ShareKeys(..)) {
            self.stored_keys = None;
        }
    }

    async fn triggered(&mut self) {
        let rest = if self.is_installed {
            SHORTEST_REST
        } else {
            Duration::ZERO
        };
        let etcd_changed = async {
            sleep(rest).await;
            self.inputs.etcd.changed().await;
        };
        tokio::select! {
            () = etcd_changed => {}
            () = reached(self.renew_at.take()) => {}
        }
    }
}
