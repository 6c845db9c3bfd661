//! The images that kubeadm's manifests will name.

use anyhow::Result;

use super::{
    files::read_config,
    kubeadm,
    paths::{Component, PROGRESS},
};
use crate::{
    config::ControlPlaneSettings,
    host::{Host, blocking},
    model::{HostPath, Image},
};

/// None for a node that is set up already. No volume has been read yet, so the version is a guess.
pub async fn images_for_first_boot(
    host: &Host,
    settings: &ControlPlaneSettings,
) -> Result<Vec<Image>> {
    let reader = host.clone();
    let path = settings.kubeadm_config.clone();
    let read = move || {
        let is_set_up = reader.exists(&HostPath::new(PROGRESS))?;
        Ok((is_set_up, read_config(&reader, path.as_ref())?))
    };
    let (is_set_up, config) = blocking(read).await?;
    if is_set_up {
        return Ok(Vec::new());
    }
    let version = match config.wanted_version(settings.kubernetes_version.as_ref())? {
        Some(version) => version,
        None => kubeadm::version(host).await?,
    };
    let repository = config.image_repository();
    let names = Component::ALL.map(|it| format!("{repository}/{it}:{}", version.tag()));
    Ok(names.iter().flat_map(|name| name.parse()).collect())
}
