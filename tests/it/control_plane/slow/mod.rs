//! Tests that take minutes each.

mod changes;
mod everything_is_gone;
mod hung_member;
mod kills;
#[cfg(feature = "aws")]
mod on_aws;
mod retiring;
mod upgrades;

use std::time::Duration;

use super::*;
use crate::lab::eventually_within;

const MEMBERS: [&str; 3] = ["a", "b", "c"];
const BEGIN: &str = "begin a rollout";
const END: &str = "end the rollout";

/// Waits until each agent has ended a rollout whose reason holds `reason`, and checks that they
/// took turns.
#[track_caller]
fn expect_a_roll(masters: &Masters, reason: &str) {
    let mut spans = Vec::new();
    for member in MEMBERS {
        let what = format!("{member} has rolled");
        let rollout = eventually_within(Duration::from_secs(900), &what, || {
            let log = masters.agent(member).logs();
            let is_start = |line: &&str| line.contains(BEGIN) && line.contains(reason);
            let lines = log.lines().skip_while(|line| !is_start(line));
            let rollout = Vec::from_iter(lines).join("\n");
            rollout.contains(END).then_some(rollout)
        });
        spans.push((time_of(&rollout, BEGIN), time_of(&rollout, END)));
    }
    expect_one_at_a_time(spans);
}
