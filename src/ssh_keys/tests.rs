//! Lists that are right, untidy or wrong, and files whose block is damaged.

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, ECDSA_P521_SHA512_ASN1_SIGNING,
    EcdsaKeyPair, KeyPair,
};
use proptest::prelude::*;

use super::{
    files::{BLOCK, Refusal, managed_keys, parse_list, with_keys},
    invariants::{self, ed25519, key_line, sample_list},
    key::{Flaw, Key},
    plan::plan,
    *,
};
use crate::{
    model::{Observed, join, seeded},
    reconcile::{Action, Condition, State},
};

#[test]
fn every_type_of_plain_key_is_taken_as_it_is() {
    let mut lines = vec![
        ed25519(1),
        key_line("ssh-rsa", &[&[1, 0, 1], &[0x41; 2048]], "José's laptop"),
        key_line("sk-ssh-ed25519@openssh.com", &[&[1; 32], b"ssh:"], "a"),
    ];
    for (curve, algorithm) in [
        ("nistp256", &ECDSA_P256_SHA256_ASN1_SIGNING),
        ("nistp384", &ECDSA_P384_SHA384_ASN1_SIGNING),
        ("nistp521", &ECDSA_P521_SHA512_ASN1_SIGNING),
    ] {
        let pair = EcdsaKeyPair::generate(algorithm).unwrap();
        let mut point = pair.public_key().as_ref().to_vec();
        let name = format!("ecdsa-sha2-{curve}");
        lines.push(key_line(&name, &[curve.as_bytes(), &point], "a"));
        if curve == "nistp256" {
            let fields: [&[u8]; 3] = [curve.as_bytes(), &point, b"ssh:"];
            lines.push(key_line("sk-ecdsa-sha2-nistp256@openssh.com", &fields, "a"));
        }
        point[9] ^= 1;
        let off_curve = key_line(&name, &[curve.as_bytes(), &point], "a");
        assert_eq!(Key::parse(&off_curve), Err(Flaw::Damaged));
    }
    let keys = parse_list(&lines.join("\n")).unwrap();
    assert_eq!(Vec::from_iter(keys.iter().map(Key::line)), lines);
}

#[test]
fn an_untidy_list_gives_the_tidy_ones_keys() {
    let (a, b) = (ed25519(1), ed25519(2));
    for text in [
        format!("\u{feff}{a}\r\n\u{feff}{b}"),
        format!("  {a} \n\n  # {}\n{b}\n{a} again\n", ed25519(3)),
        format!("{a}\n{b}\n").replace(' ', "\t \u{a0}"),
    ] {
        assert_eq!(
            parse_list(&text),
            parse_list(&format!("{a}\n{b}\n")),
            "{text}"
        );
    }
}

#[test]
fn a_line_that_is_no_plain_key_is_refused_by_its_number() {
    let key = ed25519(2);
    let certificate = key_line("ssh-ed25519-cert-v01@openssh.com", &[&[1; 32]], "");
    for (line, flaw) in [
        (format!("command=\"echo a\" {key}"), Flaw::Options),
        (format!("cert-authority {key}"), Flaw::Options),
        (certificate.clone(), Flaw::Certificate),
        (
            certificate.replacen("-cert-v01@openssh.com", "", 1),
            Flaw::Damaged,
        ),
        ("-----BEGIN OPENSSH PRIVATE KEY-----".into(), Flaw::Private),
        ("PuTTY-User-Key-File-3: ssh-rsa".into(), Flaw::Private),
        ("---- BEGIN SSH2 PUBLIC KEY ----".into(), Flaw::OtherFormat),
        (BLOCK.end.into(), Flaw::Marker),
        (format!("{key} # kubeboot:managed"), Flaw::Marker),
        (format!("{key} #\tkubeboot:managed"), Flaw::Marker),
        (key[..60].into(), Flaw::Damaged),
        (key_line("ssh-ed25519", &[&[1; 31]], ""), Flaw::Damaged),
        (key.replace("ssh-ed25519", "ssh-rsa"), Flaw::Damaged),
        ("ssh-ed25519".into(), Flaw::Damaged),
        (format!("{key}{}", ed25519(3)), Flaw::TwoKeys),
        (format!("# admins\r{key}"), Flaw::Control),
        (format!("{key}\x1b[2J"), Flaw::Control),
        (format!("{key} {}", "x".repeat(8192)), Flaw::TooLong),
        (key_line("new@example.com", &[b"a"], ""), Flaw::NoKey),
        ("<html>".into(), Flaw::NoKey),
    ] {
        let text = format!("{}\n\n{line}\n", ed25519(1));
        assert_eq!(
            parse_list(&text),
            Err(Refusal::Line(3, flaw)),
            "{line:.100}"
        );
    }
}

fn many_keys(count: u16) -> String {
    let key = |n: u16| key_line("ssh-ed25519", &[&n.to_be_bytes().repeat(16)], "");
    join((0..count).map(key), "\n")
}

