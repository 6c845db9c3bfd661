//! The CA in the state store. It is created once and never overwritten, and every new master installs it.

use super::{
    actions::{PkiAction, PkiCondition, PkiPlan},
    expiry,
    view::PkiView,
};
use crate::{model::Observed, reconcile::Subject, x509::Authority};

/// Offers the CA that this node uses to an empty store, and checks the one in a store that is not.
pub fn reconcile(view: &PkiView, ca: &Authority, plan: &mut PkiPlan) {
    // This node's CA is in doubt, so it is neither stored nor held against the store's.
    if view.pinned_to_another(&ca.bundle.fingerprints).is_some() {
        return;
    }
    match &view.store {
        Some((url, Observed::Absent)) => share(view, ca, url, plan),
        Some((url, Observed::Present(stored))) => {
            let is_same_key = stored.fingerprint == ca.fingerprint;
            let is_trusted = ca.bundle.fingerprints.contains(&stored.fingerprint);
            let missed_renewal = is_same_key
                && expiry::is_sound(ca, view.now)
                && !expiry::is_sound(stored, view.now);
            let is_in_use = view
                .readable_volumes()
                .any(|volume| volume.pins.contains(&ca.fingerprint));
            if !is_trusted && !is_in_use {
                plan.note(Subject::PkiStore, PkiCondition::StoreDiffers(url.clone()));
            } else if !is_trusted || missed_renewal {
                plan.note(
                    Subject::PkiStore,
                    PkiCondition::StoreOutdated {
                        url: url.clone(),
                        is_same_key,
                    },
                );
            }
        }
        Some((_, Observed::Unknown(_))) | None => {}
    }
}

/// Only once every volume has shown that this is the cluster's CA.
fn share(view: &PkiView, ca: &Authority, url: &str, plan: &mut PkiPlan) {
    let unread = view.unread_volumes();
    if unread.is_empty() {
        plan.act(
            Subject::PkiStore,
            PkiAction::Share {
                authority: ca.clone(),
                url: url.to_owned(),
            },
        );
    } else {
        plan.note(Subject::PkiStore, PkiCondition::NotSharedYet(unread));
    }
}
