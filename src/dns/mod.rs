//! The loop that keeps members' names, and the API's, in /etc/hosts or in a zone.

mod actions;
mod hosts;
mod lookup;
mod plan;
mod rfc2136;
mod tsig;
mod wanted;
mod zone;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use actions::{DnsAction, DnsCondition};
use anyhow::{Context, Result};
use hosts::HostsFile;
use lookup::look_up;
pub use plan::SUBJECT;
use plan::{DnsPlan, InZone, Planned};
pub use rfc2136::NameServer;
use tokio::sync::watch;
use wanted::{API_OWNER, Wanted};
pub use zone::{Confirmed, Zone, ZoneWriter};

use crate::{
    host::{Host, HostWriter, PUBLIC, blocking},
    model::{ClusterKey, Directory, DnsName, HostPath, MemberNames},
    reconcile::{Executor, Outcome, Planner, changed, publish},
};

/// Lists that block advertisers make hosts files of several megabytes.
const HOSTS_LIMIT: u64 = 32 << 20;

#[derive(Clone)]
pub enum Provider {
    Hosts,
    Zone(Zone),
    /// Someone else keeps the names, which are only checked.
    None,
}

pub struct DnsPlanner {
    pub host: Host,
    pub provider: Provider,
    pub api_name: Option<DnsName>,
    pub names: watch::Receiver<BTreeMap<ClusterKey, MemberNames>>,
    pub directory: watch::Receiver<Option<Directory>>,
    pub published: watch::Sender<BTreeSet<DnsName>>,
    pub confirmed: Confirmed,
}

impl DnsPlanner {
    fn wanted(&mut self) -> Wanted {
        let clusters = self.names.borrow_and_update();
        let directory = self.directory.borrow_and_update();
        // Every master must come to the same answer, so its own address counts only where none is listed.
        let own = clusters.values().map(|names| names.own.1).collect();
        let masters = directory
            .as_ref()
            .map(Directory::masters)
            .map(|listed| if listed.is_empty() { own } else { listed })
            .unwrap_or_default();
        Wanted::new(&clusters, self.api_name.as_ref(), masters)
    }

    async fn plan_zone(&mut self, zone: Option<&Zone>, wanted: &Wanted, file: &HostsFile) -> Result<Planned> {
        // Looking a name up before it exists would leave "no such name" in the resolver's cache.
        let is_due = |name: &&wanted::Name| {
            if name.is_ours && zone.is_some() { self.confirmed.holds(name) } else { name.should_resolve }
        };
        let mut lookups =
            look_up(&self.host, wanted.known().filter(is_due).map(|name| name.name.clone()).collect()).await;
        let Some(zone) = zone else { return Ok(plan::in_zone(wanted, None, file, &lookups)) };
        let mut entries = BTreeMap::new();
        for name in wanted.known().filter(|name| name.is_ours) {
            let entry = match self.confirmed.read(zone, name, lookups.get(&name.name)).await {
                // etcd waits for its members' names, which the API's must not hold up.
                Err(error) if name.owner == API_OWNER && !entries.is_empty() => {
                    InZone::Unkeepable(format!("{error:#}"))
                }
                entry => entry?,
            };
            entries.insert(name.name.clone(), entry);
        }
        let new = wanted
            .known()
            .filter(|name| name.should_resolve && self.confirmed.holds(name) && !lookups.contains_key(&name.name));
        lookups.extend(look_up(&self.host, new.map(|name| name.name.clone()).collect()).await);
        Ok(plan::in_zone(wanted, Some(&entries), file, &lookups))
    }
}

impl Planner for DnsPlanner {
    type Action = DnsAction;
    type Condition = DnsCondition;

    const RETRY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));

    async fn plan(&mut self) -> Result<DnsPlan> {
        let wanted = self.wanted();
        if wanted.names.is_empty() {
            return Ok(DnsPlan::default());
        }
        let host = self.host.clone();
        let file = blocking(move || host.read_up_to(&HostPath::new(hosts::PATH), HOSTS_LIMIT)).await?.map(HostsFile);
        let outcome = match self.provider.clone() {
            Provider::Hosts => plan::in_hosts_file(&wanted, file),
            Provider::Zone(zone) => self.plan_zone(Some(&zone), &wanted, &file.unwrap_or_default()).await?,
            Provider::None => self.plan_zone(None, &wanted, &file.unwrap_or_default()).await?,
        };
        publish(&self.published, outcome.published);
        Ok(outcome.plan)
    }

    async fn triggered(&mut self) {
        tokio::select! {
            () = changed(&mut self.names) => {}
            () = changed(&mut self.directory) => {}
        }
    }
}

pub struct DnsExecutor {
    pub writer: HostWriter,
    pub zone: Option<ZoneWriter>,
}

impl Executor<DnsAction> for DnsExecutor {
    async fn execute(&self, action: &DnsAction) -> Result<Outcome> {
        let (writer, path) = (self.writer.clone(), HostPath::new(hosts::PATH));
        match action.clone() {
            DnsAction::WriteHosts { old: Some(old), new } => {
                blocking(move || writer.rewrite_in_place(&path, &old.0, &new.0)).await
            }
            DnsAction::WriteHosts { old: None, new } => blocking(move || writer.write(&path, &new.0, PUBLIC)).await,
            DnsAction::Publish(changes) => self.zone.as_ref().context("no zone is set")?.publish(&changes).await,
        }?;
        Ok(Outcome::Done)
    }
}
