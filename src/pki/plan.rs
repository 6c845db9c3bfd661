//! Which CAs each cluster uses, and the API server's client certificate.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    actions::{PkiAction, PkiCondition, PkiPlan},
    expiry,
    observe::{API_CLIENT, PemPair},
    shared::{Shared, choose},
    view::PkiView,
};
use crate::{
    host::FileEdit,
    model::ClusterKey,
    reconcile::Subject,
    x509::{Authority, Fingerprint, LeafSpec, Signer, Trust, Validity},
};

#[derive(Default)]
pub struct Outcome {
    pub plan: PkiPlan,
    pub trusts: BTreeMap<ClusterKey, Trust>,
    pub renew_at: Option<Timestamp>,
}

pub fn plan(view: &PkiView) -> Result<Outcome> {
    let mut outcome = Outcome::default();
    for (id, problem) in view
        .files
        .volumes
        .iter()
        .filter_map(|(id, read)| Some((id, read.as_ref().err()?)))
    {
        outcome.plan.note(
            Subject::PkiVolume(id.clone()),
            PkiCondition::Unreadable(problem.clone()),
        );
    }
    for (key, separate) in &view.files.separate {
        match separate {
            Ok(trust) => drop(outcome.trusts.insert(key.clone(), trust.clone())),
            Err(problem) => outcome.plan.note(
                Subject::PkiCluster(key.clone()),
                PkiCondition::Unusable(problem.clone()),
            ),
        }
    }
    let sharing: Vec<_> = view
        .local_members
        .keys()
        .filter(|key| !view.files.separate.contains_key(key))
        .collect();
    if !sharing.is_empty() {
        match choose(view, &mut outcome.plan) {
            Ok(Some(Shared {
                authority,
                replaces,
            })) => {
                outcome.plan.note(
                    Subject::Pki,
                    check_pins(view, &authority, replaces.as_ref()),
                );
                let signer = Signer::Authority(authority);
                let trust = Trust {
                    clients: signer.clone(),
                    peers: signer,
                    replaces,
                };
                outcome
                    .trusts
                    .extend(sharing.into_iter().map(|key| (key.clone(), trust.clone())));
            }
            Ok(None) => {}
            Err(condition) => outcome.plan.note(Subject::Pki, condition),
        }
    }

    let lead = outcome
        .trusts
        .iter()
        .filter(|(key, _)| matches!(key.as_str(), "main" | "events" | "leases"))
        .min_by_key(|(key, _)| key.rank());
    if let Some(Signer::Authority(authority)) = lead.map(|(_, trust)| trust.clients.clone()) {
        api_client(view, &authority, &mut outcome)?;
    }
    expiry::check_all(view, &outcome.trusts, &mut outcome.plan);
    Ok(outcome)
}

/// A cluster whose volume accepts the CA goes ahead with it, even if another volume does not.
fn check_pins(
    view: &PkiView,
    authority: &Authority,
    replaces: Option<&Fingerprint>,
) -> PkiCondition {
    let mut known = authority.bundle.fingerprints.clone();
    known.extend(replaces.cloned());
    match view.pinned_to_another(&known) {
        Some((volume, pin)) => PkiCondition::PinnedElsewhere { volume, pin },
        None => PkiCondition::InUse(authority.fingerprint.clone()),
    }
}

fn api_client(view: &PkiView, authority: &Authority, outcome: &mut Outcome) -> Result<()> {
    let PemPair { certificate, key } = &view.files.api_client;
    let identity = certificate
        .as_ref()
        .zip(key.as_ref())
        .map(|(certificate, key)| format!("{certificate}\n{key}"));
    let [certificate_path, key_path] = PemPair::paths(API_CLIENT);
    if let Some(text) = &identity
        && let Ok(Validity {
            expires,
            issued_by_kubeboot: false,
        }) = Validity::of(text)
        && authority.verify(text, view.now, None).is_ok()
    {
        if let Some(condition) = expiry::of_foreign(certificate_path.as_str(), expires, view.now) {
            outcome.plan.note(Subject::PkiApiServer, condition);
        }
        return Ok(());
    }
    let spec = LeafSpec {
        common_name: "kube-apiserver-etcd-client".to_owned(),
        names: Default::default(),
        lifetime: view.lifetime,
    };
    match authority.review(identity.as_deref(), &spec, view.now) {
        Ok(due) => outcome.renew_at = Some(due),
        Err(reason) => {
            // Keeping the key means that the API server never reads a mismatched pair.
            let (new_certificate, new_key) = authority.issue(&spec, key.as_deref(), view.now)?;
            if key.as_ref() != Some(&new_key) {
                outcome.plan.act(
                    Subject::PkiApiServer,
                    PkiAction::Write(FileEdit::secret(key_path, new_key, &reason)),
                );
            }
            outcome.plan.act(
                Subject::PkiApiServer,
                PkiAction::Write(FileEdit::certificate(
                    certificate_path,
                    new_certificate,
                    reason,
                )),
            );
        }
    }
    Ok(())
}
