//! The order of a controller's actions, for each state of the volume and the pod.

use super::*;
use crate::{
    etcd::{
        disk::Layout,
        peer::PeerClient,
        pod::Files,
        state::{Phase, Pins, Probe, Provenance, Report, sample},
    },
    model::MemberSpec,
    reconcile::{Action, Condition},
    x509::Authority,
};

/// A single member, with plain HTTP, whose volume holds its data and none of its pod's files.
fn single_member() -> Observation {
    let mut view = sample::view(1);
    view.desired.addressing.tls = false;
    let record = view.disk.record.as_mut().unwrap();
    record.addressing.tls = false;
    record.has_log = true;
    record.agreed_members = [record.member.clone()].into();
    view.etcds.retain(|member, _| *member == record.member);
    let mut provenance = Provenance::new(view.desired.cluster.clone(), view.own.address);
    provenance.add_generation("first");
    view.disk.provenance = Some(provenance);
    let seen = Observation {
        layout: Layout::sample("/mnt/main", 1),
        files: Files {
            has_data_directory: true,
            ..Files::default()
        },
        credentials: None,
        endpoints: [].into(),
        peer_client: PeerClient {
            addressing: view.desired.addressing.clone(),
            port: 1,
            tls: None,
        },
        state_is_wrong: false,
        silent: [].into(),
        view,
    };
    with_own_report(seen)
}

fn with_own_report(mut seen: Observation) -> Observation {
    let spec: MemberSpec = "a/a".parse().unwrap();
    let view = &mut seen.view;
    view.own = Report::new(&spec, &view.desired, &view.disk, view.own.address, true);
    seen
}

fn link(seen: &mut Observation) {
    seen.files.link = Some(Entry::Symlink(seen.layout.manifest().to_string()));
}

fn record(seen: &mut Observation) -> &mut Record {
    seen.view.disk.record.as_mut().unwrap()
}

/// Each action's name, with the file's name for a write.
fn actions(seen: &Observation) -> Vec<String> {
    let mut names = Vec::new();
    for (_, action) in plan(seen, &Timers::default(), |_| false).actions {
        let change = action.describe();
        match change.summary.rsplit_once('/') {
            Some((_, file)) if change.action == "write" => names.push(file.to_owned()),
            _ => names.push(change.action.to_owned()),
        }
    }
    names
}

#[test]
fn the_record_is_stored_before_the_pod_that_follows_from_it() {
    type Case = (&'static str, fn(&mut Observation), &'static [&'static str]);
    let cases: [Case; 8] = [
        (
            "no pod yet",
            |_| {},
            &["etcd.yaml", "etcd.manifest", "link"],
        ),
        (
            "no data directory",
            |seen| seen.files.has_data_directory = false,
            &["mkdir", "etcd.yaml", "etcd.manifest", "link"],
        ),
        (
            "a log that is not recorded",
            |seen| record(seen).has_log = false,
            &["record", "etcd.yaml", "etcd.manifest", "link"],
        ),
        (
            "a linked pod of other settings",
            |seen| {
                seen.files.manifest = Some("kind: Pod".to_owned());
                link(seen);
            },
            &["etcd.yaml", "restart"],
        ),
        (
            "a fence",
            |seen| {
                seen.view.disk.fence = Some(sample::fence(2));
                link(seen);
            },
            &["unlink"],
        ),
        (
            "a removed member",
            |seen| {
                record(seen).phase = Phase::Removed;
                link(seen);
            },
            &["unlink"],
        ),
        (
            "the last copy of the data, in a running etcd",
            |seen| {
                seen.view.disk.has_log = false;
                seen.view
                    .etcds
                    .insert(seen.view.me().clone(), Probe::Unresponsive(String::new()));
                link(seen);
            },
            &[],
        ),
        (
            "someone else's manifest",
            |seen| seen.files.link = Some(Entry::Other),
            &[],
        ),
    ];
    for (name, vary, expected) in cases {
        let mut seen = single_member();
        vary(&mut seen);
        assert_eq!(actions(&with_own_report(seen)), expected, "{name}");
    }
}

#[test]
fn a_new_ca_is_recorded_before_anything_else() {
    let mut seen = single_member();
    let authority = Authority::generate(jiff::Timestamp::now()).unwrap();
    let pin = authority.bundle.fingerprints[0].clone();
    record(&mut seen).addressing.tls = true;
    seen.view.desired.ca = Some(Pins {
        clients: pin.clone(),
        peers: pin,
    });

    let plan = plan(&with_own_report(seen), &Timers::default(), |_| false);
    assert_eq!(
        plan.actions[0].1.describe().summary,
        "record the CA that now signs"
    );
}

#[test]
fn someone_elses_manifest_blocks_and_plain_http_only_warns() {
    let states = |seen: &Observation| -> Vec<String> {
        let conditions = plan(seen, &Timers::default(), |_| false).conditions;
        conditions
            .iter()
            .map(|(_, condition)| condition.state().to_string())
            .collect()
    };
    let mut seen = single_member();
    assert_eq!(states(&seen), ["waiting", "skipped"]);
    seen.files.link = Some(Entry::Other);
    assert_eq!(states(&seen), ["blocked"]);
}

#[test]
fn a_backup_comes_before_a_change_of_members_an_upgrade_and_an_outage() {
    let view = sample::view(1);
    let member = view.me().clone();
    let id = sample::record(1).member_id;
    let restart = |members: &str, image: &str| {
        let mut record = sample::record(1);
        record.restart = Some(Restart::Claimed);
        record.agreed_members = members
            .split(',')
            .map(|name| name.parse().unwrap())
            .collect();
        record.pod.image = image.parse().unwrap();
        Step::store(record, "", "")
    };
    let change = Step::Membership;
    for (step, expected) in [
        (
            change(MembershipChange::AddLearner {
                member: member.clone(),
            }),
            Some(BackupReason::Membership),
        ),
        (
            change(MembershipChange::Remove {
                member: member.clone(),
                id,
                reason: String::new(),
            }),
            Some(BackupReason::Membership),
        ),
        (change(MembershipChange::Promote { member, id }), None),
        (restart("a,b,c", "etcd:3.5.16"), None),
        (restart("a,b,c", "etcd:3.4.23"), Some(BackupReason::Restart)),
        (restart("a", "etcd:3.5.16"), Some(BackupReason::Restart)),
        (Step::store(sample::record(1), "", ""), None),
    ] {
        assert!(backup_reason(&view, &step) == expected, "{step:?}");
    }
}
