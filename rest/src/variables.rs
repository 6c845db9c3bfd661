//! Where endpoints and secrets come from.

use std::{collections::BTreeMap, env, fs};

use anyhow::{Context, Result, ensure};
use url::Url;

/// As for the files that the agent reads.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A program's variables, and the files that they name. Both methods may block.
pub trait Environment: Send + Sync {
    /// Is asked again for each login, so that a token can be replaced without a restart.
    fn variables(&self) -> Result<Variables>;

    /// The text of a file that a variable names.
    fn read_file(&self, path: &str) -> Result<String>;
}

/// The process's own variables and files.
pub struct ProcessEnvironment;

impl Environment for ProcessEnvironment {
    fn variables(&self) -> Result<Variables> {
        let mut variables = Variables::default();
        for (name, value) in env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str()) {
                variables.set(name, value);
            }
        }
        Ok(variables)
    }

    #[allow(clippy::disallowed_methods, reason = "the path is this process's own")]
    fn read_file(&self, path: &str) -> Result<String> {
        let read = || {
            let found = fs::metadata(path)?;
            ensure!(found.is_file(), "it is not a regular file");
            ensure!(
                found.len() <= MAX_FILE_BYTES,
                "it is larger than the limit of 1 MiB"
            );
            Ok(fs::read_to_string(path)?)
        };
        read().with_context(|| format!("cannot read {path}"))
    }
}

/// Names and values. It has no `Debug`, since some of the values are secret.
#[derive(Clone, Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// An empty value counts as none. kops writes `""` for OpenStack's unset variables.
    pub fn set(&mut self, name: &str, value: &str) {
        let value = value.trim();
        if !value.is_empty() && value != "\"\"" {
            self.0.insert(name.to_owned(), value.to_owned());
        }
    }

    /// Adds those of `stronger`, in place of any of the same name.
    pub fn extend(&mut self, stronger: Self) {
        self.0.extend(stronger.0);
    }

    /// `None` if it is not set.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The first of these that is set.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    /// An error names the variable.
    pub fn require(&self, name: &str) -> Result<&str> {
        self.get(name).with_context(|| format!("{name} is not set"))
    }

    /// The URL in the variable `name`, or else `default`.
    pub fn endpoint(&self, name: &str, default: &str) -> Result<Url> {
        parse_endpoint(self.get(name).unwrap_or(default)).context(name.to_owned())
    }
}

/// The error does not quote the text, which may hold a password.
pub(crate) fn parse_endpoint(text: &str) -> Result<Url> {
    const EXPECTED: &str = "expected a URL that starts with https:// or http://";
    let url = Url::parse(text).ok().context(EXPECTED)?;
    ensure!(matches!(url.scheme(), "http" | "https"), EXPECTED);
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "the URL must hold no user or password"
    );
    Ok(url)
}
