//! Putting the chosen CA where it belongs: on the host, on the volumes and in the state store.

use super::{
    actions::{NewFile, PkiAction, PkiPlan},
    choice::{CaChoice, SharedCa},
    conditions::PkiCondition,
    observe::{HOST_CA, OnVolume, PemPair, VOLUME_CA, VOLUME_NOTE},
    store,
    view::PkiView,
};
use crate::{host::FileEdit, reconcile::Subject, x509::Fingerprint};

/// Adds to `plan` all that follows from `choice`.
pub fn plan(view: &PkiView, choice: &CaChoice, plan: &mut PkiPlan) {
    match choice {
        CaChoice::Existing(ca) => {
            if !ca.is_on_host {
                install(&view.files.host_ca, ca, plan);
            }
            if ca.is_on_a_volume {
                keep_on_volumes(view, ca, plan);
            }
            copy_rotation(view, plan);
            confirm(view, ca, plan);
            store::reconcile(view, &ca.authority, plan);
            plan.note(Subject::Pki, check_pins(view, ca));
        }
        CaChoice::NewInStore { url } => {
            let url = url.clone();
            plan.act(Subject::Pki, PkiAction::Share { ca: None, url });
        }
        CaChoice::NewOnVolume {
            mount,
            is_provisional,
        } => {
            // The note goes first, since a CA without one is final.
            if *is_provisional {
                let note = NewFile::ProvisionalNote(mount.clone());
                plan.act(Subject::Pki, PkiAction::Generate(note));
            }
            let ca = NewFile::Ca(mount.clone());
            plan.act(Subject::Pki, PkiAction::Generate(ca));
        }
    }
}

fn install(pair: &PemPair, shared: &SharedCa, plan: &mut PkiPlan) {
    let ca = &shared.authority;
    let is_rotated = !shared.relatives.is_empty();
    let reason = if is_rotated {
        "`kubeboot pki rotate` has changed the cluster's CA".to_owned()
    } else {
        format!("the host lacks the cluster's CA, {}", ca.fingerprint)
    };
    if pair.key.as_ref() != Some(&ca.key_pem) {
        let key = FileEdit::secret(PemPair::key_path(HOST_CA), ca.key_pem.clone(), &reason);
        plan.act(Subject::Pki, PkiAction::Write(key));
    }
    let is_outdated = if is_rotated {
        pair.certificate != Some(ca.bundle.pem())
    } else {
        !pair.fingerprints().contains(&ca.fingerprint)
    };
    if is_outdated {
        let path = PemPair::certificate_path(HOST_CA);
        let certificate = FileEdit::certificate(path, ca.bundle.pem(), reason);
        plan.act(Subject::Pki, PkiAction::Write(certificate));
    }
}

/// Copies a CA of our own making to each etcd volume, since the node is disposable.
fn keep_on_volumes(view: &PkiView, ca: &SharedCa, plan: &mut PkiPlan) {
    for volume in view.member_volumes() {
        if !needs_copy(volume, ca) {
            continue;
        }
        let mount = &volume.mount;
        let edit = FileEdit::secret(
            mount.path.join(VOLUME_CA),
            ca.authority.combined_pem(),
            "the CA must outlive this node",
        );
        let subject = Subject::PkiVolume(mount.volume.id.clone());
        plan.act(subject, PkiAction::Write(edit.on(mount)));
    }
}

fn copy_rotation(view: &PkiView, plan: &mut PkiPlan) {
    let Some(rotation) = &view.rotation() else {
        return;
    };
    for volume in view.member_volumes() {
        if volume.rotation.as_ref() != Some(rotation) {
            let subject = Subject::PkiVolume(volume.mount.volume.id.clone());
            let action = PkiAction::CopyRotation {
                rotation: Box::new(rotation.clone()),
                volume: volume.mount.clone(),
            };
            plan.act(subject, action);
        }
    }
}

fn needs_copy(volume: &OnVolume, ca: &SharedCa) -> bool {
    let is_in_bundle = |other: &Fingerprint| ca.authority.bundle.fingerprints.contains(other);
    let is_replaced = |other: &Fingerprint| ca.replaces.as_ref() == Some(other);
    match &volume.ca {
        // The copy follows a rotation, or a new node would install the old CA.
        Some(held) => {
            is_replaced(&held.fingerprint)
                || (*held != ca.authority && is_in_bundle(&held.fingerprint))
        }
        None => volume
            .pins
            .iter()
            .all(|pin| is_in_bundle(pin) || is_replaced(pin)),
    }
}

/// Drops the provisional notes, once every volume is read and nothing speaks against the CA.
fn confirm(view: &PkiView, ca: &SharedCa, plan: &mut PkiPlan) {
    let is_old_in_use = ca.replaces.as_ref().is_some_and(|old| is_in_use(view, old));
    let bundle = &ca.authority.bundle.fingerprints;
    let is_contradicted = view.pinned_to_another(bundle).is_some();
    if !view.unread_volumes().is_empty() || is_old_in_use || is_contradicted {
        return;
    }
    for volume in view.readable_volumes() {
        if volume.provisional.is_some() {
            let note = volume.mount.path.join(VOLUME_NOTE);
            let volume = volume.mount.clone();
            plan.act(Subject::Pki, PkiAction::Confirm { volume, note });
        }
    }
}

fn is_in_use(view: &PkiView, ca: &Fingerprint) -> bool {
    let uses_it = |volume: &OnVolume| {
        volume.pins.contains(ca)
            || volume
                .ca
                .as_ref()
                .is_some_and(|held| held.fingerprint == *ca)
    };
    view.files.host_ca.fingerprints().contains(ca) || view.readable_volumes().any(uses_it)
}

/// A cluster whose volume accepts the CA goes ahead with it, even if another volume does not.
fn check_pins(view: &PkiView, ca: &SharedCa) -> PkiCondition {
    let mut known = ca.authority.bundle.fingerprints.clone();
    known.extend(ca.replaces.clone());
    if let Some((volume, pin)) = view.pinned_to_another(&known) {
        return PkiCondition::PinnedElsewhere { volume, pin };
    }
    match view.rotation() {
        Some(rotation) if rotation.is_under_way() => PkiCondition::Rotating(rotation.step),
        _ => PkiCondition::InUse(ca.authority.fingerprint.clone()),
    }
}
