//! What holds for any list of keys and any authorized_keys. The property tests and the fuzzer
//! both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use base64::prelude::{BASE64_STANDARD, Engine};

use super::files::{BLOCK, managed_keys, parse_list, with_keys};

/// A line of a .pub file, whose key has its type and then these fields.
pub fn key_line(algorithm: &str, fields: &[&[u8]], comment: &str) -> String {
    let mut blob = Vec::new();
    for field in [&[algorithm.as_bytes()], fields].concat() {
        blob.extend((field.len() as u32).to_be_bytes());
        blob.extend(field);
    }
    format!("{algorithm} {} {comment}", BASE64_STANDARD.encode(blob))
}

/// A different key for each number.
pub fn ed25519(number: u8) -> String {
    key_line("ssh-ed25519", &[&[number; 32]], &format!("user{number}"))
}

/// A list with a comment and two types of key.
pub fn sample_list() -> String {
    let rsa = key_line("ssh-rsa", &[&[1, 0, 1], &[0x41; 256]], "a b");
    format!("# admins\n{}\n\n{rsa}\r\n", ed25519(1))
}

/// A list is refused in a few words, or gives sshd plain keys from that list and nothing else.
pub fn key_list(text: &str) -> bool {
    let keys = match parse_list(text) {
        Ok(keys) => keys,
        Err(refusal) => {
            assert!(refusal.to_string().len() < 100);
            return false;
        }
    };
    let written = String::from_utf8(with_keys(b"", &keys)).unwrap();
    let entries = Vec::from_iter(written.lines().filter(|line| !line.starts_with('#')));
    assert!(!keys.is_empty() && entries.len() == keys.len());
    for entry in entries {
        let words = Vec::from_iter(entry.split(' '));
        assert!(
            ["ssh-", "ecdsa-", "sk-"]
                .iter()
                .any(|it| words[0].starts_with(it))
        );
        assert!(!words[0].contains("cert") && !entry.contains(char::is_control));
        assert!(words[1].starts_with("AAAA") && text.contains(words[1]));
    }
    assert_eq!(managed_keys(written.as_bytes()), keys);
    assert!(parse_list(&written).is_err());
    true
}

/// The lines that do not mention kubeboot, and so cannot be its own.
fn foreign(file: &[u8]) -> Vec<&[u8]> {
    let lines = file.split_inclusive(|byte| *byte == b'\n');
    lines
        .map(|line| line.strip_suffix(b"\n").unwrap_or(line))
        .filter(|line| !line.windows(8).any(|word| word == b"kubeboot"))
        .collect()
}

/// Writing a block leaves exactly its keys as ours, settles at once, and keeps all other lines.
pub fn authorized_keys(file: &[u8]) -> bool {
    let keys = parse_list(&sample_list()).unwrap();
    let written = with_keys(file, &keys);
    assert_eq!(managed_keys(&written), keys);
    let lines = written.split(|byte| *byte == b'\n');
    assert_eq!(
        lines.filter(|line| BLOCK.owns(line)).count(),
        keys.len() + 2
    );
    assert_eq!(with_keys(&written, &keys), written);
    assert_eq!(foreign(&written), foreign(file));
    for key in managed_keys(file) {
        assert!(!key.label().contains(char::is_control));
    }
    !managed_keys(file).is_empty()
}
