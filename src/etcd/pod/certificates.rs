//! The member's two certificates. The agent presents the same ones to etcd and to its peers.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Files,
    render::{CLIENT_FILES, PEER_FILES},
};
use crate::{
    etcd::state::Addressing,
    host::{HostWriter, PRIVATE, PUBLIC},
    model::{HostPath, MemberName},
    x509::{Authority, LeafSpec, Signer, Trust},
};

/// One side of mutual TLS, as PEM texts. It has no `Debug`, so that the key is never logged.
#[derive(Clone, PartialEq)]
pub struct Credential {
    /// The CAs to trust.
    pub authorities: String,
    /// The certificate and its key share a file, so that etcd never reads a mismatched pair.
    pub identity: String,
}

/// The state of the certificate for clients, or of the one for peers.
#[derive(Clone)]
pub struct Leaf {
    /// What the agent presents. It is the stored certificate, unless that must be replaced.
    pub credential: Credential,
    pub replacement: Option<Replacement>,
    /// `None` for a certificate that the operator supplies.
    renew_at: Option<Timestamp>,
}

/// Why the stored certificate must be replaced, and with what.
#[derive(Clone)]
pub enum Replacement {
    /// With the one that the operator supplies.
    Copy { reason: String },
    Issue {
        reason: String,
        request: Arc<CertificateRequest>,
    },
}

/// A certificate that the executor is to issue.
pub struct CertificateRequest {
    authority: Authority,
    spec: LeafSpec,
}

impl CertificateRequest {
    /// Gives a new certificate, followed by its new key.
    pub fn issue(&self, now: Timestamp) -> Result<String> {
        let (certificate, key) = self.authority.issue(&self.spec, None, now)?;
        Ok(certificate + &key)
    }

    /// When `identity` is due for renewal, or why it does not serve.
    fn review(&self, identity: Option<&str>, now: Timestamp) -> Result<Timestamp, String> {
        self.authority.review(identity, &self.spec, now)
    }
}

/// Whom a member's certificates name.
pub struct Holder<'a> {
    pub addressing: &'a Addressing,
    pub member: &'a MemberName,
    pub address: IpAddr,
    /// Only the certificate for clients has these.
    pub extra_names: Vec<String>,
    pub lifetime: Duration,
}

impl Holder<'_> {
    fn spec(&self) -> LeafSpec {
        let common_name = self.addressing.key.etcd_name(self.member);
        let names = [
            common_name.clone(),
            self.addressing.host(self.member),
            "localhost".to_owned(),
            self.address.to_string(),
            Ipv4Addr::LOCALHOST.to_string(),
            Ipv6Addr::LOCALHOST.to_string(),
        ];
        LeafSpec {
            common_name,
            names: names.into(),
            lifetime: self.lifetime,
        }
    }
}

/// Both of a member's certificates.
#[derive(Clone)]
pub struct Credentials {
    pub clients: Leaf,
    pub peers: Leaf,
}

impl Credentials {
    /// Reviews the stored certificates. `earlier` is the result of the last pass.
    pub fn review(
        trust: &Trust,
        holder: &Holder,
        files: &Files,
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Result<Self> {
        let stored = files.text(CLIENT_FILES.identity);
        let last = earlier.map(|both| &both.clients);
        let mut spec = holder.spec();
        spec.names.extend(holder.extra_names.iter().cloned());
        let clients = Leaf::review(&trust.clients, spec, stored, last, now)?;

        let stored = files.text(PEER_FILES.identity);
        let last = earlier.map(|both| &both.peers);
        let peers = Leaf::review(&trust.peers, holder.spec(), stored, last, now)?;
        Ok(Self { clients, peers })
    }

    /// Writes them to a pod's directory as they are, for a member that has no controller yet.
    pub fn write(&self, volume: &HostWriter, directory: &HostPath) -> Result<()> {
        for (leaf, names) in [(&self.clients, CLIENT_FILES), (&self.peers, PEER_FILES)] {
            let Credential {
                authorities,
                identity,
            } = &leaf.credential;
            volume.write(
                &directory.join(names.authorities),
                authorities.as_bytes(),
                PUBLIC,
            )?;
            volume.write(
                &directory.join(names.identity),
                identity.as_bytes(),
                PRIVATE,
            )?;
        }
        Ok(())
    }

    /// When the first of the two is due for renewal.
    pub fn renew_at(&self) -> Option<Timestamp> {
        let times = [self.clients.renew_at, self.peers.renew_at];
        times.into_iter().flatten().min()
    }
}

impl Leaf {
    fn review(
        signer: &Signer,
        spec: LeafSpec,
        stored: Option<&str>,
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Result<Self> {
        let authority = match signer {
            Signer::Authority(authority) => authority.clone(),
            Signer::Supplied { identity, .. } => {
                return Ok(Self::supplied(signer, identity, stored));
            }
        };
        let request = CertificateRequest { authority, spec };
        let flaw = request.review(stored, now).err();
        let identity = match stored {
            Some(stored) if flaw.is_none() => stored.to_owned(),
            _ => temporary_identity(&request, earlier, now)?,
        };
        Ok(Self {
            renew_at: request.review(Some(&identity), now).ok(),
            credential: Credential {
                authorities: signer.bundle().pem(),
                identity,
            },
            replacement: flaw.map(|reason| Replacement::Issue {
                reason,
                request: request.into(),
            }),
        })
    }

    fn supplied(signer: &Signer, identity: &str, stored: Option<&str>) -> Self {
        let mut replacement = None;
        if stored != Some(identity) {
            let reason = "it differs from the supplied certificate".to_owned();
            replacement = Some(Replacement::Copy { reason });
        }
        Self {
            credential: Credential {
                authorities: signer.bundle().pem(),
                identity: identity.to_owned(),
            },
            replacement,
            renew_at: None,
        }
    }
}

/// A certificate that is never stored. A blank node or a dry run needs one to ask its peers.
fn temporary_identity(
    request: &CertificateRequest,
    earlier: Option<&Leaf>,
    now: Timestamp,
) -> Result<String> {
    if let Some(earlier) = earlier {
        let identity = &earlier.credential.identity;
        if request.review(Some(identity), now).is_ok() {
            return Ok(identity.clone());
        }
    }
    request.issue(now)
}
