//! Drives the planner through seeded schedules of kills, wipes, partitions, stale views and lost replies.
//!
//! `KUBEBOOT_SCHEDULES` sets how many, for each size of cluster.

mod agent;
mod schedule;
mod world;

use std::cell::Cell;

use schedule::{Ending, run};

use super::Guard;

thread_local! {
    static TAKEN_OUT: Cell<Option<Guard>> = const { Cell::new(None) };
}

pub fn is_taken_out(guard: Guard) -> bool {
    TAKEN_OUT.get() == Some(guard)
}

fn schedules() -> u64 {
    std::env::var("KUBEBOOT_SCHEDULES").map_or(1000, |count| count.parse().unwrap())
}

fn keeps_its_promises(size: usize) {
    let endings: Vec<_> = (0..schedules()).map(|seed| run(seed, size)).collect();
    let stories: Vec<_> = endings.iter().filter_map(|ending| ending.as_ref().err()).collect();
    if let Some(shortest) = stories.iter().min_by_key(|story| story.len()) {
        panic!("{} schedules fail. The shortest is {shortest}", stories.len());
    }
    let converged = endings.iter().filter(|ending| **ending == Ok(Ending::Converged)).count() as u64;
    println!("{converged} of {} schedules converged; the rest had lost too many disks", schedules());
    assert!(converged > schedules() / 2, "too few schedules test convergence");
}

#[test]
fn three_members_keep_their_promises() {
    keeps_its_promises(3);
}

#[test]
fn five_members_keep_their_promises() {
    keeps_its_promises(5);
}

fn fails_without(guard: Guard, violation: &str) {
    TAKEN_OUT.set(Some(guard));
    let mut stories = (0..20_000).filter_map(|seed| run(seed / 2, if seed % 2 == 0 { 3 } else { 5 }).err());
    let story = stories.find(|story| story.lines().last().unwrap().contains(violation));
    println!("{}", story.expect("the schedules did not notice that the guard was gone"));
}

#[test]
fn taking_silence_for_blank_is_noticed() {
    fails_without(Guard::SilenceIsNotBlank, "founds a cluster while data exists");
}

#[test]
fn restarting_side_by_side_is_noticed() {
    fails_without(Guard::OneRestartAtATime, "the quorum is lost by a restart");
}

#[test]
fn removing_a_member_that_is_needed_is_noticed() {
    fails_without(Guard::KeepQuorumWhenRemoving, "the quorum is lost by remove member");
}
