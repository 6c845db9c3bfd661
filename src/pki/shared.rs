//! Choosing the one CA that serves every cluster without CAs of its own.
//!
//! The host's comes first, then the volumes', then the state store's. A new one is made only when
//! nothing shows that one exists.

use std::time::Duration;

use super::{
    actions::{PkiAction, PkiCondition, PkiPlan},
    observe::{HOST_CA, OnVolume, PemPair, Provisional, VOLUME_CA, VOLUME_NOTE},
    store,
    view::PkiView,
};
use crate::{
    host::FileEdit,
    model::Observed,
    reconcile::Subject,
    x509::{Authority, Fingerprint},
};

/// How long a volume that is on its way holds up the making of a CA.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Shared {
    pub authority: Authority,
    pub replaces: Option<Fingerprint>,
}

/// The CA to use now, if there is one. `Ok(None)` means that the plan is getting one.
pub fn choose(view: &PkiView, plan: &mut PkiPlan) -> Result<Option<Shared>, PkiCondition> {
    let provisional = view
        .readable_volumes()
        .find_map(|volume| Some(volume.provisional.as_ref()?.fingerprint.clone()));
    let mut stored: Vec<_> = view
        .readable_volumes()
        .filter_map(|volume| Some((&volume.mount.volume.id, volume.ca.as_ref()?)))
        .collect();
    if stored
        .iter()
        .any(|(_, ca)| Some(&ca.fingerprint) != provisional.as_ref())
    {
        stored.retain(|(_, ca)| Some(&ca.fingerprint) != provisional.as_ref());
    }
    let in_store = view.store.as_ref().and_then(|(_, found)| found.present());
    let fallback = stored.first().map(|(_, ca)| *ca).or(in_store);

    let pair = &view.files.host_ca;
    let yields = provisional.as_ref().is_some_and(|ours| {
        pair.fingerprints() == [ours.clone()] && fallback.is_some_and(|ca| ca.fingerprint != *ours)
    });
    let authority = match (pair.authority(), fallback) {
        (Ok(Some(on_host)), _) if !yields => on_host,
        (Err(error), _) if !yields && !fallback.is_some_and(|ca| is_half_of(pair, ca)) => {
            return Err(PkiCondition::Unusable(format!(
                "{HOST_CA}.{{crt,key}}: {error:#}"
            )));
        }
        (_, Some(ca)) => {
            if let Some((other, _)) = stored
                .iter()
                .find(|(_, other)| other.fingerprint != ca.fingerprint)
            {
                return Err(PkiCondition::TwoCas(stored[0].0.clone(), (*other).clone()));
            }
            install(pair, ca, plan);
            ca.clone()
        }
        (_, None) => return make(view, plan).map(|()| None),
    };

    let replaces = provisional.filter(|ours| *ours != authority.fingerprint);
    if stored
        .iter()
        .any(|(_, ca)| authority.bundle.fingerprints.contains(&ca.fingerprint))
    {
        keep_on_volumes(view, &authority, replaces.as_ref(), plan);
    }
    confirm(view, &authority, replaces.as_ref(), plan);
    store::reconcile(view, &authority, plan);
    Ok(Some(Shared {
        authority,
        replaces,
    }))
}

/// Whether the host has just one of this CA's two files, as after an interrupted install.
fn is_half_of(pair: &PemPair, ca: &Authority) -> bool {
    match (&pair.certificate, &pair.key) {
        (Some(_), None) => pair.fingerprints().contains(&ca.fingerprint),
        (None, Some(key)) => Authority::parse(&ca.bundle.pem(), key).is_ok(),
        _ => false,
    }
}

fn install(pair: &PemPair, ca: &Authority, plan: &mut PkiPlan) {
    let [certificate, key] = PemPair::paths(HOST_CA);
    let reason = format!("the host lacks the cluster's CA, {}", ca.fingerprint);
    plan.act(
        Subject::Pki,
        PkiAction::Write(FileEdit::secret(key, ca.key_pem.clone(), &reason)),
    );
    if !pair.fingerprints().contains(&ca.fingerprint) {
        plan.act(
            Subject::Pki,
            PkiAction::Write(FileEdit::certificate(certificate, ca.bundle.pem(), reason)),
        );
    }
}

