//! What a long-running process remembers between passes. Losing it costs only a retry.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Cause, Job};
use crate::object::ObjectId;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// After this many repairs in quick succession, some controller is undoing them, so back off.
const FREE_REPAIRS: u32 = 4;
const FIRST_REPAIR_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_REPAIR_BACKOFF: Duration = Duration::from_secs(600);
/// An object's repairs are forgotten when it needs none for this long after its backoff.
const BACKOFF_RESET: Duration = Duration::from_secs(60);

/// Running jobs, recent failures and recent repairs. Addons are known by name here.
#[derive(Clone, Debug, Default)]
pub(crate) struct Memory {
    /// The addons whose jobs have not ended.
    pub running: HashSet<String>,
    /// Since when each addon has waited for a CRD.
    pub needs_crd_since: HashMap<String, Timestamp>,
    failures: HashMap<String, Failure>,
    repairs: HashMap<ObjectId, Repairs>,
}

/// A job that did not bring its addon to the end.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    content_hash: String,
    signature: u64,
    count: u32,
    pub retry_at: Timestamp,
    /// Missing if the job succeeded, but could apply only part of the manifest.
    pub error: Option<String>,
}

/// How often an object was repaired lately, and when it may be repaired again.
#[derive(Clone, Debug)]
struct Repairs {
    count: u32,
    next_at: Timestamp,
}

/// `time` plus `pause`, or the latest time there is.
pub(crate) fn after(time: Timestamp, pause: Duration) -> Timestamp {
    time.checked_add(pause).unwrap_or(Timestamp::MAX)
}

/// `first`, doubled this many times, up to `longest`. For backoffs that set a time and do not
/// sleep.
fn doubling(first: Duration, times: u32, longest: Duration) -> Duration {
    first
        .saturating_mul(2_u32.saturating_pow(times))
        .min(longest)
}

impl Memory {
    /// Starts or lengthens the backoffs that a job's result calls for.
    pub fn job_ended(&mut self, job: &Job, result: &Result<(), String>, now: Timestamp) {
        let name = &job.addon.name;
        let earlier = self.failures.remove(name);
        if result.is_err() || job.finish.is_none() {
            let signature = job.signature();
            let count = match earlier {
                Some(earlier) if earlier.signature == signature => earlier.count + 1,
                _ => 0,
            };
            let failure = Failure {
                content_hash: job.content_hash.clone(),
                signature,
                count,
                retry_at: after(now, doubling(FIRST_RETRY, count, LONGEST_RETRY)),
                error: result.clone().err(),
            };
            self.failures.insert(name.clone(), failure);
        }
        self.repairs
            .retain(|_, repairs| now < after(repairs.next_at, BACKOFF_RESET));
        if job.cause == Cause::Drift && result.is_ok() {
            for apply in &job.applies {
                self.repaired(&apply.target.id, now);
            }
        }
    }

    fn repaired(&mut self, id: &ObjectId, now: Timestamp) {
        let count = self.repairs.get(id).map_or(1, |repairs| repairs.count + 1);
        let backoff = match count.checked_sub(FREE_REPAIRS) {
            Some(times) => doubling(FIRST_REPAIR_BACKOFF, times, LONGEST_REPAIR_BACKOFF),
            None => Duration::ZERO,
        };
        let next_at = after(now, backoff);
        self.repairs.insert(id.clone(), Repairs { count, next_at });
    }

    /// When the object may be repaired again, if not at `now`.
    pub fn backoff_until(&self, id: &ObjectId, now: Timestamp) -> Option<Timestamp> {
        self.repairs
            .get(id)
            .map(|repairs| repairs.next_at)
            .filter(|next_at| *next_at > now)
    }

    /// Why the last attempt at this manifest failed, if it did.
    pub fn last_error(&self, addon: &str, content_hash: &str) -> Option<&str> {
        let failure = self
            .failures
            .get(addon)
            .filter(|it| it.content_hash == content_hash)?;
        failure.error.as_deref()
    }

    /// How the last attempt at the same job ended, if it left the addon unfinished.
    pub fn last_failure(&self, job: &Job) -> Option<&Failure> {
        let failure = self.failures.get(&job.addon.name)?;
        (failure.signature == job.signature()).then_some(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Kind;

    #[test]
    fn repair_backoffs_double_up_to_a_limit() {
        let id = ObjectId::new(Kind::new("apps", "Deployment"), "a", "b");
        let mut memory = Memory::default();
        let mut now = Timestamp::UNIX_EPOCH;
        let mut backoffs = Vec::new();
        for _ in 0..11 {
            memory.repaired(&id, now);
            let next = memory.backoff_until(&id, now).unwrap_or(now);
            backoffs.push(next.as_second() - now.as_second());
            now = next;
        }
        assert_eq!(backoffs, [0, 0, 0, 10, 20, 40, 80, 160, 320, 600, 600]);
    }
}
