//! How a release's outcome follows its health, and which releases are kept.

use super::*;
use crate::state::Record;

const START: Timestamp = Timestamp::UNIX_EPOCH;

fn failing() -> Health {
    Health::Failing("it crashes".into())
}

/// The outcome after these looks, each so many minutes after the start.
fn outcome_after(looks: &[(u64, Health)], is_replaced: bool) -> Outcome {
    let mut outcome = Outcome::Unknown;
    for (minutes, health) in looks {
        judge(
            &mut outcome,
            health,
            is_replaced,
            after(START, Duration::from_secs(minutes * 60)),
        );
    }
    outcome
}

#[test]
fn a_release_is_blamed_for_an_early_failure_but_not_for_a_late_one() {
    let progressing = || Health::Progressing("0 of 1".into());
    for (looks, is_replaced, is_failed) in [
        (vec![(0, Health::Healthy), (1, failing())], false, true),
        (vec![(0, Health::Healthy), (11, failing())], false, false),
        (vec![(0, Health::Healthy), (11, failing())], true, true),
        (vec![(0, failing()), (1, progressing())], false, true),
        (vec![(0, failing()), (1, Health::Healthy)], false, false),
        (
            vec![(0, failing()), (20, Health::Healthy), (21, failing())],
            false,
            true,
        ),
    ] {
        let outcome = outcome_after(&looks, is_replaced);
        assert_eq!(
            matches!(outcome, Outcome::Failed { .. }),
            is_failed,
            "{looks:?}"
        );
    }
}

#[test]
fn a_run_of_bad_releases_does_not_push_the_last_healthy_one_out() {
    let mut history = History::default();
    for number in 1..=9 {
        history.push(Release {
            number,
            record: Record::default(),
            content_hash: String::new(),
            verified: true,
            needs_pki: false,
            needs_rolling_update: None,
            came: START,
            follows: None,
            applied: true,
            parts: 1,
            outcome: if number <= 2 {
                Outcome::Healthy { since: START }
            } else {
                Outcome::Unknown
            },
        });
    }
    assert_eq!(
        Vec::from_iter(history.releases.iter().map(|it| it.number)),
        [2, 6, 7, 8, 9]
    );
}