/// Copies a CA of our own making to each etcd volume, since the node is disposable.
fn keep_on_volumes(
    view: &PkiView,
    ca: &Authority,
    replaces: Option<&Fingerprint>,
    plan: &mut PkiPlan,
) {
    let lacks_it = |volume: &&OnVolume| match &volume.ca {
        // The copy follows a rotation, or a new node would install the old CA.
        Some(held) => {
            Some(&held.fingerprint) == replaces
                || (held != ca && ca.bundle.fingerprints.contains(&held.fingerprint))
        }
        None => volume
            .pins
            .iter()
            .all(|pin| ca.bundle.fingerprints.contains(pin) || Some(pin) == replaces),
    };
    for OnVolume { mount, .. } in view
        .readable_volumes()
        .filter(|volume| view.has_member(&volume.mount))
        .filter(lacks_it)
    {
        let edit = FileEdit::secret(
            mount.path.join(VOLUME_CA),
            ca.combined_pem(),
            "the CA must outlive this node",
        );
        plan.act(
            Subject::PkiVolume(mount.volume.id.clone()),
            PkiAction::Write(edit.on(mount)),
        );
    }
}

fn confirm(view: &PkiView, ca: &Authority, replaces: Option<&Fingerprint>, plan: &mut PkiPlan) {
    let uses = |volume: &OnVolume, old: &Fingerprint| {
        volume.pins.contains(old) || volume.ca.as_ref().is_some_and(|ca| ca.fingerprint == *old)
    };
    let lingers = replaces.is_some_and(|old| {
        view.files.host_ca.fingerprints().contains(old)
            || view.readable_volumes().any(|volume| uses(volume, old))
    });
    let is_contradicted = view.pinned_to_another(&ca.bundle.fingerprints).is_some();
    if view.unread_volumes().is_empty() && !lingers && !is_contradicted {
        for OnVolume { mount, .. } in view
            .readable_volumes()
            .filter(|volume| volume.provisional.is_some())
        {
            plan.act(
                Subject::Pki,
                PkiAction::Confirm {
                    volume: mount.clone(),
                    note: mount.path.join(VOLUME_NOTE),
                },
            );
        }
    }
}

fn make(view: &PkiView, plan: &mut PkiPlan) -> Result<(), PkiCondition> {
    if let Some((_, Observed::Unknown(why))) = &view.store {
        return Err(PkiCondition::StoreUnreadable(why.clone()));
    }
    if let Some((volume, pin)) = view.pinned_to_another(&[]) {
        return Err(PkiCondition::PinnedElsewhere { volume, pin });
    }
    let coming: Vec<_> = view
        .away
        .iter()
        .filter(|(_, coming)| **coming)
        .map(|(id, _)| id.clone())
        .collect();
    if !coming.is_empty() && view.waited < VOLUME_TIMEOUT {
        return Err(PkiCondition::OtherVolumes(coming));
    }
    let unread = view.unread_volumes();
    // The store's CA is final, so while a volume is unread only a single master goes ahead, with a provisional one.
    if let Some((url, _)) = &view.store
        && unread.is_empty()
    {
        plan.act(
            Subject::Pki,
            PkiAction::Share {
                authority: view.spare.clone(),
                url: url.clone(),
            },
        );
        return Ok(());
    }
    if view
        .local_members
        .values()
        .any(|local_member| local_member.spec.members.len() > 1)
    {
        return Err(if view.store.is_some() {
            PkiCondition::OtherVolumes(unread)
        } else {
            PkiCondition::NeedsShared
        });
    }
    let home = view
        .readable_volumes()
        .map(|volume| &volume.mount)
        .find(|mount| view.has_member(mount));
    let mount =
        home.ok_or_else(|| PkiCondition::Unreadable("no volume can hold the CA".to_owned()))?;
    if !unread.is_empty() {
        let note = Provisional {
            format_version: 1,
            fingerprint: view.spare.fingerprint.clone(),
        };
        let text = serde_yaml::to_string(&note)
            .map_err(|error| PkiCondition::Unreadable(error.to_string()))?;
        let reason = "a volume is away, and a CA that it turns out to hold will take over";
        plan.act(
            Subject::Pki,
            PkiAction::Write(
                FileEdit::text(mount.path.join(VOLUME_NOTE), None, text, reason).on(mount),
            ),
        );
    }
    let reason = "neither the host nor a volume has a CA, so one is made";
    plan.act(
        Subject::Pki,
        PkiAction::Write(
            FileEdit::secret(
                mount.path.join(VOLUME_CA),
                view.spare.combined_pem(),
                reason,
            )
            .on(mount),
        ),
    );
    Ok(())
}
