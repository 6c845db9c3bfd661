//! When to try again to mark a volume, after the cloud has refused.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::model::VolumeId;

const FIRST_PAUSE: Duration = Duration::from_secs(10);
/// A role that may not tag seldom changes, and each refusal shows in the account's audit log.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

struct Refusal {
    why: String,
    first: Instant,
    last: Instant,
}

/// The volumes that could not be marked the last time.
#[derive(Default)]
pub struct Refusals(BTreeMap<VolumeId, Refusal>);

impl Refusals {
    /// Notes how a request has ended: with this refusal, or with none.
    pub fn note(&mut self, volume: &VolumeId, refusal: Option<&String>) {
        let earlier = self.0.remove(volume);
        if let Some(why) = refusal.cloned() {
            let last = Instant::now();
            let first = earlier.map_or(last, |it| it.first);
            self.0.insert(volume.clone(), Refusal { why, first, last });
        }
    }

    /// Those that are not to be tried yet. Each waits for as long as it has been refused.
    pub fn standing(&self) -> BTreeMap<VolumeId, String> {
        let mut standing = BTreeMap::new();
        for (volume, refusal) in &self.0 {
            let pause = (refusal.last - refusal.first).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            if refusal.last.elapsed() < pause {
                standing.insert(volume.clone(), refusal.why.clone());
            }
        }
        standing
    }
}