fn file_with(list: &str) -> KeysFile {
    let own = b"environment=\"TOKEN=secret\" ssh-rsa AAAA own\n";
    let content = with_keys(own, &parse_list(list).unwrap());
    KeysFile {
        content,
        ..KeysFile::default()
    }
}

fn plan_for(file: KeysFile, list: Observed<String>) -> Plan<WriteKeys, KeysCondition> {
    let account = Account::find(b"admin:x:1:1::/home/admin:", "admin");
    plan(&account.unwrap().unwrap(), file, "/admins.pub", list)
}

#[test]
fn only_a_whole_and_valid_list_leads_to_a_write() {
    for (list, state) in [
        (Observed::Absent, State::Blocked),
        (Observed::Unknown("denied".into()), State::Failed),
        (Observed::Present(String::new()), State::Blocked),
        (Observed::Present("# nobody\n".into()), State::Blocked),
        (Observed::Present(ed25519(2) + "\nx"), State::Blocked),
        (Observed::Present(many_keys(1001)), State::Blocked),
        (Observed::Present(ed25519(1)), State::Ok),
    ] {
        let plan = plan_for(file_with(&ed25519(1)), list);
        assert!(plan.actions.is_empty());
        assert_eq!(plan.conditions[0].1.state(), state, "{plan:?}");
    }
}

#[test]
fn it_is_not_ok_while_sshd_would_ignore_the_keys() {
    let list = || Observed::Present(ed25519(1));
    let file = KeysFile {
        has_wrong_mode: true,
        ..file_with(&ed25519(1))
    };
    let change = plan_for(file, list()).actions[0].1.describe();
    assert!(change.reason.contains("mode"), "{change:?}");
    let file = KeysFile {
        home_is_shared: true,
        ..file_with(&ed25519(1))
    };
    assert_eq!(
        plan_for(file, list()).conditions[0].1.state(),
        State::Blocked
    );
}

#[test]
fn a_write_names_who_comes_and_goes_and_shows_no_other_line() {
    let plan = plan_for(file_with(&ed25519(1)), Observed::Present(many_keys(1000)));
    let change = plan.actions[0].1.describe();
    let gone = Key::parse(&ed25519(1)).unwrap().label();
    assert!(gone.starts_with("SHA256:") && gone.ends_with(" user1"));
    assert!(
        change
            .summary
            .starts_with("write 1000 keys to /home/admin/.ssh/")
    );
    assert!(change.reason.ends_with(" and 994 more"), "{change:?}");

    let plan = plan_for(file_with(&ed25519(1)), Observed::Present(ed25519(2)));
    let change = plan.actions[0].1.describe();
    assert!(change.reason.ends_with(&format!(" user2; drops {gone}")));
    assert!(!format!("{change:?}").contains("secret"));
    assert!(change.diff.unwrap().contains(&format!("\n-{gone}\n")));
}

/// A line of authorized_keys, and whether it is ours.
fn line() -> impl Strategy<Value = (Vec<u8>, bool)> {
    let marked = format!("{} # kubeboot:managed", ed25519(7));
    prop::sample::select(vec![
        (BLOCK.begin.into(), true),
        (BLOCK.end.into(), true),
        (format!("no-pty {marked}\r").into_bytes(), true),
        (marked.into_bytes(), true),
        (ed25519(1).into_bytes(), false),
        (format!("{}{}", BLOCK.end, ed25519(8)).into_bytes(), false),
        (BLOCK.begin[..30].into(), false),
        (b"# caf\xe9\r".to_vec(), false),
        (Vec::new(), false),
    ])
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn however_the_block_is_damaged_the_users_lines_stay_and_a_dropped_key_goes(
        lines in prop::collection::vec(line(), 0..12),
    ) {
        let join = |keep_ours: bool| -> Vec<u8> {
            let kept = lines.iter().filter(|(_, is_ours)| keep_ours || !is_ours);
            kept.flat_map(|(bytes, _)| [bytes, &b"\n"[..]].concat()).collect()
        };
        let keys = parse_list(&ed25519(1)).unwrap();
        let written = with_keys(&join(true), &keys);
        prop_assert_eq!(managed_keys(&written), keys);
        prop_assert_eq!(with_keys(&written, &[]), join(false));
        invariants::authorized_keys(join(true).trim_ascii_end());
    }

    #[test]
    fn no_slip_in_a_list_lets_anything_but_keys_through(
        at in 0..sample_list().len(),
        slip in "[ \t\r\n#=\"aA\u{85}\u{2028}\u{feff}]{1,2}",
    ) {
        let mut text = sample_list();
        text.insert_str(at, &slip);
        invariants::key_list(&text);
    }

    #[test]
    fn an_account_has_its_own_line(text in "(#?admins?(:(x|0|-1|4294967295|/h\r?|)){4,7}\n){1,3}") {
        crate::host::invariants::passwd(text.as_bytes());
    }
}
