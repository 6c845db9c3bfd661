//! Seeded rounds of faults on three masters, with a client that writes throughout.
//!
//! `schedule` draws the faults, `faults` deals them to a `cluster`, and `checks` judges what is
//! left.

mod campaign;
mod checks;
mod cluster;
mod faults;
mod schedule;
mod strays;

use std::collections::BTreeSet;
use std::{env, thread};

use campaign::Campaign;
use schedule::{Blow, Kind, Life};

use crate::fixtures::Platform;
use crate::lab::Lab;

const DEFAULT_ROUNDS: u64 = 200;

#[test]
fn a_short_campaign_on_metal_passes_checks_that_notice_real_harm() {
    let (mut cluster, mut ledger) = Campaign::new(&[Kind::CopyDisk])
        .run(Platform::Metal, 42, 2)
        .unwrap();
    checks::expect_each_to_notice_harm(&mut cluster, &mut ledger);
}

#[test]
fn a_short_campaign_on_aws_passes() {
    Campaign::new(&[Kind::PowerCutAll])
        .run(Platform::Aws, 55, 2)
        .unwrap();
}

#[test]
fn a_power_cut_drops_what_was_not_synced_and_nothing_else() {
    let lab = Lab::new();
    let node = lab.boot(1);
    lab.disk("main").plug(&node, "/dev/main");
    node.sh(
        "mkfs.ext4 -q /dev/main; mount /dev/main /mnt; echo old >/mnt/file; sync /mnt/file /mnt",
    );
    node.sh("echo new 1<>/mnt/file");
    lab.cut_power(&[&node]);
    node.boot();
    assert_eq!(node.sh("mount /dev/main /mnt; cat /mnt/file"), "old");
}

/// The rounds are shared between the platforms, which run side by side, unless
/// `KUBEBOOT_CHAOS_PLATFORM` names one.
#[test]
#[ignore = "takes long; `make chaos` runs it"]
fn the_long_campaign() {
    let setting = |name: &str| {
        env::var(format!("KUBEBOOT_CHAOS_{name}"))
            .ok()
            .filter(|value| !value.is_empty())
    };
    let number = |name| {
        setting(name).map(|value| {
            value
                .parse::<u64>()
                .expect("a seed or a count is a whole number")
        })
    };
    let rounds = number("ROUNDS").unwrap_or(DEFAULT_ROUNDS) as usize;
    let seed = number("SEED").unwrap_or_else(|| fastrand::u32(..).into());
    let shares = match setting("PLATFORM").as_deref() {
        None => vec![
            (Platform::Metal, rounds.div_ceil(2)),
            (Platform::Aws, rounds / 2),
        ],
        Some("metal") => vec![(Platform::Metal, rounds)],
        Some("aws") => vec![(Platform::Aws, rounds)],
        Some(other) => panic!("KUBEBOOT_CHAOS_PLATFORM is metal or aws, not {other}"),
    };
    println!("{rounds} rounds from seed {seed}");
    let focus: Vec<_> = setting("FAULTS")
        .iter()
        .flat_map(|names| names.split(','))
        .map(kind_named)
        .collect();
    let campaign = &Campaign::new(&focus);
    let failures = thread::scope(|scope| {
        let start =
            |(platform, rounds)| scope.spawn(move || drop(campaign.run(platform, seed, rounds)));
        let runs: Vec<_> = shares.into_iter().map(start).collect();
        runs.into_iter().filter_map(|run| run.join().err()).count()
    });
    println!("{campaign}");
    assert_eq!(failures, 0, "the campaign from seed {seed} failed");
}

fn kind_named(name: &str) -> Kind {
    let kinds: BTreeSet<_> = Kind::on(Platform::Metal)
        .chain(Kind::on(Platform::Aws))
        .collect();
    let named = kinds.iter().find(|kind| format!("{kind:?}") == name);
    *named.unwrap_or_else(|| panic!("KUBEBOOT_CHAOS_FAULTS takes names from {kinds:?}, not {name}"))
}

#[test]
fn a_seed_fixes_a_schedule_that_has_every_fault_and_loses_one_disk_at_a_time() {
    for platform in [Platform::Metal, Platform::Aws] {
        let draw = |seed| {
            Life::series(platform, seed, &[])
                .flat_map(|life| life.rounds)
                .take(300)
                .collect::<Vec<_>>()
        };
        let rounds = draw(1);
        assert_eq!(rounds, draw(1));
        assert_ne!(rounds, draw(2));
        let kinds: BTreeSet<_> = rounds.iter().flatten().map(|blow| blow.kind).collect();
        assert_eq!(kinds, Kind::on(platform).collect());
        assert!(
            rounds
                .iter()
                .all(|round| round.iter().filter(|blow| blow.kind.loses_data()).count() <= 1)
        );
        for round in &rounds {
            for copy in round.iter().filter(|blow| blow.kind == Kind::CopyDisk) {
                let strikes_the_original =
                    |blow: &&Blow| blow.member == copy.member && !blow.kind.strikes_all();
                assert_eq!(
                    round.iter().filter(strikes_the_original).count(),
                    1,
                    "{round:?}"
                );
            }
        }
    }
}
