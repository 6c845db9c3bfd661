//! The member's two certificates. The agent presents the same ones to etcd and to its peers.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    etcd::state::Addressing,
    model::MemberName,
    x509::{LeafSpec, Signer, Trust},
};

/// One side of mutual TLS, as PEM texts. It has no `Debug`, for the key's sake.
#[derive(Clone, PartialEq)]
pub struct Credential {
    pub authorities: String,
    /// The certificate and its key share a file, so that etcd never reads a mismatched pair.
    pub identity: String,
}

#[derive(Clone)]
pub struct Credentials {
    pub clients: Credential,
    pub peers: Credential,
    /// Why the stored certificates do not serve, for clients and for peers.
    pub flaws: [Option<String>; 2],
    pub renew_at: Option<Timestamp>,
}

impl Credentials {
    pub fn spec(
        addressing: &Addressing,
        member: &MemberName,
        address: IpAddr,
        lifetime: Duration,
    ) -> LeafSpec {
        let common_name = addressing.key.etcd_name(member);
        let names = [
            common_name.clone(),
            addressing.host(member),
            "localhost".to_owned(),
        ];
        let addresses = [
            address,
            Ipv4Addr::LOCALHOST.into(),
            Ipv6Addr::LOCALHOST.into(),
        ]
        .map(|ip| ip.to_string());
        LeafSpec {
            common_name,
            names: names.into_iter().chain(addresses).collect(),
            lifetime,
        }
    }

    /// Keeps each `stored` certificate that still serves, else the one chosen `earlier`, else issues one.
    pub fn choose(
        trust: &Trust,
        spec: &LeafSpec,
        stored: [Option<&str>; 2],
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut renew_at: Option<Timestamp> = None;
        let mut side = |signer: &Signer, stored: Option<&str>, earlier: Option<&Credential>| {
            let (identity, flaw) = match signer {
                Signer::Supplied { identity, .. } => (
                    identity.clone(),
                    (stored != Some(identity))
                        .then(|| "it differs from the supplied certificate".to_owned()),
                ),
                Signer::Authority(authority) => {
                    let review = |identity: Option<&str>| authority.review(identity, spec, now);
                    let verdict = review(stored);
                    let earlier = earlier.map(|credential| credential.identity.as_str());
                    let kept = stored
                        .zip(verdict.clone().ok())
                        .or_else(|| earlier.zip(review(earlier).ok()));
                    let (identity, due) = match kept {
                        Some((identity, due)) => (identity.to_owned(), Some(due)),
                        None => {
                            let (certificate, key) = authority.issue(spec, None, now)?;
                            let identity = certificate + &key;
                            let due = review(Some(&identity)).ok();
                            (identity, due)
                        }
                    };
                    renew_at = renew_at.into_iter().chain(due).min();
                    (identity, verdict.err())
                }
            };
            anyhow::Ok((
                Credential {
                    authorities: signer.bundle().pem(),
                    identity,
                },
                flaw,
            ))
        };
        let (clients, client_flaw) = side(
            &trust.clients,
            stored[0],
            earlier.map(|earlier| &earlier.clients),
        )?;
        let (peers, peer_flaw) = side(
            &trust.peers,
            stored[1],
            earlier.map(|earlier| &earlier.peers),
        )?;
        Ok(Self {
            clients,
            peers,
            flaws: [client_flaw, peer_flaw],
            renew_at,
        })
    }
}
