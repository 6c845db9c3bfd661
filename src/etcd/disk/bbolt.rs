//! Reads the revision, the voters and the version from the database of a member that cannot be
//! asked.
//!
//! The file is a bbolt B+ tree. A page has a header of 16 bytes, and then one element of 16 bytes
//! for each entry. All numbers are in the machine's byte order, but for the revisions in keys.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

use serde::Deserialize;

use crate::{
    etcd::{
        backup::archive::BBOLT_MAGIC,
        state::{Addressing, Database, Id, parse_version},
    },
    host::Host,
    model::HostPath,
};

const HEADER: usize = 16;
const ELEMENT: usize = 16;
const META_BYTES: u64 = 80;
/// Where a meta page has the checksum of its fields.
pub(super) const CHECKSUM: usize = 72;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
/// Bounds that only a damaged file, or one that etcd is rewriting, can reach.
const MAX_DEPTH: usize = 16;
const MAX_PAGE_BYTES: u64 = 64 << 20;
/// The buckets that are read whole have a few dozen entries.
const MAX_LEAVES: usize = 64;
const MAX_LEAF_BYTES: usize = 256 << 10;

/// A member as the bucket `members` has it.
#[derive(Deserialize)]
pub struct StoredMember {
    pub id: u64,
    /// Empty until it has started.
    #[serde(default)]
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    is_learner: bool,
}

/// Raft's membership, as the bucket `meta` has it.
#[derive(Default, Deserialize)]
struct ConfState {
    #[serde(default)]
    voters: Vec<u64>,
}

/// `None` if the file is missing or makes no sense.
pub fn read_revision(host: &Host, path: &HostPath) -> Option<i64> {
    open(host, path)?.revision()
}

/// `None` if the file is missing or makes no sense.
pub fn read_database(host: &Host, path: &HostPath, addressing: &Addressing) -> Option<Database> {
    let tree = open(host, path)?;
    let mut database = Database {
        revision: tree.revision()?,
        ..Database::default()
    };
    for voter in tree.voters()? {
        let mut urls = voter.peer_urls.iter();
        if let Some(name) = urls.find_map(|url| addressing.member_at(url)) {
            database.voters.insert(name, Id(voter.id));
        }
        database.voter_count += 1;
    }
    database.version = tree.version()?;
    Some(database)
}

/// The cluster's version, as the database has it.
pub fn read_version(host: &Host, path: &HostPath) -> Option<semver::Version> {
    open(host, path)?.version()?
}

/// The voters, whatever their URLs are. `None` if the file is missing or makes no sense.
pub fn read_members(host: &Host, path: &HostPath) -> Option<Vec<StoredMember>> {
    open(host, path)?.voters()
}

/// Whether it can be read, and no key was ever put in it. Its size says nothing: etcd makes it 16
/// MiB at once.
pub fn is_unused(host: &Host, path: &HostPath) -> bool {
    open(host, path).is_some_and(|tree| tree.is_unused())
}

fn open(host: &Host, path: &HostPath) -> Option<Tree> {
    Tree::new(host.open_file(path).ok()??)
}

/// The transaction and the root page that a meta page names.
fn read_meta(file: &File, offset: u64) -> Option<(u64, u64)> {
    let bytes = read(file, offset, META_BYTES)?;
    // etcd too passes over a page that is torn or damaged, and starts from the other.
    let is_whole = meta_checksum(&bytes)?.to_ne_bytes() == at(&bytes, CHECKSUM)?;
    if at(&bytes, HEADER)? != BBOLT_MAGIC.to_ne_bytes() || !is_whole {
        return None;
    }
    let transaction = u64::from_ne_bytes(at(&bytes, HEADER + 48)?);
    let root = u64::from_ne_bytes(at(&bytes, HEADER + 16)?);
    Some((transaction, root))
}

