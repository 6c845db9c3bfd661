//! Waiting for a condition, with a deadline.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Far more than any step needs, so that a busy machine fails no test.
const DEADLINE: Duration = Duration::from_secs(90);
/// Longer waits are noted in the test's output, to show where its time goes.
const NOTABLE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Most checks start a process, which competes with what they wait for.
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// A costly check rests for as long as it took, up to this.
const SLOWEST_PAUSE: Duration = Duration::from_secs(2);

/// The result of one look: `true`, `Some` and `Ok` end the wait.
pub trait Check {
    type Value;
    fn outcome(self) -> Result<Self::Value, String>;
}

impl Check for bool {
    type Value = ();
    fn outcome(self) -> Result<(), String> {
        self.then_some(()).outcome()
    }
}

impl<T> Check for Option<T> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: std::fmt::Display> Check for Result<T, E> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

impl Check for super::Output {
    type Value = Self;
    fn outcome(self) -> Result<Self, String> {
        if self.succeeded() {
            Ok(self)
        } else {
            Err(self.to_string())
        }
    }
}

/// Repeats `check` until it passes. On failure the lab prints its logs.
#[track_caller]
pub fn eventually<C: Check>(what: &str, check: impl FnMut() -> C) -> C::Value {
    eventually_within(DEADLINE, what, check)
}

#[track_caller]
pub fn eventually_within<C: Check>(
    deadline: Duration,
    what: &str,
    mut check: impl FnMut() -> C,
) -> C::Value {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        let look = Instant::now();
        match check().outcome() {
            Ok(value) => {
                if start.elapsed() > NOTABLE {
                    eprintln!("waited {:.1?} until {what}", start.elapsed());
                }
                return value;
            }
            Err(last) if start.elapsed() > deadline => {
                panic!("not so after {deadline:?}: {what}\n{last}")
            }
            Err(_) => sleep(pause.max(look.elapsed().min(SLOWEST_PAUSE))),
        }
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Fails if `check` fails at any look during `period`.
#[track_caller]
pub fn throughout<C: Check>(period: Duration, what: &str, mut check: impl FnMut() -> C) {
    let start = Instant::now();
    while start.elapsed() < period {
        if let Err(detail) = check().outcome() {
            panic!("no longer so: {what}\n{detail}");
        }
        sleep(LONGEST_PAUSE);
    }
}
