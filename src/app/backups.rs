//! The backup store, and the loops that follow a controller.

use super::wiring::Wiring;
use crate::{
    etcd::{
        BackupPlanner, EtcdPlanner, MaintenancePlanner,
        backup::archive::{BackupStore, Scope},
    },
    model::ClusterKey,
};

impl Wiring {
    pub fn backup_store(&self, key: &ClusterKey) -> Option<BackupStore> {
        let scope = Scope::Own {
            name: self.cluster.to_string(),
            lineage: None,
        };
        Some(BackupStore::new(
            self.backup_store.clone()?,
            key.clone(),
            scope,
        ))
    }

    /// The loops that follow what this controller sees.
    pub fn followers(
        &self,
        key: &ClusterKey,
        controller: &EtcdPlanner,
    ) -> (MaintenancePlanner, Option<BackupPlanner>) {
        let backups = self.backup_store(key).map(|backup_store| {
            BackupPlanner::new(
                backup_store,
                self.settings.backups.clone(),
                controller.observations(),
            )
        });
        (
            MaintenancePlanner::new(self.settings.host.clone(), controller.observations()),
            backups,
        )
    }
}
