//! Drives the planner through seeded schedules of faults, against a model of machines, disks,
//! kubelet and etcd.
//!
//! `KUBEBOOT_SCHEDULES` sets how many, for each size of cluster, and `KUBEBOOT_FIRST_SEED` where
//! they begin.

mod agent;
mod calm;
mod checks;
mod copies;
mod etcd;
mod execute;
mod faults;
mod guards;
mod hash_check;
mod ledger;
mod log;
mod machine;
mod operator;
mod raft;
mod restore;
mod schedule;
mod stuck;
mod survey;
mod world;

use std::collections::BTreeMap;

pub use guards::is_disabled;

/// A number from the environment.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Runs the schedules for one size of cluster, and fails with the shortest failing trace.
fn run_schedules(size: usize) {
    let count = setting("KUBEBOOT_SCHEDULES", 100);
    let first = setting("KUBEBOOT_FIRST_SEED", 0);
    let mut failures = Vec::new();
    let mut unattended = 0;
    let mut acknowledged = 0;
    let mut released = BTreeMap::new();
    for seed in first..first + count {
        match schedule::run(seed, size, None) {
            Ok(result) => {
                unattended += u64::from(result.was_unattended);
                acknowledged += result.ledger.acknowledged;
                for (reason, writes) in result.ledger.released {
                    *released.entry(reason).or_insert(0) += writes;
                }
            }
            Err(trace) => {
                println!(
                    "seed {seed}, {size} members: {}",
                    trace.lines().last().unwrap()
                );
                failures.push(trace);
            }
        }
    }
    println!("{unattended} of {count} schedules of {size} members converged with no operator");
    println!("of {acknowledged} acknowledged writes, these were given up or excused: {released:?}");
    if let Some(shortest) = failures.iter().min_by_key(|trace| trace.len()) {
        panic!(
            "{} schedules fail. The shortest is {shortest}",
            failures.len()
        );
    }
    assert!(
        count < 50 || unattended > count / 2,
        "too few schedules test convergence with no operator"
    );
}

#[test]
fn three_members_keep_their_promises() {
    run_schedules(3);
}

#[test]
fn five_members_keep_their_promises() {
    run_schedules(5);
}
