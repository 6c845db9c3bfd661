//! The variables that hold the clouds' and the stores' endpoints and secrets.
//!
//! The process's own come first, then the credentials file's, then those of OpenStack's cloud.config.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};
use kubeboot_rest::{Environment, ProcessEnvironment, Variables};
use nix::unistd::geteuid;

use crate::{host::Host, model::HostPath};

const DEFAULT_FILE: &str = "/etc/kubeboot/credentials";
const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud.config";

/// The keys of cloud.config's `[global]`, each with its variable.
const GLOBAL_KEYS: [(&str, &str); 16] = [
    ("application-credential-id", "OS_APPLICATION_CREDENTIAL_ID"),
    (
        "application-credential-secret",
        "OS_APPLICATION_CREDENTIAL_SECRET",
    ),
    ("auth-url", "OS_AUTH_URL"),
    ("ca-file", "OS_CACERT"),
    ("domain-id", "OS_DOMAIN_ID"),
    ("domain-name", "OS_DOMAIN_NAME"),
    ("os-endpoint-type", "OS_INTERFACE"),
    ("password", "OS_PASSWORD"),
    ("region", "OS_REGION_NAME"),
    ("tenant-domain-id", "OS_PROJECT_DOMAIN_ID"),
    ("tenant-domain-name", "OS_PROJECT_DOMAIN_NAME"),
    ("tenant-id", "OS_TENANT_ID"),
    ("tenant-name", "OS_TENANT_NAME"),
    ("user-domain-id", "OS_USER_DOMAIN_ID"),
    ("user-domain-name", "OS_USER_DOMAIN_NAME"),
    ("username", "OS_USERNAME"),
];

/// The process's variables, and the host's files.
pub struct HostEnvironment {
    pub host: Host,
    /// `None` stands for the default, which need not exist.
    pub file: Option<HostPath>,
    pub reads_cloud_config: bool,
}

impl Environment for HostEnvironment {
    fn variables(&self) -> Result<Variables> {
        let mut given = self.read_credentials()?;
        given.extend(ProcessEnvironment.variables()?);
        if !self.reads_cloud_config {
            return Ok(given);
        }
        let text = self.host.read_text(&HostPath::new(CLOUD_CONFIG))?;
        // Halves of two logins make none.
        let takes_login = given.get("OS_AUTH_URL").is_none();
        let mut variables = parse_cloud_config(&text.unwrap_or_default(), takes_login);
        variables.extend(given);
        Ok(variables)
    }

    fn read_file(&self, path: &str) -> Result<String> {
        let path: HostPath = path.parse().map_err(anyhow::Error::msg)?;
        let text = self.host.read_text(&path)?;
        text.with_context(|| format!("{path} does not exist"))
    }
}

impl HostEnvironment {
    fn read_credentials(&self) -> Result<Variables> {
        let path = self.file.clone().unwrap_or(HostPath::new(DEFAULT_FILE));
        let Some(found) = self.host.metadata(&path)? else {
            ensure!(self.file.is_none(), "{path} does not exist");
            return Ok(Variables::default());
        };
        let is_own = found.uid() == 0 || found.uid() == geteuid().as_raw();
        ensure!(
            is_own && found.mode() & 0o077 == 0,
            "others than root may use {path}: run `chown root {path}; chmod 600 {path}`, \
             and replace the tokens in it if anyone has read them"
        );
        let text = self.read_file(path.as_str())?;
        parse_credentials(&text).with_context(|| path.to_string())
    }
}

/// Lines of `NAME=value`, as for systemd or a shell. Nothing in a value is expanded, and an error
/// never quotes a line.
pub fn parse_credentials(text: &str) -> Result<Variables> {
    let mut variables = Variables::default();
    for (index, line) in text.lines().enumerate() {
        let number = index + 1;
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export ").unwrap_or(line);
        let (name, value) = line.split_once('=').unwrap_or_default();
        let name = name.trim();
        let is_allowed = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        if name.is_empty() || !name.chars().all(is_allowed) {
            bail!("line {number} is not NAME=value, with a name in capitals");
        }
        ensure!(
            variables.get(name).is_none(),
            "line {number} sets a name that an earlier line has set"
        );
        let value = unquote(value);
        let value = value.with_context(|| format!("line {number} has a quote with no end"))?;
        variables.set(name, value);
    }
    Ok(variables)
}

/// Without its quotes, or without a comment after it. `None` if a quote does not end.
fn unquote(value: &str) -> Option<&str> {
    let trimmed = value.trim();
    let Some(quote) = trimmed.chars().next().filter(|it| "\"'".contains(*it)) else {
        return Some(value.split(" #").next()?.split("\t#").next()?.trim());
    };
    let rest = trimmed.strip_prefix(quote)?;
    let mut ends = rest.match_indices(quote).map(|(at, _)| rest.split_at(at));
    let is_end = |after: &str| {
        let after = after.trim_start_matches(quote).trim_start();
        after.is_empty() || after.starts_with('#')
    };
    ends.find(|(_, after)| is_end(after))
        .map(|(inner, _)| inner)
}

/// The file is the cloud controller's, so all that kubeboot does not know is passed over.
pub(super) fn parse_cloud_config(text: &str, takes_login: bool) -> Variables {
    let mut variables = Variables::default();
    let mut section = String::new();
    for line in text.lines().map(str::trim) {
        if line.starts_with('[') {
            section = line.to_lowercase();
        }
        let (key, value) = line.split_once('=').unwrap_or_default();
        let key = key.trim().to_lowercase();
        let value = unquote(value).unwrap_or_default();
        if section == "[blockstorage]" && key == "ignore-volume-az" {
            variables.set("OS_IGNORE_VOLUME_AZ", &value.to_lowercase());
        }
        if let Some((_, name)) = GLOBAL_KEYS.iter().find(|(known, _)| *known == key)
            && section == "[global]"
            && takes_login
        {
            variables.set(name, value);
        }
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_the_same_however_it_is_typed() {
        for text in [
            "TOKEN=a$b#c",
            "# mine\r\n\r\nexport TOKEN='a$b#c'\r\n",
            "  TOKEN = \"a$b#c\"  # it's \"new\"",
            "OTHER=\nTOKEN=a$b#c\t# new",
        ] {
            let variables = parse_credentials(text).unwrap();
            assert_eq!(variables.get("TOKEN"), Some("a$b#c"), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_never_quoted() {
        for text in [
            "#\nsecret",
            "#\nsecret==",
            "#\nA: secret",
            "#\nA='secret",
            "A=1\nA=secret",
        ] {
            let message = parse_credentials(text).err().unwrap().to_string();
            assert!(message.starts_with("line 2") && !message.contains("secret"));
        }
    }

    #[test]
    fn cloud_config_gives_a_whole_login_or_none() {
        let text = "[Global]\nauth-url=\"https://k/v3\"\npassword=\"a\"b\"\ndomain-id=\"\"\n\
                    [LoadBalancer]\nregion=x\n[BlockStorage]\nignore-volume-az=true";
        let variables = parse_cloud_config(text, true);
        assert_eq!(variables.get("OS_PASSWORD"), Some("a\"b"));
        assert_eq!(variables.first(&["OS_DOMAIN_ID", "OS_REGION_NAME"]), None);
        let variables = parse_cloud_config(text, false);
        assert_eq!(variables.get("OS_PASSWORD"), None);
        assert_eq!(variables.get("OS_IGNORE_VOLUME_AZ"), Some("true"));
    }
}
