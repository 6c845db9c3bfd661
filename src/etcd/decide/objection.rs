//! Why a member must be left alone, so that not even its peers are asked.

use crate::{
    etcd::state::{Desired, DiskState, Record},
    model::DnsName,
    reconcile::{Assessment, Condition},
    x509::{Fingerprint, Trust},
};

/// Something that is missing, or that contradicts the volume.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    /// The member needs TLS, and the node has no CA yet.
    #[error("for the cluster's CA")]
    NoCa,
    /// The other masters' addresses are not known yet.
    #[error("for the cloud to say where the masters are")]
    NoPeerAddresses,
    /// The node neither trusts the CA that the record pins, nor has its successor.
    #[error("the volume was set up with the CA {pinned}, but the node has {found}")]
    OtherCa {
        pinned: Fingerprint,
        found: Fingerprint,
    },
    /// The data belongs to another `--cluster-id`.
    #[error("the volume holds a member of cluster {held}, but this node is set to {configured}")]
    OtherCluster { held: DnsName, configured: DnsName },
    /// `adopt` or `release` is at work on this member, or was interrupted.
    #[error("for `kubeboot {0}` to finish")]
    Handover(&'static str),
    /// The record asks for TLS, and the settings for plain HTTP.
    #[error("the cluster was founded with TLS, but --etcd-plain-http is set")]
    NotPlain,
}

impl Condition for Objection {
    fn assess(&self) -> Assessment {
        match self {
            Self::NoCa | Self::NoPeerAddresses => Assessment::Waiting(None),
            Self::Handover(_) => Assessment::waiting("if it was interrupted, run it again"),
            Self::OtherCa { .. } => Assessment::blocked(
                "nothing was changed; put that CA, or a bundle that still holds it, in \
                 /etc/kubernetes/pki/etcd",
            ),
            Self::OtherCluster { held, .. } => {
                Assessment::Blocked(format!("nothing was changed; set --cluster-id to {held}"))
            }
            Self::NotPlain => Assessment::blocked("remove --etcd-plain-http"),
        }
    }
}

/// Checks that this node has the CAs that the volume was set up with, if it needs any.
pub fn check_trust(
    record: Option<&Record>,
    trust: Option<&Trust>,
    plain_http: bool,
) -> Result<(), Objection> {
    match record {
        Some(record) if !record.addressing.tls => return Ok(()),
        Some(_) if plain_http => return Err(Objection::NotPlain),
        None if plain_http => return Ok(()),
        _ => {}
    }
    let trust = trust.ok_or(Objection::NoCa)?;
    let Some(pins) = record.and_then(|record| record.ca.as_ref()) else {
        return Ok(());
    };
    for (pin, signer) in [(&pins.clients, &trust.clients), (&pins.peers, &trust.peers)] {
        let is_trusted = signer.bundle().fingerprints.contains(pin);
        if !is_trusted && trust.replaces.as_ref() != Some(pin) {
            return Err(Objection::OtherCa {
                pinned: pin.clone(),
                found: signer.pin(),
            });
        }
    }
    Ok(())
}

/// Checks that the data belongs to this `--cluster-id`. A mistyped one would send this cluster's
/// backups and DNS names to another's.
pub fn check_cluster_name(disk: &DiskState, desired: &Desired) -> Result<(), Objection> {
    match stored_cluster_name(disk, desired) {
        Some(held) if held != desired.cluster => Err(Objection::OtherCluster {
            held,
            configured: desired.cluster.clone(),
        }),
        _ => Ok(()),
    }
}

/// `None` if the volume has no data, or does not tell.
fn stored_cluster_name(disk: &DiskState, desired: &Desired) -> Option<DnsName> {
    let record = disk.record.as_ref()?;
    if !disk.has_data {
        return None;
    }
    if let Some(provenance) = &disk.provenance {
        return Some(provenance.cluster.clone());
    }
    // Release 0.1.0 did not store the name, but by default the members' names end in it.
    let has_default_suffix = name_in(&desired.addressing.suffix)? == desired.cluster;
    if !has_default_suffix {
        return None;
    }
    name_in(&record.addressing.suffix)
}

/// The cluster whose default DNS suffix this is.
fn name_in(suffix: &DnsName) -> Option<DnsName> {
    suffix.as_str().strip_prefix("internal.")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        etcd::state::{Addressing, Pins, Provenance, sample},
        x509::{Authority, Signer},
    };

    fn new_trust() -> Trust {
        let signer = Signer::Authority(Authority::generate(Timestamp::now()).unwrap());
        Trust {
            clients: signer.clone(),
            peers: signer,
            replaces: None,
            relatives: Vec::new(),
        }
    }

    fn record(tls: bool, trust: &Trust) -> Record {
        let mut record = sample::record(1);
        record.addressing.tls = tls;
        record.ca = Some(Pins {
            clients: trust.clients.pin(),
            peers: trust.peers.pin(),
        });
        record
    }

    #[test]
    fn a_member_with_tls_needs_the_ca_that_it_was_set_up_with_or_its_successor() {
        let ours = new_trust();
        let other = new_trust();
        let successor = Trust {
            replaces: Some(ours.clients.pin()),
            ..new_trust()
        };
        let tls = record(true, &ours);
        let plain = record(false, &ours);
        for (record, trust, plain_http, expected) in [
            (None, None, false, "Err(NoCa)"),
            (None, None, true, "Ok"),
            (None, Some(&other), false, "Ok"),
            (Some(&plain), None, false, "Ok"),
            (Some(&tls), None, false, "Err(NoCa)"),
            (Some(&tls), Some(&ours), true, "Err(NotPlain)"),
            (Some(&tls), Some(&ours), false, "Ok"),
            (Some(&tls), Some(&successor), false, "Ok"),
            (Some(&tls), Some(&other), false, "Err(OtherCa"),
        ] {
            let found = format!("{:?}", check_trust(record, trust, plain_http));
            assert!(found.starts_with(expected), "{found} is not {expected}");
        }
    }

    #[test]
    fn data_of_another_cluster_is_known_by_its_provenance_or_its_default_suffix() {
        let mut desired = sample::view(3).desired;
        desired.cluster = "new.test".parse().unwrap();
        for (has_data, provenance, stored_suffix, set_suffix, is_other) in [
            (true, Some("old.test"), "any.test", "any.test", true),
            (
                true,
                Some("new.test"),
                "internal.old.test",
                "internal.new.test",
                false,
            ),
            (true, None, "internal.old.test", "internal.new.test", true),
            (true, None, "internal.old.test", "chosen.test", false),
            (false, Some("old.test"), "any.test", "any.test", false),
        ] {
            desired.addressing.suffix = set_suffix.parse().unwrap();
            let addressing = Addressing {
                suffix: stored_suffix.parse().unwrap(),
                ..desired.addressing.clone()
            };
            let disk = DiskState {
                has_data,
                record: Some(Record {
                    addressing,
                    ..sample::record(1)
                }),
                provenance: provenance
                    .map(|name| Provenance::new(name.parse().unwrap(), [10, 0, 0, 1].into())),
                ..DiskState::default()
            };
            assert_eq!(
                check_cluster_name(&disk, &desired).is_err(),
                is_other,
                "{disk:?}"
            );
        }
    }
}
