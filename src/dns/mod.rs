//! The loop that keeps members' names, and the API's, in /etc/hosts or in a zone.

mod actions;
mod etcd_hosts;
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
use plan::{DnsPlan, HostsFiles, InZone, NamesPlan};
pub use rfc2136::NameServer;
use tokio::sync::watch;
use wanted::{API_OWNER, Wanted};
pub use zone::{Confirmed, Zone, ZoneWriter};

use crate::{
    host::{Host, HostWriter, PUBLIC, blocking},
    model::{ClusterKey, DnsName, ETCD_HOSTS_FILE, HostPath, MemberNames, PeerAddresses},
    reconcile::{Executor, Outcome, Planner, Subject, changed, publish},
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
    pub peer_addresses: watch::Receiver<Option<PeerAddresses>>,
    pub published: watch::Sender<BTreeSet<DnsName>>,
    pub confirmed: Confirmed,
}

impl DnsPlanner {
    fn wanted(&mut self) -> Wanted {
        let clusters = self.names.borrow_and_update();
        let peer_addresses = self.peer_addresses.borrow_and_update();
        // Every master must come to the same answer, so its own address counts only where none is listed.
        let own = clusters.values().map(|names| names.own.1).collect();
        let masters = peer_addresses
            .as_ref()
            .map(PeerAddresses::masters)
            .map(|listed| if listed.is_empty() { own } else { listed })
            .unwrap_or_default();
        Wanted::new(&clusters, self.api_name.as_ref(), masters)
    }

    async fn plan_zone(
        &mut self,
        zone: Option<&Zone>,
        wanted: &Wanted,
        files: &HostsFiles,
    ) -> Result<NamesPlan> {
        // Looking a name up before it exists would leave "no such name" in the resolver's cache.
        let is_due = |name: &&wanted::WantedName| {
            if name.is_ours && zone.is_some() {
                self.confirmed.holds(name)
            } else {
                name.should_resolve
            }
        };
        let mut lookups = look_up(
            &self.host,
            wanted
                .known()
                .filter(is_due)
                .map(|name| name.name.clone())
                .collect(),
        )
        .await;
        let Some(zone) = zone else {
            return Ok(plan::in_zone(wanted, None, files, &lookups));
        };
        let mut entries = BTreeMap::new();
        for name in wanted.known().filter(|name| name.is_ours) {
            let entry = match self
                .confirmed
                .read(zone, name, lookups.get(&name.name))
                .await
            {
                // etcd waits for its members' names, which the API's must not hold up.
                Err(error) if name.owner == API_OWNER && !entries.is_empty() => {
                    InZone::Unkeepable(format!("{error:#}"))
                }
                entry => entry?,
            };
            entries.insert(name.name.clone(), entry);
        }
        let new = wanted.known().filter(|name| {
            name.should_resolve && self.confirmed.holds(name) && !lookups.contains_key(&name.name)
        });
        lookups.extend(look_up(&self.host, new.map(|name| name.name.clone()).collect()).await);
        Ok(plan::in_zone(wanted, Some(&entries), files, &lookups))
    }
}

fn read_files(host: &Host, runs_etcd: bool) -> Result<HostsFiles> {
    let read = |path: &str| {
        anyhow::Ok(
            host.read_up_to(&HostPath::new(path), HOSTS_LIMIT)?
                .map(HostsFile),
        )
    };
    let mut files = HostsFiles {
        hosts: read(hosts::PATH)?,
        ..HostsFiles::default()
    };
    if runs_etcd {
        files.etcd_copy = Some(read(ETCD_HOSTS_FILE)?.unwrap_or_default());
        files.detached = etcd_hosts::find_detached(host)?;
    }
    Ok(files)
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
        let runs_etcd = wanted.names.iter().any(|name| name.owner != API_OWNER);
        let files = blocking(move || read_files(&host, runs_etcd)).await?;
        let planned = match self.provider.clone() {
            Provider::Hosts => Ok(plan::in_hosts_file(&wanted, &files)),
            Provider::Zone(zone) => self.plan_zone(Some(&zone), &wanted, &files).await,
            Provider::None => self.plan_zone(None, &wanted, &files).await,
        };
        match planned {
            Ok(planned) => {
                publish(&self.published, planned.published);
                Ok(planned.plan)
            }
            // etcd's copy must not wait for a zone that is down.
            Err(error) => {
                let Some(copy) = files.refresh_copy() else {
                    return Err(error);
                };
                let mut plan = DnsPlan::noting(
                    Subject::Dns,
                    DnsCondition::ZoneUnreadable(format!("{error:#}")),
                );
                plan.act(Subject::Dns, copy);
                Ok(plan)
            }
        }
    }

    async fn triggered(&mut self) {
        tokio::select! {
            () = changed(&mut self.names) => {}
            () = changed(&mut self.peer_addresses) => {}
        }
    }
}

pub struct DnsExecutor {
    pub writer: HostWriter,
    pub zone: Option<ZoneWriter>,
}

impl Executor<DnsAction> for DnsExecutor {
    async fn execute(&self, action: &DnsAction) -> Result<Outcome> {
        match action.clone() {
            DnsAction::WriteHosts {
                old,
                new,
                with_copy,
            } => {
                self.writer
                    .blocking(move |writer| write_hosts(writer, old.as_ref(), &new, with_copy))
                    .await?;
            }
            DnsAction::CopyHosts(content) => {
                self.writer
                    .blocking(move |writer| etcd_hosts::write_copy(writer, &content))
                    .await?;
            }
            DnsAction::Publish(changes) => {
                self.zone
                    .as_ref()
                    .context("no zone is set")?
                    .publish(&changes)
                    .await?
            }
        }
        Ok(Outcome::Done)
    }
}

/// A file that cannot be written does not keep the names from the other.
fn write_hosts(
    writer: &HostWriter,
    old: Option<&HostsFile>,
    new: &HostsFile,
    with_copy: bool,
) -> Result<()> {
    let copied = if with_copy {
        etcd_hosts::write_copy(writer, new)
    } else {
        Ok(())
    };
    let path = HostPath::new(hosts::PATH);
    match old {
        Some(old) => writer.rewrite_in_place(&path, &old.0, &new.0)?,
        None => writer.write(&path, &new.0, PUBLIC)?,
    }
    copied
}
