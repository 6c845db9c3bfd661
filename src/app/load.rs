//! Reads the config file, and opens the host that the settings name.

use std::{ffi::OsString, path::Path};

use anyhow::Result;

use crate::{
    cloud,
    config::{self, File, Fragment, ManagerFlags, Root, Settings},
    host::{Host, read_as_given},
    model::HostPath,
};

const DEFAULT_FILE: &str = "/etc/kubeboot/config.yaml";

/// The host as the flags alone describe it.
pub fn open_host(flags: &Fragment) -> Result<Host> {
    open(&config::root(flags))
}

fn open(root: &Root) -> Result<Host> {
    Host::new(&root.path, root.containerized)
}

pub fn has_default_file(host: &Host) -> Result<bool> {
    host.exists(&HostPath::new(DEFAULT_FILE))
}

/// Reads the file at `path`, or else the host's default file if there is one.
pub fn load(flags: Fragment, path: Option<&Path>, needs_cloud: bool) -> Result<(Settings, Host)> {
    let file = match path {
        Some(path) => Some(read_named_file(path)?),
        None => read_default_file(&open_host(&flags)?)?,
    };
    with_host(config::merge(flags, file, needs_cloud)?)
}

/// The file that `load` reads, as it is.
pub fn read_config(host: &Host, path: Option<&Path>) -> Result<Option<File>> {
    match path {
        Some(path) => read_named_file(path).map(Some),
        None => read_default_file(host),
    }
}

/// For a command that only asks.
pub fn load_without_file(flags: Fragment) -> Result<(Settings, Host)> {
    with_host(config::merge(flags, None, false)?)
}

/// The settings of an agent that stands in for etcd-manager, and a warning for all that is ignored.
pub fn load_for_kops(own: Fragment, flags: &ManagerFlags) -> Result<(Settings, Host, Vec<String>)> {
    let text = |word: OsString| word.to_string_lossy().into_owned();
    let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let (settings, warnings) = flags.settings(own, environment.collect())?;
    cloud::check_build(&settings)?;
    let host = if flags.check {
        Host::own()?
    } else if settings.root.containerized {
        Host::through_init(&settings.root.path)?
    } else {
        open(&settings.root)?
    };
    Ok((settings, host, warnings))
}

fn read_named_file(path: &Path) -> Result<File> {
    Ok(File {
        name: path.display().to_string(),
        text: read_as_given(path)?,
    })
}

fn read_default_file(host: &Host) -> Result<Option<File>> {
    let text = host.read_text(&HostPath::new(DEFAULT_FILE))?;
    let name = DEFAULT_FILE.to_owned();
    Ok(text.map(|text| File { name, text }))
}

fn with_host(settings: Settings) -> Result<(Settings, Host)> {
    cloud::check_build(&settings)?;
    let host = open(&settings.root)?;
    Ok((settings, host))
}
