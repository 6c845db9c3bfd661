//! Decides whether an addon's manifest may be acted on in this pass.

use super::{Condition, Context};
use crate::format::manifest::Manifest;
use crate::observe::Observation;
use crate::observe::catalog::Addon;
use crate::source::Download;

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
    let installed_from = observation
        .cluster
        .records
        .get(&addon.id)
        .map(|record| &record.channel);
    let mut unread = observation
        .catalog
        .channels
        .iter()
        .filter(|channel| channel.copy.is_none());
    if let Some(channel) =
        unread.find(|channel| installed_from == Some(&channel.location.to_string()))
    {
        return Err(Condition::OtherChannel(channel.location.short()));
    }
    if let Some(channel) = dropped_override(observation, addon) {
        return Err(Condition::LeftOverride {
            channel,
            fallback: addon.record.channel.clone(),
        });
    }
    if let Some(file) = addon
        .outdated
        .as_ref()
        .filter(|_| observation.is_changing(addon))
    {
        return Err(Condition::Downloading(file.clone()));
    }
    match &addon.manifest {
        Download::Done(manifest) => Ok(manifest),
        Download::Failed(problem) => Err(Condition::Refused(problem.clone())),
        Download::Running => Err(Condition::Downloading(addon.source.clone())),
    }
}

/// A later channel that the addon was installed from and that no longer lists it: it may be cut short.
fn dropped_override(observation: &Observation, addon: &Addon) -> Option<String> {
    let installed = observation
        .cluster
        .records
        .get(&addon.id)
        .filter(|record| !record.is_same_release(&addon.record))?;
    let channels = observation.catalog.channels.iter();
    let mut later = channels
        .skip_while(|channel| channel.location.to_string() != addon.record.channel)
        .skip(1);
    let channel = later.find(|channel| channel.location.to_string() == installed.channel)?;
    let is_listed = channel
        .copy
        .as_ref()?
        .entries
        .iter()
        .any(|entry| entry.id.name == addon.id.name);
    (!is_listed).then(|| channel.location.short())
}
