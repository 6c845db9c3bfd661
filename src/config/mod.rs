//! From flags, variables and the config file to validated [`Settings`].

mod fragment;
#[cfg(any(test, fuzzing))]
pub mod invariants;
mod numbers;
mod periods;
mod protokube;
mod settings;
mod tables;
mod validate;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
pub use fragment::{Fragment, allow_bare_switch};
pub use periods::Period;
pub use protokube::ProtokubeFlags;
pub use settings::*;
pub use validate::no_ports;
pub use values::LogFormat;

use crate::{
    host::{Host, read_as_given},
    model::{HostPath, join, yaml},
};

const DEFAULT_FILE: &str = "/etc/kubeboot/config.yaml";

/// `flags` holds the variables too, and beats the file. A command that also runs on a laptop needs no cloud named.
pub fn load(flags: Fragment, file: Option<&Path>, needs_cloud: bool) -> Result<Settings> {
    let source = match file {
        Some(path) => Some((path.display().to_string(), read_as_given(path)?)),
        None => open_host(&flags)?
            .read_text(&HostPath::new(DEFAULT_FILE))?
            .map(|text| (DEFAULT_FILE.to_owned(), text)),
    };
    match source {
        Some((name, text)) => settle(
            flags.or(yaml::parse_settings(&name, &text)?),
            &format!("{name}: "),
            needs_cloud,
        ),
        None => settle(flags, "", needs_cloud),
    }
}

/// For a command that only asks.
pub fn without_file(flags: Fragment) -> Result<Settings> {
    settle(flags, "", false)
}

fn settle(mut merged: Fragment, origin: &str, needs_cloud: bool) -> Result<Settings> {
    if !needs_cloud {
        merged.cloud.get_or_insert(values::CloudKind::Metal);
    }
    let host = open_host(&merged)?;
    validate::settings(merged, host, std::env::var("KUBECONFIG").ok()).map_err(|problems| {
        anyhow!(join(
            problems.iter().map(|problem| format!("{origin}{problem}")),
            "\n"
        ))
    })
}

pub fn has_default_file(host: &Host) -> Result<bool> {
    host.exists(&HostPath::new(DEFAULT_FILE))
}

/// The host as the flags alone describe it.
pub fn open_host(fragment: &Fragment) -> Result<Host> {
    let containerized = fragment.containerized.is_some_and(|switch| switch.0);
    let default = PathBuf::from(if containerized { "/rootfs" } else { "/" });
    Host::new(fragment.rootfs.as_ref().unwrap_or(&default), containerized)
}

#[cfg(test)]
mod tests;
