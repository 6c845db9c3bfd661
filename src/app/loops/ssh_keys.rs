//! The loop that keeps a user's SSH keys in step.

use crate::{
    app::{Identity, runnable::Loop},
    config::Settings,
    host::Host,
    reconcile::Subject,
    ssh_keys::KeysPlanner,
};

/// It waits for no volume and no API server, since a login is needed most when those fail.
pub fn authorized_keys(settings: &Settings, host: &Host, identity: &Identity) -> Option<Loop> {
    let wanted = settings.authorized_keys.clone()?;
    let planner = KeysPlanner::new(host.clone(), identity.stores.clone(), wanted);
    Some(Loop::new(Subject::SshKeys, planner, |_, runtime| {
        runtime.writer.clone()
    }))
}
