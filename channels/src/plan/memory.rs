//! What a long-running process remembers between passes. Losing it costs only a retry.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Cause, Job};
use crate::object::ObjectId;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// More repairs than this, each soon after the last, are a fight with a controller.
const FREE_REPAIRS: u32 = 4;
const FIRST_REPAIR_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_REPAIR_BACKOFF: Duration = Duration::from_secs(600);
/// A fight is over when an object needs no repair for this long after a truce.
const BACKOFF_RESET: Duration = Duration::from_secs(60);

/// Addons are known by name here.
#[derive(Clone, Debug, Default)]
pub(crate) struct Memory {
    pub running: HashSet<String>,
    pub needs_crd_since: HashMap<String, Timestamp>,
    failures: HashMap<String, Failure>,
    repairs: HashMap<ObjectId, Repairs>,
}

/// A job that did not bring its addon to the end.
#[derive(Clone, Debug)]
struct Failure {
    signature: u64,
    count: u32,
    retry_at: Timestamp,
    error: Option<String>,
}

#[derive(Clone, Debug)]
struct Repairs {
    count: u32,
    next_at: Timestamp,
}

pub(crate) fn after(time: Timestamp, pause: Duration) -> Timestamp {
    time.checked_add(pause).unwrap_or(Timestamp::MAX)
}

fn doubling(first: Duration, times: u32, longest: Duration) -> Duration {
    first
        .saturating_mul(2_u32.saturating_pow(times))
        .min(longest)
}

impl Memory {
    pub fn job_ended(&mut self, job: &Job, result: &Result<(), String>, now: Timestamp) {
        let name = &job.addon.name;
        let earlier = self.failures.remove(name);
        if result.is_err() || job.finish.is_none() {
            let signature = job.signature();
            let count = earlier
                .filter(|last_failure| last_failure.signature == signature)
                .map_or(0, |last_failure| last_failure.count + 1);
            let retry_at = after(now, doubling(FIRST_RETRY, count, LONGEST_RETRY));
            self.failures.insert(
                name.clone(),
                Failure {
                    signature,
                    count,
                    retry_at,
                    error: result.clone().err(),
                },
            );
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
        let repair_backoff = count
            .checked_sub(FREE_REPAIRS)
            .map_or(Duration::ZERO, |times| {
                doubling(FIRST_REPAIR_BACKOFF, times, LONGEST_REPAIR_BACKOFF)
            });
        self.repairs.insert(
            id.clone(),
            Repairs {
                count,
                next_at: after(now, repair_backoff),
            },
        );
    }

    pub fn backoff_until(&self, id: &ObjectId, now: Timestamp) -> Option<Timestamp> {
        self.repairs
            .get(id)
            .map(|repairs| repairs.next_at)
            .filter(|next_at| *next_at > now)
    }

    /// If the same job was just tried: how it failed, and whether it is too soon to try again.
    pub fn last_failure(&self, job: &Job, now: Timestamp) -> (Option<&String>, bool) {
        let same = self
            .failures
            .get(&job.addon.name)
            .filter(|last_failure| last_failure.signature == job.signature());
        same.map_or((None, false), |last_failure| {
            (last_failure.error.as_ref(), now < last_failure.retry_at)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Kind;

    #[test]
    fn repair_backoffs_double_up_to_a_limit() {
        let id = ObjectId::new(Kind::new("apps", "Deployment"), "a", "b");
        let (mut memory, mut now, mut backoffs) =
            (Memory::default(), Timestamp::UNIX_EPOCH, Vec::new());
        for _ in 0..11 {
            memory.repaired(&id, now);
            let next = memory.backoff_until(&id, now).unwrap_or(now);
            backoffs.push(next.as_second() - now.as_second());
            now = next;
        }
        assert_eq!(backoffs, [0, 0, 0, 10, 20, 40, 80, 160, 320, 600, 600]);
    }
}
