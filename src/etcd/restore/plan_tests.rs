//! Tables of how a command goes on from a stored journal.

use super::{
    Stage::{Done, Fencing, Installing, Withdrawn},
    *,
};
use crate::{
    etcd::state::{DataState, Report, sample},
    model::MemberName,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Of the restore of backup `one`, which leads to epoch 2.
fn journal(stage: Stage, minutes_ago: i64) -> Journal {
    Journal {
        format_version: FORMAT_VERSION,
        source: Source::Backup {
            name: "one".to_owned(),
        },
        stage,
        since: NOW - SignedDuration::from_mins(minutes_ago),
        fence: sample::fence(2),
        old_data: Some("aside".to_owned()),
        old_revision: Some(7),
    }
}

/// While this member holds the data of the cluster of `epoch`.
fn in_epoch(epoch: u32) -> View {
    let mut view = sample::view(epoch);
    view.spare_token = "fresh".to_owned();
    view.own.data = DataState::of(&view.disk);
    view
}

/// After the old data is moved aside, and before the restored data is in its place.
fn emptied() -> View {
    let mut view = in_epoch(1);
    view.disk.has_files = false;
    view.disk.has_log = false;
    view
}

fn answer(view: &mut View, name: &str, fence: Option<Fence>) {
    let member: MemberName = name.parse().unwrap();
    let report = Report {
        member: member.clone(),
        fence,
        ..view.own.clone()
    };
    view.reports.insert(member, Ok(report));
}

fn backup(name: &str) -> Goal {
    Goal::Backup {
        name: name.to_owned(),
    }
}

/// The decision in a few words. Those of a rebuild are its source, token, epoch and stage.
fn decide(stored: Option<&Journal>, goal: Goal, view: &View) -> String {
    let journal = match resume(stored, goal, view, NOW) {
        Ok(Resumption::Rebuild(journal)) => journal,
        Ok(Resumption::Finish(_)) => return "finish".to_owned(),
        Ok(Resumption::Withdraw(_)) => return "withdraw".to_owned(),
        Err(error) => return error.to_string(),
    };
    let source = match &journal.source {
        Source::Backup { name } => name,
        _ => source_directory(&journal, view).unwrap_or("own"),
    };
    let Fence { token, epoch, .. } = &journal.fence;
    format!("{source} {token} {epoch} {:?}", journal.stage)
}

/// Checks rows of the stored stage, its age in minutes, the view, and the decision.
#[track_caller]
fn check(goal: Goal, cases: &[(Stage, i64, View, &str)]) {
    for (row, (stage, minutes_ago, view, expected)) in cases.iter().enumerate() {
        let stored = journal(*stage, *minutes_ago);
        let decision = decide(Some(&stored), goal.clone(), view);
        assert_eq!(decision, *expected, "row {row}");
    }
}

#[test]
fn a_first_restore_raises_a_new_fence() {
    let view = in_epoch(1);
    assert_eq!(decide(None, backup("one"), &view), "one fresh 2 Fencing");
    assert_eq!(decide(None, Goal::Recover, &view), "own fresh 2 Fencing");
}

#[test]
fn the_same_restore_goes_on_where_it_stopped() {
    let cases = [
        (Fencing, 60, in_epoch(1), "one token-2 2 Fencing"),
        (Installing, 60, emptied(), "one token-2 2 Installing"),
        (Installing, 15, in_epoch(2), "finish"),
        (Installing, 16, in_epoch(2), "one fresh 3 Fencing"),
        (Done, 0, in_epoch(2), "one fresh 3 Fencing"),
        (Withdrawn, 0, in_epoch(1), "one fresh 2 Fencing"),
        // A later restore has overtaken it.
        (Fencing, 0, in_epoch(3), "one fresh 4 Fencing"),
    ];
    check(backup("one"), &cases);
}

#[test]
fn another_backup_takes_over_the_fence_until_the_data_is_in_place() {
    let cases = [
        (Fencing, 0, in_epoch(1), "two token-2 2 Fencing"),
        (Installing, 0, emptied(), "two token-2 2 Installing"),
        (Installing, 0, in_epoch(2), "two fresh 3 Fencing"),
    ];
    check(backup("two"), &cases);
}

#[test]
fn a_recovery_reads_the_members_data_wherever_an_interrupted_run_left_it() {
    let cases = [
        (Fencing, 0, in_epoch(1), "own token-2 2 Fencing"),
        (Installing, 0, in_epoch(1), "own token-2 2 Installing"),
        (Installing, 0, emptied(), "aside token-2 2 Installing"),
        (Done, 0, emptied(), "own fresh 2 Fencing"),
    ];
    check(Goal::Recover, &cases);
}

#[test]
fn an_undo_withdraws_until_the_old_data_has_moved_and_then_goes_back_to_it() {
    let cases = [
        (Fencing, 0, in_epoch(1), "withdraw"),
        (Installing, 0, in_epoch(1), "withdraw"),
        // The silent agents may have missed the first withdrawal.
        (Withdrawn, 0, in_epoch(1), "withdraw"),
        (Installing, 0, emptied(), "aside token-2 2 Installing"),
        (Installing, 0, in_epoch(2), "aside fresh 3 Fencing"),
        (Done, 0, in_epoch(2), "aside fresh 3 Fencing"),
    ];
    check(Goal::Undo, &cases);
}

#[test]
fn an_interrupted_undo_goes_on_and_a_finished_one_can_be_undone() {
    let cases = [
        (Fencing, in_epoch(1), "earlier token-2 2 Fencing"),
        (Installing, in_epoch(2), "finish"),
        (Done, in_epoch(2), "aside fresh 3 Fencing"),
    ];
    for (stage, view, expected) in cases {
        let mut stored = journal(stage, 0);
        stored.source = Source::Undo {
            directory: "earlier".to_owned(),
        };
        assert_eq!(decide(Some(&stored), Goal::Undo, &view), expected);
    }
}

#[test]
fn an_undo_is_refused_with_nothing_to_go_back_to() {
    let done = journal(Done, 0);
    let on_a_blank_disk = Journal {
        old_data: None,
        ..done.clone()
    };
    let cases = [
        (None, in_epoch(2), "has no restore to undo"),
        (Some(&done), in_epoch(3), "has no restore to undo"),
        (Some(&on_a_blank_disk), in_epoch(2), "held no data"),
    ];
    for (stored, view, expected) in cases {
        let refusal = decide(stored, Goal::Undo, &view);
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_new_restore_remembers_the_old_data_in_case_it_is_called_off() {
    let done = journal(Done, 0);
    let Ok(Resumption::Rebuild(next)) = resume(Some(&done), backup("two"), &in_epoch(2), NOW)
    else {
        panic!("it does not rebuild");
    };
    assert_eq!(next.old_data, done.old_data);
    assert_eq!(next.old_revision, done.old_revision);
}

#[test]
fn latest_keeps_its_meaning_only_while_a_restore_is_under_way() {
    let cases = [
        (Fencing, 60, in_epoch(1), Some("one")),
        (Installing, 1, in_epoch(2), Some("one")),
        (Installing, 60, in_epoch(2), None),
        (Withdrawn, 0, in_epoch(1), None),
        (Done, 0, in_epoch(2), None),
        (Fencing, 0, in_epoch(3), None),
    ];
    for (stage, minutes_ago, view, expected) in cases {
        let chosen = interrupted_backup(Some(&journal(stage, minutes_ago)), &view, NOW);
        assert_eq!(chosen.as_deref(), expected, "{stage:?}, {minutes_ago}");
    }
}

#[test]
fn an_old_journal_does_not_pass_for_a_restore_under_way() {
    let before = sample::view(1);
    let installed = sample::view(2);
    assert!(!is_over(&installed, &journal(Installing, 1), NOW));
    assert!(is_over(&installed, &journal(Installing, 60), NOW));
    assert!(
        is_over(&installed, &journal(Installing, -60), NOW),
        "the clock was set back"
    );
    assert!(
        !is_over(&before, &journal(Installing, 60), NOW),
        "its data is still not in place"
    );
    assert!(!is_over(&before, &journal(Fencing, 60), NOW));
}

#[test]
fn a_restore_that_was_called_off_is_over_once_every_agent_says_that_it_is_free() {
    let withdrawn = journal(Withdrawn, 0);
    let mut view = sample::view(1);
    answer(&mut view, "b", None);
    assert!(!is_over(&view, &withdrawn, NOW), "c is silent");
    answer(&mut view, "c", Some(sample::fence(2)));
    assert!(!is_over(&view, &withdrawn, NOW));
    answer(&mut view, "c", None);
    assert!(is_over(&view, &withdrawn, NOW));
}

#[test]
fn a_restore_can_be_called_off_until_the_old_data_has_moved() {
    let installing = journal(Installing, 0);
    let mut view = sample::view(1);
    assert!(can_withdraw(&view, &installing));
    assert!(!can_withdraw(&sample::view(2), &installing));
    view.disk.has_log = false;
    assert!(!can_withdraw(&view, &installing));
}
