//! The CA in the state store. Every new master installs it. An agent creates it once, and only
//! `kubeboot pki rotate` replaces it.

use super::{
    actions::{PkiAction, PkiPlan},
    conditions::PkiCondition,
    expiry,
    view::PkiView,
};
use crate::{model::Observed, reconcile::Subject, x509::Authority};

/// Offers the CA that this node uses to an empty store, and checks the one in a store that is not.
pub fn reconcile(view: &PkiView, ca: &Authority, plan: &mut PkiPlan) {
    // This node's CA is in doubt, so it is neither stored nor compared with the store's.
    if view.pinned_to_another(&ca.bundle.fingerprints).is_some() {
        return;
    }
    // The store is a step ahead of the masters, or behind them.
    if view.rotation().is_some_and(|it| it.is_under_way()) {
        return;
    }
    match &view.store {
        Some((url, Observed::Absent)) => share(view, ca, url.clone(), plan),
        Some((url, Observed::Present(stored))) => {
            if let Some(condition) = compare(view, ca, stored, url.clone()) {
                plan.note(Subject::PkiStore, condition);
            }
        }
        Some((_, Observed::Unknown(_))) | None => {}
    }
}

/// Only once every volume has shown that this is the cluster's CA.
fn share(view: &PkiView, ca: &Authority, url: String, plan: &mut PkiPlan) {
    let unread = view.unread_volumes();
    if unread.is_empty() {
        let ca = Some(ca.clone());
        plan.act(Subject::PkiStore, PkiAction::Share { ca, url });
    } else {
        plan.note(Subject::PkiStore, PkiCondition::NotSharedYet(unread));
    }
}

/// What is wrong, if a new master should not install `stored`.
fn compare(
    view: &PkiView,
    ca: &Authority,
    stored: &Authority,
    url: String,
) -> Option<PkiCondition> {
    let is_same_key = stored.fingerprint == ca.fingerprint;
    let is_trusted = ca.bundle.fingerprints.contains(&stored.fingerprint);
    let missed_renewal =
        is_same_key && expiry::is_sound(ca, view.now) && !expiry::is_sound(stored, view.now);
    let is_in_use = view
        .readable_volumes()
        .any(|volume| volume.pins.contains(&ca.fingerprint));
    if !is_trusted && !is_in_use {
        Some(PkiCondition::StoreDiffers(url))
    } else if !is_trusted || missed_renewal {
        Some(PkiCondition::StoreOutdated { url, is_same_key })
    } else {
        None
    }
}
