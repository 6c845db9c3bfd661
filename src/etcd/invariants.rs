//! What holds for any spec, record or peer's report at all. The fuzzer checks it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use super::{
    discover::{parse_spec, spec_text},
    state::{FORMAT_VERSION, Record, Report},
};
use crate::model::yaml;

/// What is accepted reads back the same, and a refusal names the file.
pub fn spec(text: &str) {
    let read = |text: &str| parse_spec("main.yaml", text, &"main".parse().unwrap());
    match read(text) {
        Ok(spec) => assert_eq!(read(&spec_text(&spec).unwrap()).unwrap(), spec),
        Err(error) => assert!(error.to_string().starts_with("main.yaml")),
    }
}

/// What is accepted reads back the same, and a refusal names the file.
pub fn record(text: &str) {
    let read = |text: &str| yaml::parse_versioned::<Record>("record.yaml", text, FORMAT_VERSION);
    match read(text) {
        Ok(record) => assert_eq!(read(&record.to_yaml().unwrap()).unwrap(), record),
        Err(error) => assert!(error.to_string().starts_with("record.yaml")),
    }
}

/// What is accepted reads back the same.
pub fn report(bytes: &[u8]) {
    let Ok(report) = serde_json::from_slice::<Report>(bytes) else {
        return;
    };
    let written = serde_json::to_vec(&report).unwrap();
    assert_eq!(serde_json::from_slice::<Report>(&written).unwrap(), report);
}
