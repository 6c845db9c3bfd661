//! The command that runs a member's pod as a child process, from the programs in kops' pod.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use semver::Version;
use serde_json::Value;

use super::render::{CONFIG, FILES_IN_POD};
use crate::{
    etcd::state::version_of_image,
    host::{Host, Invocation},
    model::{HostPath, Image},
};

const METRICS: &str = "ETCD_LISTEN_METRICS_URLS";

/// Where kops' pod has one of the programs of this version.
pub fn program(version: &Version, name: &str) -> Result<String> {
    let own = Host::own()?;
    let directory = HostPath::new(&format!("/opt/etcd-v{version}"));
    // An init container copies the programs alone, and an image volume has etcd's whole image.
    for path in [
        directory.join(name),
        directory.join("usr/local/bin").join(name),
    ] {
        if own.exists(&path)? {
            return Ok(path.to_string());
        }
    }
    bail!("this pod has no {name} in {directory}")
}

/// Like [`program`], for the version that a record's image stands for.
pub fn program_in(image: &Image, name: &str) -> Result<String> {
    let version = version_of_image(image).with_context(|| format!("{image} names no version"))?;
    program(&version, name)
}

/// Does what kubelet would do with the manifest. `overrides` are the pod's own `ETCD_*` variables.
///
/// etcd ignores every variable if it is given a file, so the file is turned into variables.
pub fn invocation(
    host: &Host,
    manifest: &str,
    overrides: &BTreeMap<String, String>,
) -> Result<Invocation> {
    let pod: Value = serde_saphyr::from_str(manifest)?;
    let text = |pointer: &str| {
        let found = pod.pointer(pointer).and_then(Value::as_str);
        found.with_context(|| format!("the manifest lacks {pointer}"))
    };
    let image = text("/spec/containers/0/image")?
        .parse()
        .map_err(anyhow::Error::msg)?;
    let data = HostPath::new(text("/spec/volumes/0/hostPath/path")?);
    let files = HostPath::new(text("/spec/volumes/1/hostPath/path")?);
    let config = host.read_text(&files.join(CONFIG))?;
    let config = config.with_context(|| format!("{files} lacks {CONFIG}"))?;

    let mut variables = variables(&serde_saphyr::from_str(&config)?, &host.own_path(&files)?);
    variables.insert("ETCD_DATA_DIR".to_owned(), host.own_path(&data)?);
    for (name, value) in overrides {
        let mut value = value.clone();
        // The agent reads etcd's connections there.
        if name == METRICS
            && let Some(ours) = variables.get(METRICS)
        {
            value = format!("{value},{ours}");
        }
        variables.insert(name.clone(), value);
    }
    Ok(Invocation {
        words: vec![program_in(&image, "etcd")?],
        variables,
        directory: None,
    })
}

/// `files` is where this process sees the pod's directory.
fn variables(config: &BTreeMap<String, Value>, files: &str) -> BTreeMap<String, String> {
    let mut flags = Vec::new();
    for (key, value) in config {
        let prefix = if key == "peer-transport-security" {
            "peer-"
        } else {
            ""
        };
        match value.as_object() {
            Some(section) => flags.extend(
                section
                    .iter()
                    .map(|(key, it)| (format!("{prefix}{key}"), it)),
            ),
            None => flags.push((key.clone(), value)),
        }
    }
    let mut variables = BTreeMap::new();
    for (flag, value) in flags {
        let mut text = value.as_str().map_or(value.to_string(), str::to_owned);
        if let Some(name) = text.strip_prefix(FILES_IN_POD) {
            text = format!("{files}{name}");
        }
        variables.insert(
            format!("ETCD_{}", flag.to_uppercase().replace('-', "_")),
            text,
        );
    }
    variables
}
