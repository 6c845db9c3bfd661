//! Reads whose data a directory holds. Each segment of etcd's log starts by saying so.

use std::io::Read;

use anyhow::{Context, Result};
use prost::Message;

use crate::{etcd::state::Id, host::Host, model::HostPath};

/// A checksum record and then the metadata take under a hundred bytes.
const HEAD: u64 = 512;
const METADATA: i64 = 1;

#[derive(Message)]
struct WalRecord {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Message)]
struct Metadata {
    #[prost(uint64, tag = "1")]
    member_id: u64,
    #[prost(uint64, tag = "2")]
    cluster_id: u64,
}

/// The IDs under which etcd would run on a data directory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ids {
    pub cluster: Id,
    pub member: Id,
}

/// `None` if the directory has no log.
pub fn read_ids(host: &Host, data: &HostPath) -> Result<Option<Ids>> {
    let directory = data.join("member/wal");
    let names = host.list(&directory)?.unwrap_or_default();
    // etcd deletes the oldest segments as it goes.
    let Some(newest) = names.iter().rfind(|name| name.ends_with(".wal")) else {
        return Ok(None);
    };
    let path = directory.join(newest);
    let file = host
        .open_file(&path)?
        .with_context(|| format!("{path} is gone"))?;
    let mut head = Vec::new();
    file.take(HEAD).read_to_end(&mut head)?;
    let ids = parse(&head).with_context(|| format!("{path} does not start as etcd's log does"))?;
    Ok(Some(ids))
}

/// A frame is a length of seven bytes, a byte that counts the padding, and then both.
pub(super) fn parse(mut bytes: &[u8]) -> Option<Ids> {
    loop {
        let (header, rest) = bytes.split_first_chunk::<8>()?;
        let length = u64::from_le_bytes(*header) & (u64::MAX >> 8);
        let padding = usize::from(header[7] & 7);
        let (record, rest) = rest.split_at_checked(length.try_into().ok()?)?;
        let record = WalRecord::decode(record).ok()?;
        if record.kind == METADATA {
            let metadata = Metadata::decode(&record.data[..]).ok()?;
            return Some(Ids {
                cluster: Id(metadata.cluster_id),
                member: Id(metadata.member_id),
            });
        }
        bytes = rest.get(padding..)?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn what_is_no_log_gives_no_ids(bytes in prop::collection::vec(2u8.., 0..200)) {
            prop_assert_eq!(parse(&bytes), None);
            prop_assert_eq!(parse(&vec![0; bytes.len()]), None);
        }
    }
}
