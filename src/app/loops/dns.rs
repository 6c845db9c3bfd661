//! The loop that publishes names.

use std::sync::Arc;

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    config::DnsProvider,
    dns::{DnsExecutor, DnsPlanner, NameServer, Provider},
    reconcile::Subject,
};

/// Keeps the members' names, and the API's, in /etc/hosts or in a zone.
pub fn names(wiring: &Wiring) -> Option<Loop> {
    let planner = DnsPlanner {
        host: wiring.etcd_root.clone(),
        has_etcd_pods: wiring.settings.etcd.kops.is_none(),
        provider: provider(wiring),
        api_name: wiring.api_name.clone(),
        api_servers: wiring.api_servers.subscribe(),
        names: wiring.etcd.names.subscribe(),
        standings: wiring.etcd.standings.subscribe(),
        peer_addresses: wiring.peer_addresses.subscribe(),
        published: wiring.published.clone(),
        confirmed: Default::default(),
        cleared: Default::default(),
    };
    let zone = match &planner.provider {
        Provider::Zone(zone) => Some(zone.clone()),
        Provider::Hosts | Provider::None => None,
    };
    let host = planner.host.clone();
    let planner = wiring.discovery().guard_names(planner);
    Some(Loop::new(Subject::Dns, planner, move |_, runtime| {
        DnsExecutor {
            writer: runtime.writer.at(&host),
            zone: zone.map(|zone| zone.writer()),
        }
    }))
}

fn provider(wiring: &Wiring) -> Provider {
    if !wiring.settings.master {
        return Provider::Hosts;
    }
    match wiring.settings.dns.provider.clone() {
        DnsProvider::Hosts => Provider::Hosts,
        DnsProvider::Rfc2136 {
            zone_name,
            server,
            key_file,
        } => Provider::Zone(Arc::new(NameServer {
            host: wiring.host.clone(),
            address: server,
            zone: zone_name,
            key_file,
        })),
        DnsProvider::Route53 { .. } => match &wiring.identity.zone {
            Some(zone) => Provider::Zone(zone.clone()),
            None => Provider::None,
        },
        DnsProvider::None => Provider::None,
    }
}
