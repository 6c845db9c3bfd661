//! The machine's own name and address, where no cloud or setting gives them.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use nix::{
    ifaddrs::{InterfaceAddress, getifaddrs},
    net::if_::InterfaceFlags,
};
use procfs_core::{FromBufRead, net::RouteEntries};

use crate::model::join;

/// The kernel's host name.
pub fn hostname() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot read the host name")?;
    Ok(name.to_string_lossy().into_owned())
}

/// Whether an interface of this machine has that address.
pub fn has_address(wanted: IpAddr) -> bool {
    let Ok(mut interfaces) = getifaddrs() else {
        return false;
    };
    interfaces.any(|interface| ip_of(&interface) == Some(wanted))
}

/// The address of the interface with the default route, else the only address there is. IPv4 comes
/// first.
pub fn primary_address() -> Result<IpAddr> {
    let mut addresses = Vec::new();
    for interface in getifaddrs().context("cannot list the network interfaces")? {
        if interface.flags.contains(InterfaceFlags::IFF_UP)
            && let Some(ip) = ip_of(&interface)
            && is_routable(ip)
        {
            addresses.push((interface.interface_name, ip));
        }
    }
    if addresses.iter().any(|(_, ip)| ip.is_ipv4()) {
        addresses.retain(|(_, ip)| ip.is_ipv4());
    }
    if let Ok(routes) = std::fs::read("/proc/net/route")
        && let Some(routed) = default_route_interface(&routes)
        && let Some((_, ip)) = addresses.iter().find(|(name, _)| *name == routed)
    {
        return Ok(*ip);
    }
    match &addresses[..] {
        [(_, ip)] => Ok(*ip),
        [] => bail!("this machine has no network address yet; or set --internal-ip"),
        several => bail!(
            "this machine has the addresses {}; choose one with --internal-ip",
            join(several.iter().map(|(_, ip)| ip), ", ")
        ),
    }
}

fn ip_of(interface: &InterfaceAddress) -> Option<IpAddr> {
    let address = interface.address?;
    match address.as_sockaddr_in() {
        Some(v4) => Some(v4.ip().into()),
        None => Some(address.as_sockaddr_in6()?.ip().into()),
    }
}

fn is_routable(ip: IpAddr) -> bool {
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !is_link_local && !ip.is_loopback()
}

/// The interface of the default route with the lowest metric, given `/proc/net/route`.
fn default_route_interface(table: &[u8]) -> Option<String> {
    let mut defaults = Vec::new();
    // The parser skips a header and fails on one odd line, so each line goes to it alone.
    for line in table.split(|byte| *byte == b'\n').skip(1) {
        let Ok(RouteEntries(routes)) = RouteEntries::from_buf_read(&[b"\n", line].concat()[..])
        else {
            continue;
        };
        for route in routes {
            if route.destination.is_unspecified() && route.mask.is_unspecified() {
                defaults.push((route.metrics, route.iface));
            }
        }
    }
    let (_, interface) = defaults.into_iter().min()?;
    Some(interface)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_with_the_lowest_metric_wins() {
        let table = b"Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
                      eth0 00000000 0100000A 0003 0 0 600 00000000 0 0 0\n\
                      eth1 00000000 0101000A 0003 0 0 100 00000000 0 0 0\n\
                      odd0 00000000 0100000A 0003 0 0 -1 00000000 0 0 0\n\
                      tun0 00000000 0102000A 0003 0 0 0 00000080 0 0 0\n\
                      eth2 0003000A 00000000 0001 0 0 0 00FFFFFF 0 0 0\n";
        assert_eq!(default_route_interface(table).unwrap(), "eth1");
        assert_eq!(default_route_interface(b""), None);
    }
}
