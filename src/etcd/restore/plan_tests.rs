use super::*;
use crate::etcd::state::{Report, sample};

/// Of the restore that leads to epoch 2.
fn journal(stage: Stage, minutes_ago: i64) -> Journal {
    Journal {
        format_version: FORMAT_VERSION,
        source: Source::Recover,
        stage,
        since: Timestamp::now() - SignedDuration::from_mins(minutes_ago),
        fence: sample::fence(2),
        old_data: None,
        old_revision: None,
    }
}

fn members(list: &str) -> BTreeSet<MemberName> {
    list.split(',').map(|name| name.parse().unwrap()).collect()
}

#[test]
fn an_old_journal_does_not_pass_for_a_restore_under_way() {
    let (before, installed) = (sample::view(1), sample::view(2));
    assert!(!is_over(&installed, &journal(Stage::Installing, 1)));
    assert!(is_over(&installed, &journal(Stage::Installing, 60)));
    assert!(
        is_over(&installed, &journal(Stage::Installing, -60)),
        "the clock was set back"
    );
    assert!(
        !is_over(&before, &journal(Stage::Installing, 60)),
        "its data is still not in place"
    );
    assert!(!is_over(&before, &journal(Stage::Fencing, 60)));
}

#[test]
fn a_restore_that_was_called_off_is_over_once_every_agent_says_that_it_is_free() {
    let is_over_with = |fence_of_c: Option<Option<Fence>>| {
        let mut view = sample::view(1);
        let mut answer = |name: &str, fence| {
            let member: MemberName = name.parse().unwrap();
            view.reports.insert(
                member.clone(),
                Ok(Report {
                    member,
                    fence,
                    ..view.own.clone()
                }),
            );
        };
        answer("b", None);
        fence_of_c.into_iter().for_each(|fence| answer("c", fence));
        is_over(&view, &journal(Stage::Withdrawn, 0))
    };
    assert!(is_over_with(Some(None)));
    assert!(!is_over_with(Some(Some(sample::fence(2)))));
    assert!(!is_over_with(None), "c is silent");
}

#[test]
fn a_restore_can_be_called_off_until_the_old_data_has_moved() {
    let (installing, mut view) = (journal(Stage::Installing, 0), sample::view(1));
    assert!(can_withdraw(&view, &installing));
    assert!(!can_withdraw(&sample::view(2), &installing));
    view.disk.has_log = false;
    assert!(!can_withdraw(&view, &installing));
}

#[test]
fn editing_the_member_list_of_a_master_that_is_cut_off_gives_it_no_majority() {
    let mut view = sample::view(1);
    view.own.members = members("a");
    let rebuild = Rebuild {
        source: RestoreSource::Database(HostPath::new("/db")),
        image: view.desired.pod.image.clone(),
        revision: None,
        highest_revision: 0,
        supersedes: BTreeSet::new(),
        gone: None,
    };
    assert!(!rebuild.is_enough(&view, &members("a")));
    assert!(rebuild.is_enough(&view, &members("a,b")));
}

#[test]
fn voters_that_kubeboot_did_not_add_count_against_a_restore() {
    let mut view = sample::view(1);
    let two_of_ours = members("a,b");
    assert!(stops_every_quorum(&view, &two_of_ours));
    let voters = members("a,b,c")
        .into_iter()
        .map(|name| (name, Id(1)))
        .collect();
    view.disk.database = Some(crate::etcd::state::Database {
        voters,
        voter_count: 5,
        ..Default::default()
    });
    assert!(!stops_every_quorum(&view, &two_of_ours));
}
