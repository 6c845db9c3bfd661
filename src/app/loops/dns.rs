//! The loop that publishes names.

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    config::DnsProvider,
    dns::{DnsExecutor, DnsPlanner, NameServer, Provider, Zone, ZoneWriter},
    reconcile::Subject,
};

/// Keeps the members' names, and the API's, in /etc/hosts or in a zone.
pub fn names(wiring: &Wiring) -> Option<Loop> {
    let planner = DnsPlanner {
        host: wiring.host.clone(),
        provider: provider(wiring),
        api_name: wiring.settings.dns.api_name.clone(),
        names: wiring.etcd.names.subscribe(),
        peer_addresses: wiring.peer_addresses.subscribe(),
        published: wiring.published.clone(),
        confirmed: Default::default(),
    };
    let zone = match &planner.provider {
        Provider::Zone(zone) => Some(zone.clone()),
        Provider::Hosts | Provider::None => None,
    };
    let planner = wiring.discovery().guard_names(planner);
    Some(Loop::new(Subject::Dns, planner, move |_, runtime| {
        DnsExecutor {
            writer: runtime.writer.clone(),
            zone: zone.as_ref().map(ZoneWriter::new),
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
        } => Provider::Zone(Zone::Rfc2136(NameServer {
            host: wiring.host.clone(),
            address: server,
            zone: zone_name,
            key_file,
        })),
        #[cfg(feature = "aws")]
        DnsProvider::Route53 { zone_name, zone_id }
            if let Some(session) = &wiring.identity.session =>
        {
            let route53 = crate::cloud::aws::Route53::new(session, zone_name, zone_id);
            Provider::Zone(Zone::Route53(route53))
        }
        DnsProvider::Route53 { .. } | DnsProvider::None => Provider::None,
    }
}
