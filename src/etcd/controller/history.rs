//! Signs, from outside the members, that a cluster was founded before.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, timeout};

use crate::{backup::Shelf, model::Observed};

const PATIENCE: Duration = Duration::from_secs(10);
/// Founding waits in a tight loop, which must not list the store each time.
const RECHECK: Duration = Duration::from_secs(5);
const RECHECK_ONCE_FOUND: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct History(Option<(Observed<String>, Instant)>);

impl History {
    pub async fn in_store(&mut self, shelf: &Shelf) -> Observed<String> {
        let lifetime = |found: &Observed<String>| if found.present().is_some() { RECHECK_ONCE_FOUND } else { RECHECK };
        if let Some((found, _)) = self.0.as_ref().filter(|(found, at)| at.elapsed() < lifetime(found)) {
            return found.clone();
        }
        let catalog =
            timeout(PATIENCE, shelf.catalog()).await.ok().with_context(|| format!("{shelf} does not answer")).flatten();
        let sign = catalog.map(|catalog| match catalog.newest() {
            Some((name, _)) => Some(format!("{shelf} holds backups, the newest being {name}")),
            None => catalog.cluster_was_created.then(|| format!("{shelf} says that a cluster was created")),
        });
        self.0.insert((sign.into(), Instant::now())).0.clone()
    }
}