/// The 64-bit FNV-1a hash of a meta page's fields.
pub(super) fn meta_checksum(page: &[u8]) -> Option<u64> {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in page.get(HEADER..CHECKSUM)? {
        hash = (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    }
    Some(hash)
}

/// A bucket's keys and values.
type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

/// An open database, at its newest transaction.
pub(super) struct Tree {
    file: File,
    page_size: u64,
    buckets: Entries,
}

impl Tree {
    pub fn new(file: File) -> Option<Self> {
        let first = read(&file, 0, META_BYTES)?;
        let page_size = u32::from_ne_bytes(at(&first, HEADER + 8)?).into();
        // The first two pages are written in turn, and the one with the later transaction counts.
        let (_, root) = read_meta(&file, 0).max(read_meta(&file, page_size))?;
        let mut tree = Self {
            file,
            page_size,
            buckets: Entries::new(),
        };
        tree.buckets = tree.read_all(tree.page(root)?)?;
        Some(tree)
    }

    pub fn is_unused(&self) -> bool {
        let has_no_keys = self.read_bucket(b"key").is_some_and(|keys| keys.is_empty());
        has_no_keys && (!self.buckets.contains_key(&b"key"[..]) || self.revision() == Some(1))
    }

    /// A page with its overflow pages.
    fn page(&self, id: u64) -> Option<Vec<u8>> {
        let offset = id.checked_mul(self.page_size)?;
        let header = read(&self.file, offset, HEADER as u64)?;
        let overflow = u64::from(u32::from_ne_bytes(at(&header, 12)?));
        let length = (overflow + 1).checked_mul(self.page_size)?;
        if length > MAX_PAGE_BYTES {
            return None;
        }
        read(&self.file, offset, length)
    }

    /// A bucket's value names its root page or, if that is 0, holds its only page.
    fn root_of(&self, bucket: &[u8]) -> Option<Vec<u8>> {
        match u64::from_ne_bytes(at(bucket, 0)?) {
            0 => Some(bucket.get(16..)?.to_vec()),
            root => self.page(root),
        }
    }

    fn child(&self, branch: &[u8], index: usize) -> Option<Vec<u8>> {
        self.page(u64::from_ne_bytes(at(
            branch,
            HEADER + index * ELEMENT + 8,
        )?))
    }

    /// A bucket that does not exist is empty.
    fn read_bucket(&self, name: &[u8]) -> Option<Entries> {
        match self.buckets.get(name) {
            Some(bucket) => self.read_all(self.root_of(bucket)?),
            None => Some(Entries::new()),
        }
    }

    /// Every entry of a tree that is one leaf, or one branch above a few. `None` for a larger one.
    fn read_all(&self, root: Vec<u8>) -> Option<Entries> {
        if at(&root, 8) != Some(BRANCH.to_ne_bytes()) {
            return read_leaf(&root);
        }
        if count(&root) > MAX_LEAVES {
            return None;
        }
        let mut all = Entries::new();
        for index in 0..count(&root) {
            all.extend(read_leaf(&self.child(&root, index)?)?);
        }
        Some(all)
    }

    /// The outer `None` is for a bucket that cannot be read.
    pub fn version(&self) -> Option<Option<semver::Version>> {
        let version = self.read_bucket(b"cluster")?.remove(&b"clusterVersion"[..]);
        Some(version.and_then(|text| parse_version(str::from_utf8(&text).ok()?)))
    }

    pub fn revision(&self) -> Option<i64> {
        let revision = |bytes: &[u8]| at(bytes, 0).map(i64::from_be_bytes);
        let keys = self.last_leaf(self.buckets.get(&b"key"[..])?)?;
        let newest = entries(&keys).last().and_then(|(key, _)| revision(key));
        // Compaction may have removed the newest key, if that was a deletion.
        let meta = self.read_bucket(b"meta")?;
        let compactions = meta.iter().filter(|(key, _)| key.ends_with(b"CompactRev"));
        let compacted = compactions.filter_map(|(_, value)| revision(value)).max();
        let newest = newest.unwrap_or(1);
        // No key has an earlier revision than an empty database.
        (newest >= 1).then(|| newest.max(compacted.unwrap_or(1)))
    }

    /// Raft's own list counts, since the bucket `members` goes wrong in etcd 3.5: it misses
    /// promotions, and after a crash it keeps some of the members that --force-new-cluster drops.
    pub fn voters(&self) -> Option<Vec<StoredMember>> {
        let mut members = Vec::new();
        for value in self.read_bucket(b"members")?.values() {
            members.push(serde_json::from_slice::<StoredMember>(value).ok()?);
        }
        let stored = self
            .read_bucket(b"meta")?
            .remove(&b"confState"[..])
            .unwrap_or_default();
        let voters = serde_json::from_slice::<ConfState>(&stored)
            .unwrap_or_default()
            .voters;
        // etcd 3.4 stores no such list, and a restore leaves the old cluster's. `members` is right
        // in both cases.
        let is_current = !voters.is_empty()
            && voters
                .iter()
                .all(|id| members.iter().any(|member| member.id == *id));
        if is_current {
            members.retain(|member| voters.contains(&member.id));
        } else {
            members.retain(|member| !member.is_learner);
        }
        Some(members)
    }

    fn last_leaf(&self, bucket: &[u8]) -> Option<Vec<u8>> {
        let mut page = self.root_of(bucket)?;
        for _ in 0..MAX_DEPTH {
            match u16::from_ne_bytes(at(&page, 8)?) {
                LEAF => return Some(page),
                BRANCH => page = self.child(&page, count(&page).checked_sub(1)?)?,
                _ => return None,
            }
        }
        None
    }
}

/// `None` unless it is a leaf, and all of it can be read.
fn read_leaf(page: &[u8]) -> Option<Entries> {
    if at(page, 8)? != LEAF.to_ne_bytes() || entries(page).count() != count(page) {
        return None;
    }
    // Entries that overlap could add up to far more than the file holds.
    let size: usize = entries(page)
        .map(|(key, value)| key.len() + value.len())
        .sum();
    if size > page.len().min(MAX_LEAF_BYTES) {
        return None;
    }
    Some(
        entries(page)
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    )
}

/// How many entries a page says that it has.
fn count(page: &[u8]) -> usize {
    at(page, 10).map_or(0, u16::from_ne_bytes).into()
}

/// A leaf's keys and values.
fn entries(page: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    (0..count(page)).map_while(move |index| {
        let element = HEADER + index * ELEMENT;
        let field = |offset: usize| {
            at(page, element + offset).map(|bytes| u32::from_ne_bytes(bytes) as usize)
        };
        let (key, rest) = page
            .get(element..)?
            .get(field(4)?..)?
            .split_at_checked(field(8)?)?;
        Some((key, rest.get(..field(12)?)?))
    })
}

fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn read(file: &File, offset: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).ok()?];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}

#[cfg(test)]
#[path = "bbolt_tests.rs"]
mod tests;
