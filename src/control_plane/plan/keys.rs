//! Finding the cluster's keys, making them once, and keeping them where they belong.

use anyhow::Result;

use super::{Action, Condition, ControlPlanePlan, act, note, version};
use crate::{
    control_plane::{
        actions::{Invocation, KeyPlace},
        files::Files,
        keys::{self, Keys, Role},
        paths,
        view::View,
    },
    host::FileEdit,
    model::{HostPath, Observed, join},
    reconcile::Subject,
};

/// Adds what the keys need to `plan`. Gives them, if kubeadm's phases may follow.
pub fn settle(view: &View, plan: &mut ControlPlanePlan) -> Result<Option<Keys>> {
    let keys = match known(view) {
        Ok(keys) => keys,
        Err(condition) => {
            note(plan, condition);
            return Ok(None);
        }
    };
    if !keys::is_complete(&keys) {
        match make(view, keys) {
            Ok(action) => act(plan, action),
            Err(condition) => note(plan, condition),
        }
        return Ok(None);
    }
    keep_on_volumes(&view.files, &keys, plan)?;
    install(&view.files, &keys, plan);
    share(view, &keys, plan);
    Ok(Some(keys))
}

/// The places on this node that hold keys. The host comes first, so that a CA certificate which the
/// operator has renewed there wins.
fn local_sources(files: &Files) -> Vec<(String, &Keys)> {
    let mut sources = vec![(paths::PKI.to_owned(), &files.host_keys)];
    for (mount, keys) in &files.volumes {
        sources.push((paths::keys_on(mount).to_string(), keys));
    }
    sources
}

/// What this node holds, for other masters. `None` if it contradicts itself.
pub fn held(files: &Files) -> Option<Keys> {
    let keys = merge(local_sources(files)).ok()?;
    check_halves(files, &keys).ok()?;
    Some(keys)
}

/// The store counts until a volume has the keys, and the other masters until this node is set up.
fn known(view: &View) -> Result<Keys, Condition> {
    let mut sources = local_sources(&view.files);
    if !view.files.has_keys_on_a_volume()
        && let Some((url, Observed::Present(keys))) = &view.store
    {
        sources.push((url.clone(), keys));
    }
    for (member, offer) in &view.offers {
        if let Ok(offer) = offer {
            sources.push((format!("master {member}"), &offer.keys));
        }
    }
    let keys = merge(sources)?;
    check_halves(&view.files, &keys)?;
    Ok(keys)
}

fn merge(sources: Vec<(String, &Keys)>) -> Result<Keys, Condition> {
    let mut merged = Keys::new();
    for role in Role::ALL {
        let mut holders = sources
            .iter()
            .filter_map(|(place, keys)| Some((place, keys.get(&role)?)));
        let Some((first_place, first)) = holders.next() else {
            continue;
        };
        for (place, pair) in holders {
            if pair != first && pair.fingerprint() != first.fingerprint() {
                return Err(Condition::KeysDiffer {
                    role,
                    one: first_place.clone(),
                    other: place.clone(),
                });
            }
        }
        merged.insert(role, first.clone());
    }
    Ok(merged)
}

/// Half a pair is completed only if it is the cluster's, as after a kill between two writes.
fn check_halves(files: &Files, keys: &Keys) -> Result<(), Condition> {
    for (role, (path, text)) in &files.halves {
        let pair = keys.get(role);
        if !pair.is_some_and(|pair| pair.public == *text || pair.private == *text) {
            return Err(Condition::HalfPair(path.clone()));
        }
    }
    Ok(())
}

/// The first founder makes the keys, once every founder has said that it has no data.
fn make(view: &View, existing: Keys) -> Result<Action, Condition> {
    let mut holders = Vec::new();
    if !view.etcd.is_empty {
        holders.push(&view.me);
    }
    for (member, offer) in &view.offers {
        if offer.as_ref().is_ok_and(|offer| !offer.is_empty) {
            holders.push(member);
        }
    }
    if let Some((url, Observed::Unknown(why))) = &view.store {
        return Err(Condition::ForAnswer(url.clone(), why.clone()));
    }
    if let Some(holder) = holders.first() {
        let missing = Role::ALL.iter().filter(|role| !existing.contains_key(role));
        return Err(Condition::KeysLost {
            holder: (*holder).clone(),
            missing: join(missing.map(|role| format!("{role}.key")), ", "),
        });
    }

    let founders = view.etcd.founders.as_ref().ok_or(Condition::ForFounding)?;
    for (member, offer) in &view.offers {
        if let Err(why) = offer
            && founders.contains(member)
        {
            return Err(Condition::ForAnswer(member.to_string(), why.clone()));
        }
    }
    let maker = founders.first().ok_or(Condition::ForFounding)?;
    if *maker != view.me {
        return Err(Condition::ForMaker(maker.clone()));
    }
    let place = match (&view.store, view.files.volumes.first()) {
        (Some((url, _)), _) => KeyPlace::Store(url.clone()),
        (None, Some((mount, _))) => KeyPlace::Volume(mount.clone().into()),
        (None, None) => return Err(Condition::ForEtcd("main")),
    };
    let kubeadm = Invocation {
        config: view.config.clone(),
        version: version::to_install(view)?,
    };
    Ok(Action::MakeKeys {
        kubeadm,
        existing,
        place,
    })
}

fn keep_on_volumes(files: &Files, keys: &Keys, plan: &mut ControlPlanePlan) -> Result<()> {
    for (mount, held) in &files.volumes {
        if held != keys {
            let reason = "the cluster's keys must outlive this node";
            let edit = FileEdit::secret(paths::keys_on(mount), keys::to_yaml(keys)?, reason);
            act(plan, Action::Write(edit.on(mount)));
        }
    }
    Ok(())
}

fn install(files: &Files, keys: &Keys, plan: &mut ControlPlanePlan) {
    for (role, pair) in keys {
        if files.host_keys.contains_key(role) {
            continue;
        }
        let reason = "the host lacks this key of the cluster";
        let [public, private] = role.files(&HostPath::new(paths::PKI));
        for edit in [
            FileEdit::secret(private, pair.private.clone(), reason),
            FileEdit::certificate(public, pair.public.clone(), reason),
        ] {
            act(plan, Action::Write(edit));
        }
    }
}

/// Under a subject of its own, so that a store that is down holds up no phase.
fn share(view: &View, keys: &Keys, plan: &mut ControlPlanePlan) {
    let Some((url, stored)) = &view.store else {
        return;
    };
    let problem = match stored {
        // Keys that only this node has may still turn out not to be the cluster's.
        Observed::Absent if !is_confirmed(view, keys) => return,
        Observed::Absent => {
            let action = Action::ShareKeys(keys.clone(), url.clone());
            return plan.act(Subject::ControlPlaneStore, action);
        }
        Observed::Present(stored) if keys::fingerprint(stored) == keys::fingerprint(keys) => return,
        Observed::Present(_) => "it holds other keys".to_owned(),
        Observed::Unknown(why) => why.clone(),
    };
    let condition = Condition::StoreUnusable(url.clone(), problem);
    plan.note(Subject::ControlPlaneStore, condition);
}

fn is_confirmed(view: &View, keys: &Keys) -> bool {
    let cluster = view.cluster.as_ref();
    cluster.is_ok_and(|cluster| cluster.record.keys == Some(keys::fingerprint(keys)))
}
