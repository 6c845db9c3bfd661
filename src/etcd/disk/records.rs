//! Reading the records, the provenance and the departures on a volume.

use anyhow::Result;

use super::{Layout, RECORDS};
use crate::{
    etcd::state::{ADOPTED_FORMAT_VERSION, Departures, Provenance, Record},
    host::Host,
    model::{HostPath, Mount, yaml},
    x509::Fingerprint,
};

pub fn read_record(host: &Host, layout: &Layout) -> Result<Option<Record>> {
    read_versioned(host, &layout.record(), ADOPTED_FORMAT_VERSION)
}

pub fn read_provenance(host: &Host, layout: &Layout) -> Result<Option<Provenance>> {
    read_versioned(host, &layout.provenance(), Provenance::FORMAT_VERSION)
}

pub fn read_departures(host: &Host, layout: &Layout) -> Result<Departures> {
    let stored = read_versioned(host, &layout.departures(), Departures::FORMAT_VERSION)?;
    Ok(stored.unwrap_or_default())
}

/// `None` if there is no such file. A version above `supported` is an error.
pub(super) fn read_versioned<T: serde::de::DeserializeOwned>(
    host: &Host,
    path: &HostPath,
    supported: u32,
) -> Result<Option<T>> {
    let Some(text) = host.read_text(path)? else {
        return Ok(None);
    };
    yaml::parse_versioned(path, &text, supported).map(Some)
}

/// The CA fingerprints that this volume's members were set up with.
pub fn pins(host: &Host, mount: &Mount) -> Result<Vec<Fingerprint>> {
    let mut fingerprints = Vec::new();
    for name in host.list(&mount.path.join(RECORDS))?.unwrap_or_default() {
        let Ok(key) = name.parse() else { continue };
        let record = read_record(host, &Layout::new(mount, &key))?;
        if let Some(pins) = record.and_then(|record| record.ca) {
            fingerprints.extend([pins.clients, pins.peers]);
        }
    }
    Ok(fingerprints)
}
