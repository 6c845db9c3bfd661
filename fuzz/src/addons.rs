//! Fuzzes the addon engine's parser that `FUZZ_TARGET` names.

#![no_main]

#[path = "../../channels/src/format/mod.rs"]
mod format;
#[path = "../../channels/src/object.rs"]
mod object;
#[path = "../../channels/src/source/location.rs"]
mod source;
#[path = "../../channels/src/state.rs"]
mod state;
#[path = "../../channels/src/yaml/mod.rs"]
mod yaml;

use std::sync::LazyLock;

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("FUZZ_TARGET").expect("set FUZZ_TARGET"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match TARGET.as_str() {
        "channel" => format::invariants::channel(bytes),
        "manifest" => format::invariants::manifest(bytes),
        "range" => format::invariants::ranges(&String::from_utf8_lossy(bytes)),
        other => panic!("no target {other}"),
    }
});
