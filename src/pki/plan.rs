//! Which CAs each cluster uses, and the API server's client certificate.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    actions::{NewFile, PkiAction, PkiPlan},
    choice::{CaChoice, choose},
    conditions::PkiCondition,
    expiry,
    observe::{API_CLIENT, PemPair},
    rotation::Step,
    shared,
    view::PkiView,
};
use crate::{
    host::FileEdit,
    model::ClusterKey,
    reconcile::Subject,
    x509::{Authority, LeafSpec, Signer, Trust, Validity, usable_key},
};

/// The CAs of each cluster whose CAs are settled.
pub type Trusts = BTreeMap<ClusterKey, Trust>;

/// All that one pass decides.
pub struct PkiDecision {
    pub plan: PkiPlan,
    pub trusts: Trusts,
    /// When the API server's certificate is next due.
    pub renew_at: Option<Timestamp>,
}

/// Whether a plan needs the state store's CA.
pub enum StoreNeed {
    /// Every cluster has CAs of its own.
    Unused,
    /// The node has all that its clusters need, so they can use these while the store is read.
    OnlyToCompare(Trusts),
    /// A cluster has no CA yet.
    Required,
}

/// Judges from a view that does not show the store yet.
pub fn store_need(view: &PkiView) -> StoreNeed {
    if view.sharing_clusters().next().is_none() {
        return StoreNeed::Unused;
    }
    let trusts = trusts(view, choose(view).ok().as_ref());
    if trusts.len() < view.local_members.len() {
        StoreNeed::Required
    } else {
        StoreNeed::OnlyToCompare(trusts)
    }
}

pub fn plan(view: &PkiView) -> PkiDecision {
    let mut plan = PkiPlan::default();
    note_unreadable(view, &mut plan);
    let choice = plan_shared_ca(view, &mut plan);
    let trusts = trusts(view, choice.as_ref());
    let renew_at = match api_server_ca(&trusts) {
        Some(ca) => plan_api_client(view, ca, &mut plan),
        None => None,
    };
    expiry::check_all(view, &trusts, &mut plan);
    PkiDecision {
        plan,
        trusts,
        renew_at,
    }
}

fn note_unreadable(view: &PkiView, plan: &mut PkiPlan) {
    for (id, volume) in &view.files.volumes {
        if let Err(problem) = volume {
            let condition = PkiCondition::Unreadable(problem.clone());
            plan.note(Subject::PkiVolume(id.clone()), condition);
        }
    }
    for (key, trust) in &view.files.separate {
        if let Err(problem) = trust {
            let condition = PkiCondition::Unusable(problem.clone());
            plan.note(Subject::PkiCluster(key.clone()), condition);
        }
    }
}

/// `None` if no cluster needs the shared CA, or none can be chosen.
fn plan_shared_ca(view: &PkiView, plan: &mut PkiPlan) -> Option<CaChoice> {
    view.sharing_clusters().next()?;
    match choose(view) {
        Ok(choice) => {
            shared::plan(view, &choice, plan);
            Some(choice)
        }
        Err(condition) => {
            plan.note(Subject::Pki, condition);
            None
        }
    }
}

fn trusts(view: &PkiView, choice: Option<&CaChoice>) -> Trusts {
    let mut trusts = Trusts::new();
    for (key, trust) in &view.files.separate {
        if let Ok(trust) = trust {
            trusts.insert(key.clone(), trust.clone());
        }
    }
    if let Some(CaChoice::Existing(ca)) = choice {
        for key in view.sharing_clusters() {
            trusts.insert(key.clone(), ca.trust());
        }
    }
    trusts
}

/// The clients' CA of the first cluster that the API server uses, if its key is here.
fn api_server_ca(trusts: &Trusts) -> Option<&Authority> {
    let (_, trust) = trusts
        .iter()
        .filter(|(key, _)| matches!(key.as_str(), "main" | "events" | "leases"))
        .min_by_key(|(key, _)| key.rank())?;
    match &trust.clients {
        Signer::Authority(ca) => Some(ca),
        Signer::Supplied { .. } => None,
    }
}

/// Gives the time of the next renewal, if the certificate is ours and can stay until then.
fn plan_api_client(view: &PkiView, ca: &Authority, plan: &mut PkiPlan) -> Option<Timestamp> {
    let pair = &view.files.api_client;
    let identity = pair.identity();
    // Someone else's certificate stays for as long as it works.
    if let Some(identity) = &identity
        && let Ok(validity) = Validity::of(identity)
        && !validity.issued_by_kubeboot
        && !(view.files.api_client_is_orphaned
            && validity.expires.duration_since(view.now) < expiry::WARNING)
        && !is_from_outgoing_ca(view, identity)
        && ca.verify(identity, view.now, None).is_ok()
    {
        let path = PemPair::certificate_path(API_CLIENT);
        if let Some(condition) = expiry::of_foreign(path.as_str(), validity.expires, view.now) {
            plan.note(Subject::PkiApiServer, condition);
        }
        return None;
    }
    let spec = LeafSpec {
        common_name: "kube-apiserver-etcd-client".to_owned(),
        names: Default::default(),
        lifetime: view.lifetime,
    };
    let reason = match ca.review(identity.as_deref(), &spec, view.now) {
        Ok(due) => return Some(due),
        Err(reason) => reason,
    };
    if let Some(action) = api_key_action(pair.key.as_deref(), &reason) {
        plan.act(Subject::PkiApiServer, action);
    }
    let ca = ca.clone();
    let certificate = NewFile::ApiCertificate { ca, spec, reason };
    plan.act(Subject::PkiApiServer, PkiAction::Generate(certificate));
    None
}

/// Other masters may drop the old CA before this one does, so its certificates go a step earlier.
fn is_from_outgoing_ca(view: &PkiView, certificate: &str) -> bool {
    view.rotation()
        .is_some_and(|it| it.step == Step::Sign && !it.new.has_signed(certificate))
}

/// A usable key is kept, so that the API server never reads a mismatched pair. Its file is
/// rewritten if it holds anything more.
fn api_key_action(file: Option<&str>, reason: &str) -> Option<PkiAction> {
    match file.and_then(usable_key) {
        Some(key) if Some(key.as_str()) == file => None,
        Some(key) => {
            let path = PemPair::key_path(API_CLIENT);
            Some(PkiAction::Write(FileEdit::secret(path, key, reason)))
        }
        None => {
            let reason = reason.to_owned();
            Some(PkiAction::Generate(NewFile::ApiKey { reason }))
        }
    }
}
