//! From flags, variables and the config file to validated [`Settings`].

mod authorized_keys;
mod etcd_cluster;
mod etcd_manager;
mod fragment;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod numbers;
mod periods;
mod protokube;
mod settings;
mod validate;
mod values;
mod volumes;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
pub use etcd_manager::ManagerFlags;
pub use fragment::{Fragment, allow_bare_switch};
pub use periods::Period;
pub use protokube::ProtokubeFlags;
pub use settings::*;
pub use validate::no_ports;
pub use values::LogFormat;

use crate::model::{join, yaml};

/// The config file's text, and the name under which its mistakes are reported.
pub struct File {
    pub name: String,
    pub text: String,
}

/// Merges and validates the settings. `flags` holds the variables too, and overrides the file.
///
/// `needs_cloud` is false for a command that also runs on a laptop, where no cloud is named.
pub fn merge(flags: Fragment, file: Option<File>, needs_cloud: bool) -> Result<Settings> {
    let mut merged = flags;
    let mut origin = String::new();
    if let Some(File { name, text }) = file {
        merged = merged.or(parse_file(&name, &text)?);
        origin = format!("{name}: ");
    }
    if !needs_cloud {
        merged.cloud.get_or_insert(values::CloudKind::Metal);
    }
    validate::settings(merged, std::env::var("KUBECONFIG").ok()).map_err(|problems| {
        let lines = problems.iter().map(|problem| format!("{origin}{problem}"));
        anyhow!(join(lines, "\n"))
    })
}

fn parse_file(name: &str, text: &str) -> Result<Fragment> {
    // The parser's own message could quote the secret.
    yaml::parse_settings(name, text).map_err(|error| misplaced_secret(name, text).unwrap_or(error))
}

/// An error for the first line that sets a variable such as `HCLOUD_TOKEN`.
fn misplaced_secret(file: &str, text: &str) -> Option<anyhow::Error> {
    for (index, line) in text.lines().enumerate() {
        let line = line.trim().trim_start_matches("export ");
        let name = line.split(['=', ':']).next().unwrap_or_default().trim();
        let is_variable = name
            .chars()
            .all(|c| c.is_ascii_uppercase() || "_3".contains(c));
        let is_secret = ["_TOKEN", "_SECRET", "_PASSWORD", "_KEY"]
            .iter()
            .any(|it| name.ends_with(it));
        if is_variable && is_secret {
            return Some(anyhow!(
                "{file}: line {}: {name:.80} belongs in the credentials file, /etc/kubeboot/credentials",
                index + 1
            ));
        }
    }
    None
}

/// Where the host is, as far as `fragment` says.
pub fn root(fragment: &Fragment) -> Root {
    let containerized = fragment.containerized.is_some_and(|switch| switch.0);
    let default = PathBuf::from(if containerized { "/rootfs" } else { "/" });
    Root {
        path: fragment.rootfs.clone().unwrap_or(default),
        containerized,
    }
}

#[cfg(test)]
mod tests;
