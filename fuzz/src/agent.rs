//! Fuzzes the agent's parser that `FUZZ_TARGET` names.

#![no_main]

#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/dns/hosts/mod.rs"]
mod hosts;
#[path = "../../channels/src/source/location.rs"]
mod location;
#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/etcd/roster/spec.rs"]
mod spec;
#[path = "../../src/yaml/mod.rs"]
mod yaml;

#[path = "../../src/backup"]
mod backup {
    pub mod invariants;
    mod name;
}

mod stand_ins;

use std::sync::LazyLock;

use stand_ins::{addons, host};

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("FUZZ_TARGET").expect("set FUZZ_TARGET"));

fn spec_file(text: &str) {
    let read = |text: &str| spec::parse_spec("main.yaml", text, &"main".parse().unwrap());
    match read(text) {
        Ok(spec) => assert_eq!(read(&spec::spec_text(&spec).unwrap()).unwrap(), spec),
        Err(error) => assert!(error.to_string().starts_with("main.yaml")),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match TARGET.as_str() {
        "backup-name" => backup::invariants::backup_name(&text),
        "config" => config::invariants::config_file(&text),
        "host-path" => model::invariants::host_path(&text),
        "hosts" => hosts::invariants::hosts_file(bytes),
        "names" => model::invariants::names(&text),
        "spec" => spec_file(&text),
        "tags" => model::invariants::tags(&text),
        other => panic!("no target {other}"),
    }
});
