//! Setting values that read the same from a flag, a variable and the file.

use std::{
    fmt,
    marker::PhantomData,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};

use super::Provider;
use crate::model::{HostPath, deserialize_from_str};

/// Defines an enum whose values are fixed words, in any letter case. `hint` maps a wrong word to
/// the end of its error message.
macro_rules! word_enum {
    (
        $(#[$doc:meta])*
        $type:ident, $what:literal, { $($word:literal => $variant:ident),+ }, $hint:expr
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($variant),+ }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => {
                        let words = [$($word),+].join(" or ");
                        Err(format!("{text:?} is not {}: use {words}{}", $what, $hint(text)))
                    }
                }
            }
        }

        deserialize_from_str!($type);
    };
}

word_enum!(
    /// The value of `--cloud`.
    CloudKind, "a supported cloud",
    {
        "aws" => Aws, "azure" => Azure, "digitalocean" => DigitalOcean, "gce" => Gce,
        "hetzner" => Hetzner, "openstack" => OpenStack, "metal" => Metal
    },
    |_| "; on any other, use metal and list the devices under `volumes`"
);
word_enum!(
    /// The value of `--dns`.
    DnsKind, "a DNS provider",
    { "hosts" => Hosts, "aws-route53" => Route53, "rfc2136" => Rfc2136, "none" => None },
    gossip_hint
);
word_enum!(
    /// The value of `--log-format`.
    LogFormat, "a log format", { "text" => Text, "json" => Json }, |_| ""
);

impl CloudKind {
    /// `None` for metal.
    pub fn provider(self) -> Option<Provider> {
        match self {
            Self::Aws => Some(Provider::Aws),
            Self::Azure => Some(Provider::Azure),
            Self::DigitalOcean => Some(Provider::DigitalOcean),
            Self::Gce => Some(Provider::Gce),
            Self::Hetzner => Some(Provider::Hetzner),
            Self::OpenStack => Some(Provider::OpenStack),
            Self::Metal => None,
        }
    }
}

fn gossip_hint(given: &str) -> &'static str {
    if given.contains("gossip") {
        "; in place of gossip, use hosts with --dns-api-name"
    } else {
        ""
    }
}

/// An address to listen on, or `none`.
#[derive(Clone, Copy, Debug)]
pub struct ListenAddress(pub Option<SocketAddr>);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.trim() {
            none if none.eq_ignore_ascii_case("none") => return Ok(Self(None)),
            port if port.starts_with(':') => format!("0.0.0.0{port}").parse(),
            address => address.replacen("localhost:", "127.0.0.1:", 1).parse(),
        };
        address
            .map(Some)
            .map(Self)
            .map_err(|_| format!("{text:?} is not IP:PORT, such as 127.0.0.1:3985, or none"))
    }
}

deserialize_from_str!(ListenAddress);

/// A range of addresses.
#[derive(Clone, Copy, Debug)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.trim().parse().map(Self);
        parsed.map_err(|_| format!("{text:?} is not a network, such as 10.0.0.0/16"))
    }
}

/// A boolean, in any of the spellings of Go and of YAML.
#[derive(Clone, Copy, Debug)]
pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "on" => Ok(Self(true)),
            "false" | "f" | "0" | "no" | "off" => Ok(Self(false)),
            _ => Err(format!("{text:?} is neither true nor false")),
        }
    }
}

/// An address at which other machines can reach a node.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub IpAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<IpAddr>() {
            Ok(ip) if !ip.is_unspecified() && !ip.is_multicast() => Ok(Self(ip)),
            _ => Err(format!("{text:?} is not a node's IP address")),
        }
    }
}

/// The address of a DNS server. The port is 53 unless it is given.
#[derive(Clone, Copy, Debug)]
pub struct NameServer(pub SocketAddr);

impl FromStr for NameServer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let address = text
            .parse()
            .or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
        address
            .map(Self)
            .map_err(|_| format!("{text:?} is not an IP address with an optional port"))
    }
}

/// A path, or `none`.
#[derive(Clone, Debug)]
pub struct KubeconfigChoice(pub Option<HostPath>);

impl FromStr for KubeconfigChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            Ok(Self(None))
        } else {
            text.trim().parse().map(Some).map(Self)
        }
    }
}

deserialize_from_str!(Switch);
deserialize_from_str!(Address);
deserialize_from_str!(NameServer);
deserialize_from_str!(KubeconfigChoice);

/// Comma-separated values; in the file, a YAML list too.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: fmt::Display>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items = text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty());
        items
            .map(|item| item.parse().map_err(|error| format!("{error}")))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        /// One element of a YAML list.
        struct Item<T>(T);

        impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Item<T> {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input
                    .deserialize_str(crate::model::FromStrVisitor(PhantomData))
                    .map(Self)
            }
        }

        /// Takes a comma-separated string or a YAML list.
        struct ListVisitor<T>(PhantomData<T>);

        impl<'de, T: FromStr<Err: fmt::Display>> Visitor<'de> for ListVisitor<T> {
            type Value = List<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<List<T>, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<List<T>, A::Error> {
                let mut items = Vec::new();
                while let Some(Item(item)) = sequence.next_element()? {
                    items.push(item);
                }
                Ok(List(items))
            }
        }
        input.deserialize_any(ListVisitor(PhantomData))
    }
}
