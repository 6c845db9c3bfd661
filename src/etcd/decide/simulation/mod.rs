//! Drives the planner through seeded schedules of faults, against a model of machines, disks, kubelet and etcd.
//!
//! `KUBEBOOT_SCHEDULES` sets how many, for each size of cluster, and `KUBEBOOT_FIRST_SEED` where they begin.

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
mod survey;
mod world;

use std::collections::BTreeMap;

pub use guards::is_taken_out;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn keeps_its_promises(size: usize) {
    let count = setting("KUBEBOOT_SCHEDULES", 100);
    let first = setting("KUBEBOOT_FIRST_SEED", 0);
    let mut failures = Vec::new();
    let mut unattended = 0;
    let mut acknowledged = 0;
    let mut released = BTreeMap::new();
    for seed in first..first + count {
        match schedule::run(seed, size, None) {
            Ok(ending) => {
                unattended += u64::from(ending.was_unattended);
                acknowledged += ending.ledger.acknowledged;
                for (reason, writes) in ending.ledger.released {
                    *released.entry(reason).or_insert(0) += writes;
                }
            }
            Err(story) => {
                println!(
                    "seed {seed}, {size} members: {}",
                    story.lines().last().unwrap()
                );
                failures.push(story);
            }
        }
    }
    println!("{unattended} of {count} schedules of {size} members converged with no operator");
    println!("of {acknowledged} acknowledged writes, these were given up or excused: {released:?}");
    if let Some(shortest) = failures.iter().min_by_key(|story| story.len()) {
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
    keeps_its_promises(3);
}

#[test]
fn five_members_keep_their_promises() {
    keeps_its_promises(5);
}
