//! Every parser's invariants, on its seed and on damaged copies of that.

#![allow(clippy::disallowed_methods, reason = "the script is the project's own")]

use std::process::Command;

use proptest::{prelude::*, sample::Index, test_runner::TestRunner};

use super::target;
use crate::model::seeded;

fn seed_script(arguments: &[&str]) -> Vec<u8> {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seed"));
    let output = command.args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// What a disk or an editor does to a file.
#[derive(Clone, Debug)]
enum Damage {
    Overwrite(u8),
    Insert(u8),
    Delete,
    Cut,
}

fn damage() -> impl Strategy<Value = Vec<(Index, Damage)>> {
    let byte = || {
        prop_oneof![
            any::<u8>(),
            prop::sample::select(&b"\0\xff\n\r \"#-/:=019a"[..])
        ]
    };
    let one = prop_oneof![
        6 => byte().prop_map(Damage::Overwrite),
        2 => byte().prop_map(Damage::Insert),
        1 => Just(Damage::Delete),
        1 => Just(Damage::Cut),
    ];
    prop::collection::vec((any::<Index>(), one), 1..4)
}

fn damaged(seed: &[u8], damage: Vec<(Index, Damage)>) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for (index, kind) in damage {
        // Most of a database is zeros that nothing reads.
        let places = Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at] != 0));
        if places.is_empty() {
            break;
        }
        let at = *index.get(&places);
        match kind {
            Damage::Overwrite(byte) => bytes[at] = byte,
            Damage::Insert(byte) => bytes.insert(at, byte),
            Damage::Delete => _ = bytes.remove(at),
            Damage::Cut => bytes.truncate(at),
        }
    }
    bytes
}

#[test]
fn each_parser_takes_its_seed_and_keeps_its_invariants_when_that_is_damaged() {
    let names = String::from_utf8(seed_script(&[])).unwrap();
    let mut checked = 0;
    for name in names.lines() {
        let Some(check) = target(name) else { continue };
        let seed = seed_script(&[name]);
        assert!(check(&seed), "{name} makes no use of its seed");
        let result = TestRunner::new(seeded()).run(&damage(), |damage| {
            check(&damaged(&seed, damage));
            Ok(())
        });
        assert!(result.is_ok(), "{name}: {result:?}");
        checked += 1;
    }
    assert!(checked >= 30, "only {checked} of {names}");
}
