//! Making sure which disk is in a slot, just before it is formatted or mounted.
//!
//! A LUN or a device name leads to whatever was plugged in there last, and the list of volumes that
//! gave it may be a minute old.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::{
    cloud::{AttachmentState, Cloud},
    host::{Host, blocking},
    model::{DnsName, HostPath, LocalVolume},
    volumes::device::find_by_hints,
};

/// The cloud to ask, and the cluster to ask about.
#[derive(Clone)]
pub struct SlotCheck {
    /// `None` on metal.
    pub cloud: Option<Arc<dyn Cloud>>,
    pub cluster: DnsName,
}

impl SlotCheck {
    pub async fn wait_for_allowance(&self) {
        if let Some(cloud) = &self.cloud {
            tokio::time::sleep(cloud.pause_owed()).await;
        }
    }

    /// The caller holds `device` open, so that what this confirms is what gets written to.
    pub async fn confirm(
        &self,
        host: &Host,
        volume: &LocalVolume,
        device: &HostPath,
    ) -> Result<()> {
        let (Some(cloud), Some(disk)) = (&self.cloud, volume.cloud_disk()) else {
            return Ok(());
        };
        let leads_to_device = async |hints: Vec<_>| {
            let host = host.clone();
            let found = blocking(move || find_by_hints(&host, &hints)).await?;
            anyhow::Ok(found.as_ref() == Some(device))
        };
        let mut identifying = disk.device_hints.clone();
        identifying.retain(|hint| !hint.is_slot());
        if leads_to_device(identifying).await? {
            return Ok(());
        }

        let id = &volume.id;
        let list = cloud.volumes(&self.cluster).await;
        let list = list.with_context(|| format!("cannot confirm that {device} is volume {id}"))?;
        let listed = list.volumes.iter().find(|listed| listed.id == *id);
        let attachment = listed.and_then(|it| it.attachment_to(&cloud.instance().id));
        let complete = attachment.filter(|it| it.state == AttachmentState::Attached);
        let hints = complete.map(|it| it.device_hints.clone());
        ensure!(
            leads_to_device(hints.unwrap_or_default()).await?,
            "{} no longer says that {device} is volume {id}, so it is left alone until the next list",
            cloud.wording().service()
        );
        Ok(())
    }
}
