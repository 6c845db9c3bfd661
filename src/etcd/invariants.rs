//! What holds for any of etcd's stored files or a peer's report. The property tests and the fuzzer
//! both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use serde::{Serialize, de::DeserializeOwned};

pub use super::{
    adoption::invariants::kubeadm_pod,
    disk::invariants::{database, log, manager_state},
    kops::invariants::cluster_spec,
};
use super::{
    disk::AdoptionNote,
    state::{ADOPTED_FORMAT_VERSION, Departures, Provenance, Record, Report},
};
use crate::model::yaml;

/// What is accepted reads back the same, and a refusal names the file.
#[cfg(feature = "fuzzing")]
pub fn spec(text: &str) -> bool {
    use super::discover::{parse_spec, spec_text};

    let read = |text: &str| parse_spec("main.yaml", text, &"main".parse().unwrap());
    let result = read(text);
    match &result {
        Ok(spec) => assert_eq!(&read(&spec_text(spec).unwrap()).unwrap(), spec),
        Err(error) => assert!(error.to_string().starts_with("main.yaml")),
    }
    result.is_ok()
}

/// What is accepted is written in a form that reads back the same, and a refusal names the file.
pub fn reads_back<T: Serialize + DeserializeOwned>(text: &str, version: u32) -> bool {
    let rewrite = |text: &str| {
        let value = yaml::parse_versioned::<T>("stored.yaml", text, version)?;
        anyhow::Ok(serde_yaml::to_string(&value).unwrap())
    };
    let result = rewrite(text);
    match &result {
        Ok(written) => assert_eq!(&rewrite(written).unwrap(), written),
        Err(error) => assert!(error.to_string().starts_with("stored.yaml")),
    }
    result.is_ok()
}

pub fn record(text: &str) -> bool {
    reads_back::<Record>(text, ADOPTED_FORMAT_VERSION)
}

pub fn provenance(text: &str) -> bool {
    reads_back::<Provenance>(text, Provenance::FORMAT_VERSION)
}

pub fn departures(text: &str) -> bool {
    reads_back::<Departures>(text, Departures::FORMAT_VERSION)
}

pub fn adoption_note(text: &str) -> bool {
    reads_back::<AdoptionNote>(text, AdoptionNote::FORMAT_VERSION)
}

/// What is accepted reads back the same.
pub fn report(bytes: &[u8]) -> bool {
    let Ok(report) = serde_json::from_slice::<Report>(bytes) else {
        return false;
    };
    let written = serde_json::to_vec(&report).unwrap();
    assert_eq!(serde_json::from_slice::<Report>(&written).unwrap(), report);
    true
}
