//! Resolving names as the host's programs do, but for /etc/hosts, which is checked apart.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, ResolveHosts},
    net::runtime::TokioRuntimeProvider,
    system_conf::parse_resolv_conf,
};

use super::{
    plan::{Lookup, Lookups},
    wanted::Addresses,
};
use crate::{
    host::{Host, blocking},
    model::{DnsName, HostPath},
};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Resolves the names side by side. A name that does not exist has no addresses.
pub async fn look_up(host: &Host, names: Vec<DnsName>) -> Lookups {
    if names.is_empty() {
        return Lookups::new();
    }
    let answers = match resolver(host.clone()).await {
        Ok(resolver) => join_all(names.iter().map(|name| addresses(&resolver, name))).await,
        Err(error) => vec![Err(format!("{error:#}")); names.len()],
    };
    names.into_iter().zip(answers).collect()
}

/// A new one for each pass, so that nothing is cached here, least of all "no such name".
async fn resolver(host: Host) -> Result<TokioResolver> {
    let path = HostPath::new("/etc/resolv.conf");
    let text = blocking(move || {
        host.read_text(&path)?
            .with_context(|| format!("{path} does not exist"))
    })
    .await?;
    let (config, mut options) = parse_resolv_conf(text).context("/etc/resolv.conf")?;
    options.use_hosts_file = ResolveHosts::Never;
    options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    options.timeout = TIMEOUT;
    options.attempts = 0;
    options.cache_size = 0;
    let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    Ok(builder.with_options(options).build()?)
}

async fn addresses(resolver: &TokioResolver, name: &DnsName) -> Lookup {
    match resolver.lookup_ip(format!("{name}.")).await {
        Ok(found) => Ok(found.iter().collect()),
        Err(error) if error.is_no_records_found() => Ok(Addresses::new()),
        Err(error) => Err(error.to_string()),
    }
}
