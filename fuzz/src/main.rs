//! Fuzzes the parser that `FUZZ_TARGET` names.

#![no_main]
// libFuzzer's macro writes a file of its own.
#![allow(clippy::disallowed_methods)]

use std::sync::LazyLock;

use kubeboot::fuzzing::{Check, target};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is not set");
    target(&name).expect("FUZZ_TARGET names no parser")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    CHECK(bytes);
});
