//! Holds a release back until the addons in its `dependsOn` are healthy.

use std::collections::BTreeSet;

use super::Condition;
use crate::health::Health;
use crate::observe::Observation;
use crate::observe::catalog::Addon;

/// Why a new release of the addon must wait, if it must.
pub(super) fn check(observation: &Observation, addon: &Addon) -> Result<(), Condition> {
    if is_in_a_circle(observation, addon) {
        return Err(Condition::Refused(format!(
            "its dependsOn leads back to {}",
            addon.id.name
        )));
    }
    for name in &addon.spec.depends_on {
        let wait = |why: &str| {
            Err(Condition::Dependency {
                addon: name.clone(),
                why: why.into(),
            })
        };
        let offered = offered(observation, name);
        if let Some(other) = offered {
            if other.rollback.is_some() && observation.inventory(&addon.id).is_some() {
                return Err(Condition::DependencyRolledBack(name.clone()));
            }
            if other.rollback.is_some() {
                return wait("it is rolled back");
            }
            if observation.is_changing(other) {
                return wait("its release is not applied yet");
            }
        }
        let mut inventories = observation.cluster.ledger.inventories.iter();
        let is_any_unread = observation
            .catalog
            .channels
            .iter()
            .any(|channel| channel.copy.is_none());
        match inventories.find(|(id, _)| id.name == *name) {
            Some((_, inventory)) => match observation.health(inventory) {
                Health::Healthy => {}
                health => return wait(health.detail()),
            },
            None if offered.is_some() || is_any_unread => return wait("it is not installed yet"),
            None => {
                return Err(Condition::Refused(format!(
                    "dependsOn names {name}, which is neither installed nor in a channel"
                )));
            }
        }
    }
    Ok(())
}

fn offered<'a>(observation: &'a Observation, name: &str) -> Option<&'a Addon> {
    observation
        .catalog
        .addons
        .iter()
        .find(|addon| addon.id.name == name)
}

fn is_in_a_circle(observation: &Observation, addon: &Addon) -> bool {
    let mut seen = BTreeSet::new();
    let mut next = Vec::from_iter(&addon.spec.depends_on);
    while let Some(name) = next.pop() {
        if seen.insert(name)
            && let Some(other) = offered(observation, name)
        {
            next.extend(&other.spec.depends_on);
        }
    }
    seen.contains(&addon.id.name)
}
