//! The pure plan of one pass. This file holds only the order: the keys, this node's rollout, a
//! reason for another, and then what the cluster needs once.

mod keys;
mod need;
mod rollout;
#[cfg(test)]
mod sample;
#[cfg(test)]
mod tests;
mod turn;
mod version;

use anyhow::Result;
pub use keys::held as held_keys;
use need::Need;
pub use need::renew_at;

use super::{
    actions::{ControlPlaneAction as Action, ControlPlanePlan, Invocation},
    conditions::ControlPlaneCondition as Condition,
    files::Files,
    keys::fingerprint,
    paths::{self, Component},
    progress::{FORMAT_VERSION, Phase, Progress, Rollout, VersionNote},
    view::View,
};
use crate::{
    host::FileEdit,
    model::KubernetesVersion,
    reconcile::{Metric, Plan, Subject},
};

fn act(plan: &mut ControlPlanePlan, action: Action) {
    plan.act(Subject::ControlPlane, action);
}

fn note(plan: &mut ControlPlanePlan, condition: Condition) {
    plan.note(Subject::ControlPlane, condition);
}

fn invocation(view: &View, progress: &Progress) -> Invocation {
    Invocation {
        config: view.config.clone(),
        version: progress.kubernetes_version.clone(),
    }
}

/// Whether an API server that kubeboot did not set up has its manifest here.
pub fn is_foreign(files: &Files) -> bool {
    files.progress.is_none() && files.manifests.contains_key(&Component::ApiServer)
}

/// Whether this node will want the turn, so that the other masters must be asked.
pub fn wants_change(view: &View) -> bool {
    let Some(progress) = &view.files.progress else {
        return false;
    };
    need::find(view, progress).is_some() || other_version(view, progress).is_some()
}

fn other_version<'a>(view: &'a View, progress: &Progress) -> Option<&'a KubernetesVersion> {
    let wanted = view.wanted_version.as_ref()?;
    (*wanted != progress.kubernetes_version).then_some(wanted)
}

/// What this master does next, or what it waits for.
pub fn plan(view: &View) -> Result<ControlPlanePlan> {
    let mut plan = ControlPlanePlan::default();
    if is_foreign(&view.files) {
        let manifest = Component::ApiServer.manifest();
        note(&mut plan, Condition::ForeignManifest(manifest));
        return Ok(plan);
    }
    measure(view, &mut plan);
    let Some(keys) = keys::settle(view, &mut plan)? else {
        return Ok(plan);
    };
    match &view.files.progress {
        None => install(view, &mut plan),
        Some(progress) => keep(view, progress, &fingerprint(&keys), &mut plan)?,
    }
    Ok(plan)
}

/// A node that has no control plane yet takes nothing from the others, and so needs no turn.
fn install(view: &View, plan: &mut ControlPlanePlan) {
    if let Some(path) = &view.files.missing_etcd_file {
        return note(plan, Condition::ForEtcdFile(path.clone()));
    }
    let need = Need::Configure("this node has no control plane yet".to_owned());
    match version::to_install(view) {
        Ok(version) => rollout::begin(view, version, &need, plan),
        Err(condition) => note(plan, condition),
    }
}

fn keep(view: &View, progress: &Progress, keys: &str, plan: &mut ControlPlanePlan) -> Result<()> {
    let running = progress.kubernetes_version.clone();
    note_version_on_volume(view, &running, plan)?;
    if let Some(under_way) = &progress.rollout {
        match need::find(view, progress) {
            Some(need) if supersedes(view, &need, under_way, keys) => {
                rollout::begin(view, running, &need, plan);
            }
            _ => rollout::resume(view, progress, under_way, plan),
        }
        return Ok(());
    }
    if let Some(action) = catch_up(view, progress) {
        act(plan, action);
        return Ok(());
    }
    let recorded = view
        .cluster
        .as_ref()
        .ok()
        .and_then(|it| it.record.keys.as_ref());
    if recorded.is_some_and(|recorded| recorded != keys) {
        note(plan, Condition::OtherKeys);
    } else if let Some(refusal) = changed_fixed_setting(view, progress) {
        note(plan, refusal);
    } else if let Some(need) = need::find(view, progress) {
        if turn::acquire(view, &need, keys, plan) {
            rollout::begin(view, running, &need, plan);
        }
    } else {
        at_rest(view, progress, keys, plan);
    }
    Ok(())
}

fn changed_fixed_setting(view: &View, progress: &Progress) -> Option<Condition> {
    for (path, wanted) in view.config.fixed_settings() {
        if let Some(applied) = progress.fixed_settings.get(&path)
            && *applied != wanted
        {
            return Some(Condition::FixedSetting {
                path,
                applied: applied.clone(),
                wanted,
            });
        }
    }
    None
}

