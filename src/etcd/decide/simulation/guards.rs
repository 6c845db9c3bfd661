//! Disables each of the planner's guards in turn, to show that the schedules would notice.

use std::cell::Cell;

use super::{
    faults::Fault::{self, *},
    schedule::run,
};
use crate::etcd::decide::Guard;

/// Each test stops at its first hit, which as a rule is among the first hundred.
const MAX_SCHEDULES: u64 = 2000;

thread_local! {
    static DISABLED: Cell<Option<Guard>> = const { Cell::new(None) };
}

pub fn is_disabled(guard: Guard) -> bool {
    DISABLED.get() == Some(guard)
}

/// Looks for a schedule of these faults that ends in `violation` without the guard, and passes with
/// it.
fn fails_without(guard: Guard, size: usize, faults: &[Fault], violation: &str) {
    for seed in 0..MAX_SCHEDULES {
        DISABLED.set(Some(guard));
        let trace = run(seed, size, Some(faults)).err().unwrap_or_default();
        DISABLED.set(None);
        if trace
            .lines()
            .last()
            .is_some_and(|line| line.contains(violation))
        {
            println!("{trace}");
            if let Err(trace) = run(seed, size, Some(faults)) {
                panic!("it fails with the guard too: {trace}");
            }
            return;
        }
    }
    panic!("the schedules did not notice that the guard was gone");
}

#[test]
fn taking_silence_for_blank_is_noticed() {
    fails_without(
        Guard::SilenceIsNotBlank,
        3,
        &[WipeDisk, CutOff],
        "founds a cluster while data exists",
    );
}

#[test]
fn restarting_side_by_side_is_noticed() {
    fails_without(
        Guard::OneRestartAtATime,
        3,
        &[ChangePod],
        "the quorum is lost by a restart",
    );
}

#[test]
fn removing_a_member_that_is_needed_is_noticed() {
    fails_without(
        Guard::KeepQuorumWhenRemoving,
        5,
        &[Resize, KillEtcd, KillEtcd, KillEtcd],
        "the quorum is lost by remove member",
    );
}

#[test]
fn overlooking_a_voter_that_we_did_not_add_is_noticed() {
    fails_without(
        Guard::CountUnmanaged,
        3,
        &[AddUnmanaged, ChangePod, DamageData],
        "the quorum is lost by",
    );
}

#[test]
fn taking_a_returning_machine_for_the_member_is_noticed() {
    fails_without(
        Guard::OnlyTheListedId,
        3,
        &[Replace, Return, Return, CutOff, KillEtcd],
        "takes a former member",
    );
}

#[test]
fn removing_a_member_that_another_machine_reports_blank_is_noticed() {
    fails_without(
        Guard::NeverRemoveTheConnected,
        3,
        &[Replace, KillAgent],
        "removes a member whose etcd serves",
    );
}

#[test]
fn starting_a_copy_beside_its_original_is_noticed() {
    fails_without(
        Guard::OneMachinePerMember,
        3,
        &[CopyOne],
        "starts a second etcd",
    );
}

#[test]
fn serving_alone_on_an_old_snapshot_is_noticed() {
    fails_without(
        Guard::AskBeforeServing,
        3,
        &[PutBackOne],
        "serves on data from before the cluster grew",
    );
}

#[test]
fn letting_old_snapshots_form_the_quorum_is_noticed() {
    fails_without(
        Guard::NewestDataFirst,
        3,
        &[PutBackMost],
        "old data outvotes the newer",
    );
}

#[test]
fn giving_up_diverged_data_is_noticed() {
    fails_without(
        Guard::KeepDivergedData,
        3,
        &[ForceNewCluster, CutOff],
        "sets aside an acknowledged write",
    );
}

#[test]
fn changing_members_during_a_split_is_noticed() {
    fails_without(
        Guard::FreezeOnSplit,
        3,
        &[CopyAll, WipeDisk],
        "changes the membership during a split",
    );
}

#[test]
fn healing_without_a_healthy_majority_is_noticed() {
    fails_without(
        Guard::HealthyMajority,
        3,
        &[DamageData, KillEtcd, KillEtcd],
        "gives up sound data",
    );
}
