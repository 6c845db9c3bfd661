//! Databases that are made up page by page.

use super::*;
use crate::host::{HostWriter, PUBLIC};

const PAGE: usize = 4096;

/// A leaf that claims `count` entries, and holds these.
fn leaf(count: u16, entries: &[(&[u8], &[u8])]) -> Vec<u8> {
    let mut page = [
        &[0; 8][..],
        &LEAF.to_ne_bytes(),
        &count.to_ne_bytes(),
        &[0; 4],
    ]
    .concat();
    let mut contents = Vec::new();
    for (index, (key, value)) in entries.iter().enumerate() {
        let position = (entries.len() - index) * ELEMENT + contents.len();
        page.extend(
            [0, position, key.len(), value.len()]
                .into_iter()
                .flat_map(|n| (n as u32).to_ne_bytes()),
        );
        contents.extend([*key, *value].concat());
    }
    [page, contents].concat()
}

fn inline(page: Vec<u8>) -> Vec<u8> {
    [vec![0; 16], page].concat()
}

fn meta(transaction: u64, root: u64) -> Vec<u8> {
    let mut page = vec![0; PAGE];
    let mut put =
        |offset: usize, bytes: &[u8]| page[offset..][..bytes.len()].copy_from_slice(bytes);
    put(HEADER, &BBOLT_MAGIC.to_ne_bytes());
    put(HEADER + 8, &(PAGE as u32).to_ne_bytes());
    put(HEADER + 16, &root.to_ne_bytes());
    put(HEADER + 48, &transaction.to_ne_bytes());
    let checksum = meta_checksum(&page).unwrap();
    page[CHECKSUM..][..8].copy_from_slice(&checksum.to_ne_bytes());
    page
}

/// Reads a file whose pages from the third on are `pages`. The first of them lists the buckets.
fn read_file<T>(pages: &[Vec<u8>], read: impl Fn(&Host, &HostPath) -> T) -> T {
    read_pages(&[&[meta(0, 2), vec![0; PAGE]], pages].concat(), read)
}

fn read_pages<T>(pages: &[Vec<u8>], read: impl Fn(&Host, &HostPath) -> T) -> T {
    let mut file = Vec::new();
    for page in pages {
        file.extend(page);
        file.resize(file.len().next_multiple_of(PAGE), 0);
    }
    let root = tempfile::tempdir().unwrap();
    let path = HostPath::new("/db");
    let host = Host::new(root.path(), false).unwrap();
    HostWriter::new(host.clone())
        .write(&path, &file, PUBLIC)
        .unwrap();
    read(&host, &path)
}

fn is_unused_with(keys: Vec<u8>) -> bool {
    read_file(
        &[leaf(
            2,
            &[(b"key", &inline(keys)), (b"meta", &inline(leaf(0, &[])))],
        )],
        is_unused,
    )
}

#[test]
fn a_list_of_buckets_that_has_split_is_read_whole() {
    let mut branch = [
        &[0; 8][..],
        &BRANCH.to_ne_bytes(),
        &2u16.to_ne_bytes(),
        &[0; 4],
    ]
    .concat();
    for child in [3u64, 4] {
        branch.extend([[0; 8], child.to_ne_bytes()].concat());
    }
    let keys = inline(leaf(1, &[(&7i64.to_be_bytes(), b"value")]));
    let meta = inline(leaf(1, &[(b"finishedCompactRev", &9i64.to_be_bytes())]));
    let pages = [
        branch,
        leaf(1, &[(b"key", &keys)]),
        leaf(1, &[(b"meta", &meta)]),
    ];
    assert_eq!(read_file(&pages, read_revision), Some(9));
}

/// `members` lists 1 and 2 as voters, and 3 as a learner.
fn voters_with(conf_state: &str) -> Vec<u64> {
    let members = leaf(
        3,
        &[
            (b"1", br#"{"id":1,"peerURLs":[]}"#),
            (b"2", br#"{"id":2,"peerURLs":[]}"#),
            (b"3", br#"{"id":3,"peerURLs":[],"isLearner":true}"#),
        ],
    );
    let meta = leaf(1, &[(b"confState", conf_state.as_bytes())]);
    let buckets = leaf(
        2,
        &[(b"members", &inline(members)), (b"meta", &inline(meta))],
    );
    let voters = read_file(&[buckets], |host, path| open(host, path)?.voters()).unwrap();
    voters.iter().map(|voter| voter.id).collect()
}

#[test]
fn rafts_list_of_voters_counts_unless_it_is_missing_or_of_another_cluster() {
    assert_eq!(
        voters_with(r#"{"voters":[1,2,3],"auto_leave":false}"#),
        [1, 2, 3]
    );
    assert_eq!(voters_with(r#"{"voters":[2],"auto_leave":false}"#), [2]);
    assert_eq!(voters_with(r#"{"voters":[7],"auto_leave":false}"#), [1, 2]);
    assert_eq!(voters_with(""), [1, 2]);
}

#[test]
fn keys_that_cannot_be_read_are_not_taken_for_none() {
    assert!(is_unused_with(leaf(0, &[])));
    assert!(!is_unused_with(leaf(1, &[(&7i64.to_be_bytes(), b"value")])));
    assert!(!is_unused_with(leaf(3, &[])));
}

fn buckets_at(revision: i64) -> Vec<u8> {
    leaf(
        1,
        &[(
            b"key",
            &inline(leaf(1, &[(&revision.to_be_bytes(), b"value")])),
        )],
    )
}

#[test]
fn a_torn_meta_page_gives_way_to_the_other() {
    let mut pages = [meta(4, 2), meta(3, 3), buckets_at(8), buckets_at(7)];
    assert_eq!(read_pages(&pages, read_revision), Some(8));
    pages[1][HEADER + 50] = 1;
    assert_eq!(read_pages(&pages, read_revision), Some(8));
    pages[0][HEADER + 50] = 1;
    assert_eq!(read_pages(&pages, read_revision), None);
}

#[test]
fn a_revision_that_etcd_cannot_have_is_none() {
    assert_eq!(read_file(&[buckets_at(-7)], read_revision), None);
}

#[test]
fn a_leaf_past_the_limit_is_not_read_whole() {
    let read = |length| read_leaf(&leaf(1, &[(b"", &vec![0; length])]));
    assert!(read(MAX_LEAF_BYTES).is_some() && read(MAX_LEAF_BYTES + 1).is_none());
}
