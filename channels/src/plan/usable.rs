//! Decides whether an addon's manifest may be acted on in this pass.

use super::{Condition, Context};
use crate::format::manifest::Manifest;
use crate::observe::Observation;
use crate::observe::catalog::Addon;
use crate::source::Download;

/// The addon's manifest, or why the addon must be left alone in this pass.
pub(super) fn usable_manifest<'a>(
    context: &Context,
    addon: &'a Addon,
) -> Result<&'a Manifest, Condition> {
    let observation = context.observation;
    if let Some(problem) = observation.cluster.ledger.unreadable.get(&addon.id.name) {
        return Err(Condition::Refused(problem.clone()));
    }
    if context.memory.running.contains(&addon.id.name) {
        return Err(Condition::Applying);
    }
    if let Some(installed) = observation.cluster.records.get(&addon.id)
        && let Some(channel) = observation.catalog.unread_channel(&installed.channel)
    {
        return Err(Condition::OtherChannel(channel.location.short()));
    }
    if let Some(channel) = dropped_override(observation, addon) {
        return Err(Condition::LeftOverride {
            channel,
            fallback: addon.record.channel.clone(),
        });
    }
    if let Some(file) = &addon.outdated
        && observation.is_changing(addon)
    {
        return Err(Condition::Downloading(file.clone()));
    }
    if addon.is_read() && observation.is_changing(addon) {
        super::dependencies::check(observation, addon)?;
    }
    match &addon.manifest {
        Download::Done(manifest) => Ok(manifest),
        Download::Failed(problem) => Err(Condition::Refused(problem.clone())),
        Download::Running => Err(Condition::Downloading(addon.source.clone())),
    }
}

/// A later channel that the addon was installed from and that no longer lists it. That channel may
/// be cut short, so falling back to this entry could be an unwanted downgrade.
fn dropped_override(observation: &Observation, addon: &Addon) -> Option<String> {
    let installed = observation.cluster.records.get(&addon.id)?;
    if installed.is_same_release(&addon.record) {
        return None;
    }
    let channels = observation.catalog.channels.iter();
    let mut later = channels
        .skip_while(|channel| channel.location.to_string() != addon.record.channel)
        .skip(1);
    let channel = later.find(|channel| channel.location.to_string() == installed.channel)?;
    let entries = &channel.copy.as_ref()?.entries;
    let is_listed = entries.iter().any(|entry| entry.id.name == addon.id.name);
    (!is_listed).then(|| channel.location.short())
}
