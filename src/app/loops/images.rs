//! The loop that pulls images ahead of need.

use std::collections::BTreeSet;

use futures::FutureExt;

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    control_plane::images_for_first_boot,
    etcd::{image_for_new_cluster, kubeadm_manifest, link_stamp},
    host::blocking,
    images::ImagePlanner,
    model::Image,
    reconcile::Subject,
};

/// `None` on a worker, and in kops' pod.
pub fn ahead_of_need(wiring: &Wiring) -> Option<Loop> {
    if !wiring.settings.master || wiring.settings.etcd.kops.is_some() {
        return None;
    }
    let planner = ImagePlanner::new(wiring.host.clone(), needed(wiring.clone()).boxed());
    Some(Loop::new(Subject::Images, planner, |_, runtime| {
        runtime.writer.clone()
    }))
}

/// No volume has been read yet, so the image of `main` is a guess where no setting names one.
async fn needed(wiring: Wiring) -> BTreeSet<Image> {
    let mut images = BTreeSet::new();
    // Beside kubeadm's etcd, the image will be the one that it has.
    let mut stamps = vec![kubeadm_manifest()];
    for (key, settings) in &wiring.settings.etcd.clusters {
        stamps.push(link_stamp(key));
        if key.is_main() || settings.image.is_some() {
            images.extend(image_for_new_cluster(settings));
        }
    }
    let host = wiring.host.clone();
    let has_booted = move || Ok(stamps.iter().any(|it| host.exists(it).unwrap_or(true)));
    if blocking(has_booted).await.unwrap_or(true) {
        return BTreeSet::new();
    }
    if let Some(settings) = &wiring.settings.control_plane {
        // The control-plane loop reports whatever is wrong with its settings.
        let found = images_for_first_boot(&wiring.host, settings).await;
        images.extend(found.unwrap_or_default());
    }
    images
}
