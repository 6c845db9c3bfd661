//! `kubeboot volume format`.

use anyhow::{Result, anyhow};

use super::{Context, DONE, Usage, args::Confirm, output};
use crate::{
    host::{HostWriter, blocking},
    model::{VolumeId, join},
    reconcile::Change,
    volumes::{
        disk::{examine_for_format, format_regardless},
        subject,
    },
};

pub async fn format(context: &Context, id: &VolumeId, confirm: &Confirm) -> Result<u8> {
    let survey = context.survey().await?;
    context.check(confirm, &survey)?;
    let inventory = survey.wiring.inventory.borrow().clone();
    let mut held = inventory
        .ok_or_else(|| anyhow!("cannot tell which volumes this node holds: {}", survey.report.open_points()))?
        .held;
    let Some(volume) = held.remove(id) else {
        let known = if held.is_empty() { "none".to_owned() } else { join(held.keys(), ", ") };
        return Err(Usage(format!("this node holds no volume {id}; it holds {known}")).into());
    };
    let (host, dry_run) = (context.settings.host.clone(), context.dry_run);
    let change = blocking(move || {
        let (device, contents) = examine_for_format(&host, &volume)?;
        if !dry_run {
            format_regardless(&HostWriter::new(host), &volume, &device)?;
        }
        let summary = format!("erase volume {} and format {device} as {}", volume.id, volume.filesystem);
        Ok(Change::new("format", summary, format!("the operator says so; {contents}")).then("the agent mounts it"))
    });
    let changes = [change.await?];
    context.journal(&subject(id), &changes);
    output::changes(context.output, dry_run, &changes);
    Ok(DONE)
}
