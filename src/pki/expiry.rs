//! The dates of the certificates that kubeboot uses but does not renew, and how to renew each.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    actions::PkiPlan,
    conditions::PkiCondition,
    observe::{API_CLIENT, HOST_CA, KOPS_API_CLIENT, KOPS_CLIENTS_CA, KOPS_PEERS_CA, kops_ca},
    view::PkiView,
};
use crate::{
    model::ClusterKey,
    reconcile::{Metric, Subject},
    x509::{Authority, Signer, Trust, Validity},
};

/// How early to warn.
pub const WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);
const SUPPLIED: &str = "a certificate of --tls-cert or --peer-cert";

/// How the operator renews a certificate.
#[derive(Clone, Debug)]
pub enum Renewal {
    /// The key at `<stem>.key` signs `<stem>.crt` anew. Volumes know a CA by its key, so they still
    /// accept it.
    SelfSigned { stem: String },
    /// Someone else signs it, or it is part of a bundle.
    ForeignCa { stem: String },
    /// It is no CA, and someone else signs it.
    ForeignLeaf,
}

impl Renewal {
    fn of_ca(ca: &Authority, stem: String) -> Self {
        // openssl would keep only the first certificate of a bundle.
        if ca.is_self_signed && ca.bundle.fingerprints.len() == 1 {
            Self::SelfSigned { stem }
        } else {
            Self::ForeignCa { stem }
        }
    }

    fn step(&self) -> String {
        match self {
            Self::SelfSigned { stem } => format!(
                "on every master run `openssl x509 -in {stem}.crt -signkey {stem}.key -days 3650 \
                 -out {stem}.new && mv {stem}.new {stem}.crt`"
            ),
            Self::ForeignCa { stem } => {
                format!(
                    "on every master put a new certificate for the same key in its place in \
                     {stem}.crt"
                )
            }
            Self::ForeignLeaf => {
                "have its issuer sign a new one, and put that in its place".to_owned()
            }
        }
    }

    /// The remedy while the certificate still works.
    pub fn in_time(&self) -> String {
        match self {
            Self::ForeignLeaf => self.step(),
            _ => format!(
                "{}; the members then restart in turn; restart each API server afterwards",
                self.step()
            ),
        }
    }

    /// The remedy once it does not. etcd reads its CAs only at its start, and members that cannot
    /// talk cannot take turns.
    pub fn overdue(&self) -> String {
        let reboot = if matches!(self, Self::ForeignLeaf) {
            ""
        } else {
            ", and then reboot it"
        };
        format!(
            "if `date` is wrong, set the clock; else {}{reboot}",
            self.step()
        )
    }
}

/// Whether the CA is valid now, and for long enough to need no warning.
pub fn is_sound(ca: &Authority, now: Timestamp) -> bool {
    ca.starts <= now && ca.expires.duration_since(now) >= WARNING
}

/// Measures when each certificate expires, and reports those that are outside their dates or near
/// the end.
pub fn check_all(view: &PkiView, trusts: &BTreeMap<ClusterKey, Trust>, plan: &mut PkiPlan) {
    // By their names in messages and metrics, so that a CA which several clusters use is counted
    // once.
    let mut authorities = BTreeMap::new();
    let mut leaves = BTreeMap::new();
    for (key, trust) in trusts {
        for (signer, kops_name) in [
            (&trust.clients, KOPS_CLIENTS_CA),
            (&trust.peers, KOPS_PEERS_CA),
        ] {
            match signer {
                Signer::Authority(ca) => {
                    let is_kops = view.files.separate.contains_key(key);
                    let stem = if is_kops {
                        kops_ca(key, kops_name)
                    } else {
                        HOST_CA.to_owned()
                    };
                    authorities.insert(format!("the CA {}", ca.fingerprint), (ca, stem));
                }
                Signer::Supplied { identity, .. } => note_soonest(&mut leaves, SUPPLIED, identity),
            }
        }
    }
    if let Some(certificate) = &view.files.kops_api_client {
        note_soonest(&mut leaves, KOPS_API_CLIENT, certificate);
    }

    for (what, (ca, stem)) in authorities {
        measure(plan, &what, ca.expires);
        let renewal = Renewal::of_ca(ca, stem);
        if view.now < ca.starts {
            let at = ca.starts;
            let condition = PkiCondition::NotYetValid { what, at, renewal };
            plan.note(Subject::Pki, condition);
        } else if let Some(condition) = check_expiry(what, ca.expires, renewal, view.now) {
            plan.note(Subject::Pki, condition);
        }
    }
    for (what, expires) in leaves {
        measure(plan, what, expires);
        if let Some(condition) = of_foreign(what, expires, view.now) {
            plan.note(Subject::Pki, condition);
        }
    }
    if let Some(certificate) = &view.files.api_client.certificate
        && let Ok(validity) = Validity::of(certificate)
    {
        measure(plan, &format!("{API_CLIENT}.crt"), validity.expires);
    }
}

fn note_soonest(leaves: &mut BTreeMap<&str, Timestamp>, what: &'static str, certificate: &str) {
    let Ok(Validity { expires, .. }) = Validity::of(certificate) else {
        return;
    };
    let soonest = leaves.entry(what).or_insert(expires);
    *soonest = expires.min(*soonest);
}

fn measure(plan: &mut PkiPlan, what: &str, expires: Timestamp) {
    plan.measure(Metric::CertificateExpiry, what, expires.as_second() as f64);
}

/// For a certificate that someone else issued, and that is no CA's.
pub fn of_foreign(what: &str, expires: Timestamp, now: Timestamp) -> Option<PkiCondition> {
    check_expiry(what.to_owned(), expires, Renewal::ForeignLeaf, now)
}

fn check_expiry(
    what: String,
    at: Timestamp,
    renewal: Renewal,
    now: Timestamp,
) -> Option<PkiCondition> {
    if at <= now {
        Some(PkiCondition::Expired { what, at, renewal })
    } else if at.duration_since(now) < WARNING {
        Some(PkiCondition::Expiring { what, at, renewal })
    } else {
        None
    }
}
