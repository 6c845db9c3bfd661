//! kubeboot's block in /etc/hosts.

#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;

use std::{collections::BTreeSet, net::IpAddr};

use crate::model::{DnsName, MarkedBlock};

pub const PATH: &str = "/etc/hosts";
const BLOCK: MarkedBlock = MarkedBlock {
    begin: "# Begin host entries managed by kubeboot - do not edit",
    end: "# End host entries managed by kubeboot",
    is_entry: |line| entry(line).is_some(),
};
const MARK: &str = "kubeboot:";

/// One of our lines. Its owner is an etcd cluster's key, or the API server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostsEntry {
    pub owner: String,
    pub name: DnsName,
    pub address: IpAddr,
}

/// A line that gives a name an address, whoever wrote it.
pub struct Mention {
    /// Counted from 1.
    pub line: usize,
    pub address: IpAddr,
    pub is_ours: bool,
}

/// The file, as bytes: it need not be UTF-8.
#[derive(Clone, Default)]
pub struct HostsFile(pub Vec<u8>);

impl HostsFile {
    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_inclusive(|byte| *byte == b'\n')
    }

    /// Our own lines.
    pub fn entries(&self) -> BTreeSet<HostsEntry> {
        self.lines().filter_map(entry).collect()
    }

    /// Every line that gives `name` an address.
    pub fn mentions(&self, name: &DnsName) -> Vec<Mention> {
        let mut mentions = Vec::new();
        for (index, line) in self.lines().enumerate() {
            if let Some(address) = address_of(name, line) {
                mentions.push(Mention {
                    line: index + 1,
                    address,
                    is_ours: entry(line).is_some(),
                });
            }
        }
        mentions
    }

    /// The file with a block of exactly these entries, where the block was, and every other byte
    /// kept.
    pub fn with(&self, entries: &BTreeSet<HostsEntry>) -> Self {
        let line = |it: &HostsEntry| format!("{} {} # {MARK}{}", it.address, it.name, it.owner);
        Self(BLOCK.replace(&self.0, &Vec::from_iter(entries.iter().map(line))))
    }

    /// The text to show a diff of: all of it or, since a diff takes many times the memory, only our
    /// lines of a long file.
    pub fn excerpt(&self, is_long: bool) -> String {
        let shown = self.lines().filter(|line| !is_long || BLOCK.owns(line));
        String::from_utf8_lossy(&Vec::from_iter(shown.flatten().copied())).into_owned()
    }
}

/// The address that a line gives to `name`, whoever wrote it.
fn address_of(name: &DnsName, line: &[u8]) -> Option<IpAddr> {
    let text = String::from_utf8_lossy(line);
    let mut words = text.split('#').next()?.split_whitespace();
    let address = words.next()?.parse().ok()?;
    let mut names = words.map(|word| word.trim_end_matches('.'));
    let has_name = names.any(|found| found.eq_ignore_ascii_case(name.as_str()));
    has_name.then_some(address)
}

fn entry(line: &[u8]) -> Option<HostsEntry> {
    let text = std::str::from_utf8(line).ok()?;
    let words: Vec<_> = text.split_whitespace().take(5).collect();
    match words[..] {
        [address, name, "#", mark] => Some(HostsEntry {
            owner: mark.strip_prefix(MARK)?.to_owned(),
            name: name.parse().ok()?,
            address: address.parse().ok()?,
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{invariants::ours, *};
    use crate::model::seeded;

    #[test]
    fn a_line_of_someone_elses_is_found_with_its_number() {
        let file =
            HostsFile(b"# 1.1.1.1 etcd-a.example\n10.0.0.9\tx ETCD-A.example. # old\r\n".to_vec())
                .with(&ours("10.0.0.1"));
        let found: Vec<_> = file
            .mentions(&"etcd-a.example".parse().unwrap())
            .iter()
            .map(|found| (found.line, found.is_ours))
            .collect();
        assert_eq!(found, [(2, false), (4, true)]);
    }

    fn line() -> impl Strategy<Value = (Vec<u8>, bool)> {
        let owned = prop::sample::select(vec![
            BLOCK.begin,
            BLOCK.end,
            "10.0.0.7 etcd-b.example # kubeboot:main",
            "::1 x # kubeboot:events\r",
        ]);
        let foreign = prop::collection::vec(
            any::<u8>().prop_filter("one line", |byte| *byte != b'\n'),
            0..20,
        );
        prop_oneof![
            owned.prop_map(|text| (text.as_bytes().to_vec(), true)),
            foreign.prop_map(|bytes| (bytes, false))
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_file_keeps_its_other_lines_and_settles_in_one_write(
            lines in prop::collection::vec(line(), 0..12),
        ) {
            let lines: Vec<_> = lines.into_iter().map(|(bytes, _)| bytes).collect();
            invariants::hosts_file(&lines.join(&b'\n'));
        }

        #[test]
        fn however_the_block_is_damaged_every_other_byte_stays(
            lines in prop::collection::vec(line(), 0..12),
        ) {
            let join = |keep_ours: bool| -> Vec<u8> {
                let kept = lines.iter().filter(|(_, ours)| keep_ours || !ours);
                kept.flat_map(|(bytes, _)| [bytes, &b"\n"[..]].concat()).collect()
            };
            let written = HostsFile(join(true)).with(&ours("10.0.0.1"));
            prop_assert_eq!(written.entries(), ours("10.0.0.1"));
            prop_assert_eq!(&written.with(&ours("10.0.0.1")).0, &written.0);
            prop_assert_eq!(written.with(&BTreeSet::new()).0, join(false));
        }
    }
}
