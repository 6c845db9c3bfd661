//! Which version of Kubernetes to install, and whether an upgrade is allowed.

use super::Condition;
use crate::{
    control_plane::{conditions::VersionProblem, view::View},
    model::KubernetesVersion,
};

/// The first that reads kubeadm's `v1beta4`.
const OLDEST_KUBEADM_MINOR: u64 = 31;

/// A new node starts at what the cluster runs, and only then follows the settings. Its kubeadm may
/// be newer, and that alone must upgrade nothing.
pub fn to_install(view: &View) -> Result<KubernetesVersion, Condition> {
    let kubeadm = view.kubeadm.clone().map_err(Condition::NoKubeadm)?;
    if kubeadm.minor() < OLDEST_KUBEADM_MINOR {
        return Err(Condition::NoKubeadm(format!("it is {kubeadm}")));
    }
    let offers = view.offers.values().flatten();
    let offered = offers.filter_map(|offer| offer.kubernetes_version.clone());
    let in_use = offered.chain(view.files.volume_version.clone()).max();
    if in_use.is_none()
        && view.offers.values().all(Result::is_err)
        && let Some((member, Err(why))) = view.offers.first_key_value()
        && !is_only_founder(view)
        && !is_handed_over(view)
    {
        return Err(Condition::ForAnswer(member.to_string(), why.clone()));
    }

    let version = in_use.or(view.wanted_version.clone());
    let version = version.unwrap_or(kubeadm.clone());
    // kubeadm sets up its own minor version, and the one before.
    if !(version.minor()..=version.minor() + 1).contains(&kubeadm.minor()) {
        let problem = VersionProblem::Kubeadm(kubeadm);
        return Err(Condition::VersionRefused(version, problem));
    }
    Ok(version)
}

/// The operator has run the control plane so far, and says at which version.
fn is_handed_over(view: &View) -> bool {
    !view.etcd.is_empty && view.wanted_version.is_some()
}

fn is_only_founder(view: &View) -> bool {
    view.etcd.founders == Some([view.me.clone()].into())
}

/// Checks that this node may go from `running` to `wanted`.
pub fn check_upgrade(
    view: &View,
    running: &KubernetesVersion,
    wanted: &KubernetesVersion,
) -> Result<(), VersionProblem> {
    if wanted < running {
        return Err(VersionProblem::Downgrade(running.clone()));
    }
    if wanted.minor() > running.minor() + 1 {
        return Err(VersionProblem::SkippedMinor(running.clone()));
    }
    let kubeadm = view.kubeadm.clone().map_err(VersionProblem::NoKubeadm)?;
    if kubeadm < *wanted || kubeadm.minor() != wanted.minor() {
        return Err(VersionProblem::Kubeadm(kubeadm));
    }
    if !view.etcd.has_backup_store {
        return Err(VersionProblem::NoBackupStore);
    }
    Ok(())
}
