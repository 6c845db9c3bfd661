//! The machine's own name and address, where no cloud or setting gives them.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};

use crate::model::join;

pub fn hostname() -> Result<String> {
    Ok(nix::unistd::gethostname()
        .context("cannot read the host name")?
        .to_string_lossy()
        .into_owned())
}

pub fn has_address(wanted: IpAddr) -> bool {
    getifaddrs()
        .into_iter()
        .flatten()
        .filter_map(|interface| interface.address)
        .any(|address| {
            let v4 = address
                .as_sockaddr_in()
                .map(|address| IpAddr::V4(address.ip()));
            v4.or(address
                .as_sockaddr_in6()
                .map(|address| IpAddr::V6(address.ip())))
                == Some(wanted)
        })
}

/// The address of the interface with the default route, else the only address there is. IPv4 comes first.
pub fn primary_address() -> Result<IpAddr> {
    let mut addresses = Vec::new();
    for interface in getifaddrs().context("cannot list the network interfaces")? {
        let Some(address) = interface
            .address
            .filter(|_| interface.flags.contains(InterfaceFlags::IFF_UP))
        else {
            continue;
        };
        let v4 = address
            .as_sockaddr_in()
            .map(|a| a.ip())
            .filter(|ip| !ip.is_link_local())
            .map(IpAddr::V4);
        let v6 = address
            .as_sockaddr_in6()
            .map(|a| a.ip())
            .filter(|ip| !ip.is_unicast_link_local())
            .map(IpAddr::V6);
        addresses.extend(
            v4.or(v6)
                .filter(|ip| !ip.is_loopback())
                .map(|ip| (interface.interface_name, ip)),
        );
    }
    if addresses.iter().any(|(_, ip)| ip.is_ipv4()) {
        addresses.retain(|(_, ip)| ip.is_ipv4());
    }
    let routed = default_route_interface();
    match (
        addresses
            .iter()
            .find(|(name, _)| Some(name) == routed.as_ref()),
        &addresses[..],
    ) {
        (Some((_, ip)), _) | (None, [(_, ip)]) => Ok(*ip),
        (None, []) => bail!("this machine has no network address yet; or set --internal-ip"),
        (None, several) => bail!(
            "this machine has the addresses {}; choose one with --internal-ip",
            join(several.iter().map(|(_, ip)| ip), ", ")
        ),
    }
}

fn default_route_interface() -> Option<String> {
    let table = std::fs::read_to_string("/proc/net/route").ok()?;
    let defaults =
        table.lines().filter_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
                    Some((metric.parse::<u32>().ok()?, name.to_owned()))
                }
                _ => None,
            },
        );
    defaults.min().map(|(_, name)| name)
}
