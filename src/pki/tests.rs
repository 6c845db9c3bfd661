use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{
    actions::{PkiAction, PkiPlan},
    observe::{OnVolume, PemPair, PkiFiles, Provisional},
    plan::plan,
    view::PkiView,
};
use crate::{
    model::{Filesystem, HostPath, LocalMember, LocalVolume, Mount, Observed, Source},
    reconcile::Report,
    x509::Authority,
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn new_ca() -> Authority {
    Authority::generate(NOW).unwrap()
}

fn blank(id: &str) -> OnVolume {
    let path = HostPath::new(&format!("/mnt/{id}"));
    let source = Source::Directory(path.clone());
    let volume = LocalVolume {
        id: id.parse().unwrap(),
        source,
        filesystem: Filesystem::Ext4,
        claims: [].into(),
    };
    OnVolume {
        mount: Mount {
            volume,
            path,
            device: 1,
        },
        ca: None,
        provisional: None,
        pins: Vec::new(),
    }
}

/// A master with a blank `main` and an empty state store, which has waited long.
fn master(spec: &str) -> PkiView {
    let main = blank("main");
    let local_member = LocalMember {
        key: "main".parse().unwrap(),
        mount: main.mount.clone(),
        spec: spec.parse().unwrap(),
        is_plain: false,
    };
    PkiView {
        files: PkiFiles {
            host_ca: PemPair::default(),
            api_client: PemPair::default(),
            kops_api_client: None,
            separate: [].into(),
            volumes: [("main".parse().unwrap(), Ok(main))].into(),
        },
        local_members: [(local_member.key.clone(), local_member)].into(),
        away: [].into(),
        waited: Duration::from_secs(3600),
        store: Some(("s3://state/ca.pem".to_owned(), Observed::Absent)),
        spare: new_ca(),
        lifetime: Duration::from_secs(86_400),
        now: NOW,
    }
}

fn install(view: &mut PkiView, ca: &Authority) {
    view.files.host_ca = PemPair {
        certificate: Some(ca.bundle.pem()),
        key: Some(ca.key_pem.clone()),
    };
}

fn add_events(view: &mut PkiView, read: Result<OnVolume, String>) {
    view.files.volumes.insert("events".parse().unwrap(), read);
}

fn planned(view: &PkiView) -> PkiPlan {
    plan(view).unwrap().plan
}

fn shares(view: &PkiView) -> bool {
    planned(view)
        .actions
        .iter()
        .any(|(_, action)| matches!(action, PkiAction::Share { .. }))
}

fn says(view: &PkiView, words: &str) -> bool {
    Report::of(&planned(view)).to_string().contains(words)
}

#[test]
fn no_ca_enters_the_store_while_a_volume_is_away_unreadable_or_pinned_to_another() {
    let doubts: [fn(&mut PkiView); 4] = [
        |view| view.away = [("events".parse().unwrap(), true)].into(),
        |view| view.away = [("events".parse().unwrap(), false)].into(),
        |view| add_events(view, Err("I/O error".to_owned())),
        |view| {
            add_events(
                view,
                Ok(OnVolume {
                    pins: vec![new_ca().fingerprint],
                    ..blank("events")
                }),
            )
        },
    ];
    for (spec, has_ca) in [
        ("a/a", false),
        ("a/a", true),
        ("a/a,b,c", false),
        ("a/a,b,c", true),
    ] {
        for doubt in doubts {
            let mut view = master(spec);
            if has_ca {
                install(&mut view, &new_ca());
            }
            assert!(shares(&view));
            doubt(&mut view);
            assert!(!shares(&view), "{spec} {has_ca}");
        }
    }
}

#[test]
fn a_single_master_goes_ahead_with_a_ca_that_stays_provisional_while_a_pin_contradicts_it() {
    let mut view = master("a/a");
    view.away = [("events".parse().unwrap(), false)].into();
    assert!(says(&view, "write /mnt/main/kubeboot/pki/provisional.yaml"));

    let ca = view.spare.clone();
    let note = Provisional {
        format_version: 1,
        fingerprint: ca.fingerprint.clone(),
    };
    let main = OnVolume {
        ca: Some(ca.clone()),
        provisional: Some(note),
        ..blank("main")
    };
    view.files.volumes.insert("main".parse().unwrap(), Ok(main));
    install(&mut view, &ca);
    view.away.clear();
    add_events(
        &mut view,
        Ok(OnVolume {
            pins: vec![new_ca().fingerprint],
            ..blank("events")
        }),
    );
    assert!(
        !says(&view, "the CA is final")
            && says(&view, "blocked  volume events was set up with the CA")
    );
    add_events(&mut view, Ok(blank("events")));
    assert!(says(&view, "the CA is final") && shares(&view));
}

#[test]
fn a_store_that_holds_another_ca_is_reported() {
    let mut view = master("a/a,b,c");
    let ca = new_ca();
    install(&mut view, &ca);
    view.store = Some(("s3://state/ca.pem".to_owned(), Observed::Present(ca)));
    assert!(!says(&view, "pki/store"));
    let ours = new_ca();
    install(&mut view, &ours);
    assert!(says(&view, "s3://state/ca.pem holds another CA") && !says(&view, "aws s3 cp"));
    add_events(
        &mut view,
        Ok(OnVolume {
            pins: vec![ours.fingerprint],
            ..blank("events")
        }),
    );
    assert!(says(&view, "s3://state/ca.pem holds another CA") && says(&view, "aws s3 cp"));
}

#[test]
fn a_ca_outside_its_dates_blocks_and_one_near_its_end_only_warns() {
    let mut view = master("a/a");
    install(&mut view, &new_ca());
    for (days, expected) in [
        (-1, "blocked  the CA"),
        (3640, "skipped  the CA"),
        (3651, "blocked  the CA"),
    ] {
        view.now = NOW + SignedDuration::from_hours(24 * days);
        assert!(
            says(&view, expected) && says(&view, "-signkey /etc/kubernetes/pki/etcd/ca.key"),
            "{days}"
        );
    }
}
