//! Whether a control plane that is set up needs a rollout, and why.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    control_plane::{
        paths::Component,
        progress::{Phase, Progress},
        view::View,
    },
    model::KubernetesVersion,
};

/// A reason to change this node's control plane.
#[derive(Debug, PartialEq)]
pub enum Need {
    /// All of it is written, for this reason.
    Configure(String),
    Renew {
        reason: String,
        /// So little time is left that it waits for no other master.
        is_urgent: bool,
    },
    /// The API server reads etcd's CAs only when it starts.
    TrustEtcd,
    Upgrade(KubernetesVersion),
}

impl Need {
    pub fn reason(&self) -> String {
        match self {
            Self::Configure(reason) | Self::Renew { reason, .. } => reason.clone(),
            Self::TrustEtcd => "etcd's CAs have changed".to_owned(),
            Self::Upgrade(to) => format!("kubernetesVersion is now {to}"),
        }
    }

    /// The phases that meet it. Those of an upgrade depend on the other masters.
    pub fn phases(&self, view: &View) -> Vec<Phase> {
        match self {
            Self::Configure(_) if must_restart_kubelet(view) => {
                vec![Phase::Certificates, Phase::Manifests, Phase::Kubelet]
            }
            Self::Configure(_) => vec![Phase::Certificates, Phase::Manifests],
            Self::Renew { .. } if view.files.kubelet_is_final => vec![Phase::Certificates],
            // kubelet's certificate is kubeadm's too, and is read only at its start.
            Self::Renew { .. } => vec![Phase::Certificates, Phase::Kubelet],
            Self::TrustEtcd => Vec::new(),
            Self::Upgrade(to) => {
                let stored = view
                    .cluster
                    .as_ref()
                    .ok()
                    .and_then(|it| it.version.as_ref());
                if stored >= Some(to) {
                    vec![Phase::UpgradeNode { to: to.clone() }]
                } else {
                    vec![Phase::UpgradeCluster { to: to.clone() }]
                }
            }
        }
    }
}

/// A kubelet that restarts while its API server does is slow to replace pods, so it is left alone
/// unless it gets a new configuration or a new certificate. But one that has never heard from its
/// API server replaces no pod until it restarts.
fn must_restart_kubelet(view: &View) -> bool {
    let Some(progress) = &view.files.progress else {
        return true;
    };
    let pending = progress.rollout.as_ref().map(|rollout| &rollout.phases);
    pending.is_some_and(|phases| phases.contains(&Phase::Kubelet))
        || progress.kubelet_config != view.config.kubelet_digest()
        || !view.files.kubelet_is_final
        || !view.is_api_server_up()
}

/// The most pressing need, apart from an upgrade.
pub fn find(view: &View, progress: &Progress) -> Option<Need> {
    let renewal = renewal(view);
    if matches!(
        renewal,
        Some(Need::Renew {
            is_urgent: true,
            ..
        })
    ) {
        return renewal;
    }
    if progress.config != view.config.digest() {
        let reason = "kubeadm's configuration has changed";
        return Some(Need::Configure(reason.to_owned()));
    }
    for component in Component::ALL {
        if !view.files.manifests.contains_key(&component) {
            let reason = format!("{} is missing", component.manifest());
            return Some(Need::Configure(reason));
        }
    }
    if renewal.is_some() {
        return renewal;
    }
    let signer = view.etcd.signing_ca.as_ref()?;
    if view.files.etcd_cas == progress.etcd_cas || !view.files.etcd_cas.contains(signer) {
        return None;
    }
    // etcd restarts for the same change, and goes first unless the API server cannot reach it.
    let is_cut_off = !progress.etcd_cas.contains(signer);
    (is_cut_off || view.etcd.is_at_rest).then_some(Need::TrustEtcd)
}

/// Certificates are renewed after two thirds of their life, and out of turn after nine tenths.
fn renewal(view: &View) -> Option<Need> {
    let (path, expires) = view.files.expiries.iter().min_by_key(|(_, time)| *time)?;
    let Some(expires) = expires else {
        return Some(Need::Renew {
            reason: format!("{path} is missing or damaged"),
            is_urgent: false,
        });
    };
    let left = Duration::try_from(expires.duration_since(view.now)).unwrap_or_default();
    let lifetime = view.config.certificate_lifetime().ok()?;
    (left <= lifetime / 3).then(|| Need::Renew {
        reason: format!("{path} expires at {expires}"),
        is_urgent: left <= lifetime / 10,
    })
}

/// When the next renewal is due, if that is still to come.
pub fn renew_at(view: &View) -> Option<Timestamp> {
    let expires = view.files.expiries.iter().map(|(_, time)| *time).min()??;
    let lifetime = view.config.certificate_lifetime().ok()?;
    let due = expires.checked_sub(lifetime / 3).ok()?;
    (due > view.now).then_some(due)
}