/// Whether `need` may be the cure for a rollout that cannot end, and so starts it afresh.
fn supersedes(view: &View, need: &Need, under_way: &Rollout, keys: &str) -> bool {
    if under_way.phases.iter().any(|it| it.upgrade().is_some()) {
        return false;
    }
    let applied = view
        .files
        .progress
        .as_ref()
        .map(|progress| &progress.config);
    let is_changed = applied != Some(&view.config.digest());
    match need {
        Need::Configure(_) if !is_changed => false,
        // A renewal may have begun out of turn, which gives no right to more.
        Need::Configure(_) => {
            under_way.configures || turn::acquire(view, need, keys, &mut Plan::default())
        }
        // The machine was switched off in the rollout, for months.
        Need::Renew { is_urgent, .. } => *is_urgent && under_way.phases.is_empty(),
        Need::TrustEtcd | Need::Upgrade(_) => false,
    }
}

/// Notes what has changed without us: the version in the settings, or the one in the manifests.
fn catch_up(view: &View, progress: &Progress) -> Option<Action> {
    let mut next = progress.clone();
    // An upgrade that has failed may have left new manifests, which do not make it a success.
    if let Some(failed) = next.failed_upgrade.take() {
        let is_still_due = view.wanted_version.as_ref() == Some(&failed.to);
        return (!is_still_due).then(|| Action::Note {
            progress: next,
            summary: "forget the upgrade that failed",
            reason: "it is no longer asked for".to_owned(),
        });
    }
    let versions = Component::ALL.map(|component| view.files.manifest_version(component));
    let found = versions[0].clone()?;
    if found == progress.kubernetes_version || versions.iter().any(|it| *it != versions[0]) {
        return None;
    }
    let reason = format!("its manifests have {found}");
    next.kubernetes_version = found;
    Some(Action::Note {
        progress: next,
        summary: "note the version that this master runs",
        reason,
    })
}

/// For a node whose own files are as they should be.
fn at_rest(view: &View, progress: &Progress, keys: &str, plan: &mut ControlPlanePlan) {
    // The turn stays with a master that has failed, which stops the roll.
    if let Some(failed) = progress.failed_upgrade.clone() {
        return note(plan, Condition::UpgradeFailed(failed.to, failed.reason));
    }
    if let Some((component, why)) = view.unhealthy() {
        return note(plan, Condition::ForComponent(component, why));
    }
    let cluster = match &view.cluster {
        Ok(cluster) => cluster,
        Err(why) => return note(plan, Condition::ForApi(why.clone())),
    };
    if let Some(phase) = cluster.record.next_phase() {
        return turn::set_up_cluster(view, progress, cluster, phase, keys, plan);
    }
    if view.files.has_rotated_certificate && !view.files.kubelet_is_final {
        let action = Action::RunOnline {
            phase: "kubelet-finalize",
            kubeadm: invocation(view, progress),
            reason: "kubelet now has a certificate that it renews by itself",
        };
        return act(plan, action);
    }

    let running = &progress.kubernetes_version;
    let mut status = match &view.reads {
        Ok(()) => Condition::Serving(running.clone()),
        Err(why) => Condition::ForEveryRead(why.clone()),
    };
    if let Some(wanted) = other_version(view, progress) {
        match version::check_upgrade(view, running, wanted) {
            Ok(()) => return upgrade(view, running, wanted, keys, plan),
            Err(problem) => status = Condition::VersionRefused(wanted.clone(), problem),
        }
    }
    turn::release(view, cluster, plan);
    note(plan, status);
}

fn upgrade(
    view: &View,
    running: &KubernetesVersion,
    wanted: &KubernetesVersion,
    keys: &str,
    plan: &mut ControlPlanePlan,
) {
    let need = Need::Upgrade(wanted.clone());
    if !turn::acquire(view, &need, keys, plan) {
        return;
    }
    if matches!(need.phases(view)[..], [Phase::UpgradeCluster { .. }]) {
        let Some(job) = view.etcd.backup.clone() else {
            return note(plan, Condition::ForBackup);
        };
        act(plan, Action::Backup(job));
    }
    rollout::begin(view, running.clone(), &need, plan);
}

fn note_version_on_volume(
    view: &View,
    running: &KubernetesVersion,
    plan: &mut ControlPlanePlan,
) -> Result<()> {
    if let Some((main, _)) = view.files.volumes.first()
        && view.files.volume_version.as_ref() != Some(running)
    {
        let text = serde_yaml::to_string(&VersionNote {
            format_version: FORMAT_VERSION,
            kubernetes_version: running.clone(),
        })?;
        let reason = format!("a node that replaces this one must start at {running}");
        let edit = FileEdit::undiffed(paths::version_on(main), text, reason);
        act(plan, Action::Write(edit.on(main)));
    }
    Ok(())
}

fn measure(view: &View, plan: &mut ControlPlanePlan) {
    for (path, expires) in &view.files.expiries {
        if let (Some((_, name)), Some(expires)) = (path.split(), expires) {
            let label = format!("control-plane/{name}");
            plan.measure(Metric::CertificateExpiry, label, expires.as_second() as f64);
        }
    }
}
