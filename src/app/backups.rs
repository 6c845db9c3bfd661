//! The backup store, and the loops that follow a controller.

use super::wiring::Wiring;
use crate::{
    backup::{Scope, Shelf},
    etcd::{BackupPlanner, EtcdPlanner, MaintenancePlanner},
    model::ClusterKey,
};

impl Wiring {
    pub fn shelf(&self, key: &ClusterKey) -> Option<Shelf> {
        let scope = Scope::Own {
            name: self.cluster.to_string(),
            lineage: None,
        };
        Some(Shelf::new(self.backup_store.clone()?, key.clone(), scope))
    }

    /// The loops that follow what this controller sees.
    pub fn followers(
        &self,
        key: &ClusterKey,
        controller: &EtcdPlanner,
    ) -> (MaintenancePlanner, Option<BackupPlanner>) {
        let backups = self.shelf(key).map(|shelf| {
            BackupPlanner::new(shelf, self.settings.backups.clone(), controller.sightings())
        });
        (
            MaintenancePlanner::new(self.settings.host.clone(), controller.sightings()),
            backups,
        )
    }
}
