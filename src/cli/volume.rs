//! `kubeboot volume format`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Context, DONE, Usage, args::Confirm, output};
use crate::{
    host::{HostWriter, blocking},
    model::{LocalVolume, VolumeId, join},
    reconcile::{Change, Subject},
    volumes::disk::examine_for_format,
};

/// Erases and formats a volume, whatever it holds.
pub async fn format(context: &Context, id: &VolumeId, confirm: &Confirm) -> Result<u8> {
    let survey = context.survey().await?;
    context.check(confirm, &survey)?;
    let Some(inventory) = survey.inventory() else {
        bail!(
            "cannot tell which volumes this node holds: {}",
            survey.report.open_points()
        );
    };
    let volume = choose(&inventory.held, id)?.clone();
    let subject = Subject::Volume(volume.id.clone());
    let dry_run = context.dry_run;
    let (host, examined) = (context.host.clone(), volume.clone());
    let (device, contents) = blocking(move || examine_for_format(&host, &examined)).await?;
    if !dry_run {
        let executor = survey.disk_executor(HostWriter::new(context.host.clone()));
        executor.format_regardless(&volume, &device).await?;
    }
    let summary = format!(
        "erase volume {} and format {device} as {}",
        volume.id, volume.filesystem
    );
    let reason = format!("the operator says so; {contents}");
    let changes = [Change::new("format", summary, reason).then("the agent mounts it")];
    context.journal(&subject, &changes);
    output::changes(context.output, dry_run, &changes);
    Ok(DONE)
}

/// The volume with this ID, or else the only one that is tagged for the etcd cluster of this key.
fn choose<'a>(
    held: &'a BTreeMap<VolumeId, LocalVolume>,
    name: &VolumeId,
) -> Result<&'a LocalVolume, Usage> {
    if let Some(volume) = held.get(name) {
        return Ok(volume);
    }
    let is_tagged = |volume: &&LocalVolume| {
        volume
            .claimed_keys()
            .any(|key| key.as_str() == name.as_str())
    };
    let tagged: Vec<_> = held.values().filter(is_tagged).collect();
    match tagged[..] {
        [volume] if volume.claimed_keys().count() == 1 => Ok(volume),
        [volume] => Err(Usage(format!(
            "volume {} holds other etcd clusters too; name it by its ID",
            volume.id
        ))),
        _ => {
            let known = if held.is_empty() {
                "none".to_owned()
            } else {
                join(held.keys(), ", ")
            };
            Err(Usage(format!(
                "this node holds no volume {name}; it holds {known}"
            )))
        }
    }
}
