//! Being called as kops calls etcd-manager, and remembering that for `kubectl exec`.

use std::{ffi::OsString, path::Path};

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches};

use super::args::with_two_dashes;
use crate::{
    config::{ManagerFlags, allow_bare_switch},
    host::{Host, HostWriter, PUBLIC},
    model::HostPath,
};

const NAME: &str = "etcd-manager";
/// In the container, so that each of a master's pods has its own, and none outlives its pod.
const NOTE: &str = "/var/lib/kubeboot/etcd-manager-flags.json";

/// A command line for etcd-manager.
#[derive(Debug, Default, PartialEq)]
pub struct Call {
    /// What follows the program's name.
    pub words: Vec<String>,
    /// A file that gets the log too.
    pub log_file: Option<HostPath>,
}

impl Call {
    /// `None` unless this is `etcd-manager …`, `kubeboot etcd-manager …`, or `go-runner` with either.
    pub fn recognise(arguments: impl IntoIterator<Item = OsString>) -> Option<Self> {
        let words = Vec::from_iter(
            arguments
                .into_iter()
                .map(|it| it.to_string_lossy().into_owned()),
        );
        let is_named = |word: &String, name: &str| Path::new(word).ends_with(name);
        let position = words.iter().position(|word| is_named(word, NAME))?;
        let (before, words) = (&words[..position], words[position + 1..].to_vec());
        match before {
            [runner, flags @ ..] if is_named(runner, "go-runner") => {
                let log_file = flags.iter().find_map(|flag| {
                    flag.trim_start_matches('-')
                        .strip_prefix("log-file=")?
                        .parse()
                        .ok()
                });
                Some(Self { words, log_file })
            }
            [] | [_] => Some(Self {
                words,
                log_file: None,
            }),
            _ => None,
        }
    }

    /// That of the agent in this container, if it stands in for etcd-manager.
    pub fn recall() -> Result<Option<Self>> {
        // A user who is not root may be unable to look, and is then in no such container.
        let Ok(Some(text)) = Host::own()?.read_text(&HostPath::new(NOTE)) else {
            return Ok(None);
        };
        let words = serde_json::from_str(&text).context(NOTE)?;
        Ok(Some(Self {
            words,
            log_file: None,
        }))
    }

    pub fn remember(&self) -> Result<()> {
        let text = serde_json::to_vec(&self.words)?;
        HostWriter::new(Host::own()?).write(&HostPath::new(NOTE), &text, PUBLIC)
    }

    pub fn flags(&self) -> Result<ManagerFlags, clap::Error> {
        let command = ManagerFlags::command().mut_args(allow_bare_switch);
        let mut words = vec![OsString::from(format!("kubeboot {NAME}"))];
        words.extend(
            self.words
                .iter()
                .map(|word| with_two_dashes(&command, word.into())),
        );
        ManagerFlags::from_arg_matches(&command.try_get_matches_from(words)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(line: &str) -> Option<Call> {
        Call::recognise(line.split(' ').map(OsString::from))
    }

    #[test]
    fn each_of_kops_entry_points_is_recognised_and_no_other_command_is() {
        for line in [
            "/etcd-manager --v=6",
            "/ko-app/etcd-manager --v=6",
            "kubeboot etcd-manager --v=6",
        ] {
            assert_eq!(call(line).unwrap().words, ["--v=6"], "{line}");
        }
        let run = call(
            "/go-runner --log-file=/var/log/etcd.log --also-stdout /ko-app/etcd-manager --v=6",
        );
        let log_file = Some(HostPath::new("/var/log/etcd.log"));
        assert_eq!(
            run,
            Some(Call {
                words: vec!["--v=6".into()],
                log_file
            })
        );
        assert_eq!(call("kubeboot pki export /root/etcd-manager"), None);
    }
}
