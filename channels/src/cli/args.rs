//! The command line: all of kops' `channels`, and more.
//!
//! clap turns `///` into help text, even on a type, so the types here have plain comments.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use crate::ChannelLocation;

/// Installs Kubernetes addons from a kops channel, and keeps them as their manifests say.
#[derive(Parser)]
#[command(name = "channels", version)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

// The flags that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Global {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The format of results
    #[arg(short, long, global = true, value_enum, default_value_t = Output::Text)]
    pub output: Output,
    /// Log level: from 4, each object; from 6, each request
    #[arg(short, long, global = true, default_value_t = 0, value_name = "LEVEL")]
    pub v: u8,
    /// Taken for kops' sake: logs always go to standard error.
    #[arg(long, aliases = ["alsologtostderr", "skip_headers", "add_dir_header"])]
    #[arg(global = true, hide = true, num_args = 0..=1, require_equals = true)]
    logtostderr: Vec<bool>,
    #[arg(long, aliases = ["vmodule", "log_dir", "log_file", "config"], global = true, hide = true)]
    stderrthreshold: Vec<String>,
}

// The format of results.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Output {
    Text,
    Json,
}

// The verbs.
#[derive(Subcommand)]
pub(super) enum Command {
    /// Install, update and repair addons
    #[command(subcommand)]
    Apply(Apply),
    /// Show what `apply` would change. Exits 0 for nothing, 1 for something, 2 if it cannot tell
    #[command(subcommand)]
    Diff(Diff),
    /// Show what is installed
    #[command(subcommand)]
    Get(Get),
    /// Remove an addon
    #[command(subcommand)]
    Delete(Delete),
    /// Show an addon's last five releases: when each came, and how it fared
    History { addon: String },
    /// Return an addon to its last healthy release, until its channel names a new one; without --yes, only show what would change
    Rollback(RollbackArgs),
    /// Write manifests into one file beside a channel, and name it there with its hash
    Pack(PackArgs),
    /// Leave an addon alone for a while, to protect a hotfix
    Pause {
        addon: String,
        /// For how long, such as 2h
        #[arg(long = "for", value_name = "DURATION", value_parser = duration, default_value = "1h")]
        duration: Duration,
        /// Change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// End a pause
    Resume {
        addon: String,
        /// Change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

// What `apply` can act on.
#[derive(Subcommand)]
pub(super) enum Apply {
    /// Apply channels; without --yes, only show what would change
    Channel(ApplyArgs),
}

// What `diff` can act on.
#[derive(Subcommand)]
pub(super) enum Diff {
    /// Compare channels with the cluster
    Channel(Channels),
}

// What `get` can act on.
#[derive(Subcommand)]
pub(super) enum Get {
    /// Each addon's version, drift and health
    #[command(alias = "addon")]
    Addons {
        /// Only these addons
        names: Vec<String>,
        #[command(flatten)]
        wait: Wait,
    },
}

// What `delete` can act on.
#[derive(Subcommand)]
pub(super) enum Delete {
    /// Delete an addon's objects and its record; without --yes, only show them
    Addon {
        addon: String,
        #[command(flatten)]
        consent: Consent,
        /// Also delete its CRDs, namespaces, volumes and volume claims
        #[arg(long)]
        prune_data: bool,
    },
}

// Which channels to read, and how far to trust them.
#[derive(Args)]
pub(super) struct Channels {
    /// A path or URL of a channel or of a plain manifest: file, http(s), s3, gs, azureblob, swift, do, hos, scw or linode
    #[arg(value_name = "CHANNEL", value_parser = location, required_unless_present = "filename")]
    pub channels: Vec<ChannelLocation>,
    /// More channels
    #[arg(short, long, value_name = "FILE", value_parser = location, value_delimiter = ',')]
    pub filename: Vec<ChannelLocation>,
    /// Apply a manifest even if it does not match its manifestHash
    #[arg(long)]
    pub no_verify: bool,
    /// Prune even if no hash shows that the manifest is whole
    #[arg(long)]
    pub prune_unverified: bool,
    /// Also prune CRDs, namespaces, volumes and volume claims
    #[arg(long)]
    pub prune_data: bool,
}

// Whether a command may change the cluster.
#[derive(Args)]
pub(super) struct Consent {
    /// Make the changes
    #[arg(short, long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(
        default_value_t = false,
        default_missing_value = "true",
        hide_possible_values = true,
        hide_default_value = true
    )]
    yes: bool,
    /// Change nothing, even with --yes
    #[arg(long)]
    dry_run: bool,
}

impl Consent {
    pub fn is_given(&self) -> bool {
        self.yes && !self.dry_run
    }
}

// Whether to wait for rollouts, and for how long.
#[derive(Args)]
pub(super) struct Wait {
    /// Wait until the addons have rolled out
    #[arg(long)]
    pub wait: bool,
    /// How long to wait [default: 5m for --wait, 30s for a CRD from elsewhere]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
}

// The arguments of `apply channel`.
#[derive(Args)]
pub(super) struct ApplyArgs {
    #[command(flatten)]
    pub channels: Channels,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub wait: Wait,
    /// Keep running: repair drift at once, and read the channels again this often
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "wait")]
    pub interval: Option<Duration>,
    /// Go back by itself when a healthy release is followed by one that fails. Without --interval, this waits for the rollouts
    #[arg(long)]
    pub auto_rollback: bool,
    /// Give this Node kops' control-plane labels
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// More labels for that Node
    #[arg(long, value_name = "KEY[=VALUE],…", value_parser = label, value_delimiter = ',')]
    pub node_labels: Vec<(String, String)>,
    /// Where --interval serves /readyz
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3986")]
    pub readiness_address: SocketAddr,
}

// The arguments of `rollback`.
#[derive(Args)]
pub(super) struct RollbackArgs {
    pub addon: String,
    /// The number of a release, from `channels history` [default: the last healthy one]
    #[arg(long, value_name = "N")]
    pub to: Option<u32>,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub wait: Wait,
}

// The arguments of `pack`.
#[derive(Args)]
pub(super) struct PackArgs {
    /// The addon's name
    pub addon: String,
    /// A directory of manifests, one file, or - for standard input
    #[arg(long, value_name = "DIR")]
    pub from: PathBuf,
    /// The channel's file, which is created if need be
    #[arg(long, value_name = "CHANNEL")]
    pub into: PathBuf,
    /// A name for the release, such as its version
    #[arg(long, value_name = "TEXT")]
    pub id: Option<String>,
    /// Write the entry for this range, where the addon has several
    #[arg(long, value_name = "RANGE")]
    pub kubernetes_version: Option<String>,
    /// Change nothing
    #[arg(long)]
    pub dry_run: bool,
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = if text == "0" {
        Duration::ZERO
    } else {
        humantime::parse_duration(text).map_err(|error| error.to_string())?
    };
    let longest = Duration::from_secs(366 * 24 * 3600);
    if duration > longest {
        Err("longer than a year".into())
    } else {
        Ok(duration)
    }
}

fn location(text: &str) -> Result<ChannelLocation, String> {
    let absolute = if text.contains("://") {
        None
    } else {
        std::path::absolute(text).ok()
    };
    let text = absolute.as_deref().and_then(Path::to_str).unwrap_or(text);
    text.parse().map_err(|error| format!("{error}"))
}

fn label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=').unwrap_or((text, "")) {
        (_, value) if value.contains('=') => Err("a label has at most one =".into()),
        (key, value) => Ok((key.trim().into(), value.trim().into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(line: &str) -> ApplyArgs {
        match Cli::try_parse_from(line.split(' ')).unwrap().command {
            Command::Apply(Apply::Channel(args)) => args,
            _ => panic!("not an apply"),
        }
    }

    #[test]
    fn kops_command_lines_are_taken() {
        let args = apply(
            "channels apply channel --v=4 --yes --interval=1m0s --node-labels=a,b=c --node-name=n \
             s3://b/c.yaml",
        );
        assert!(args.consent.is_given());
        assert_eq!(args.interval, Some(Duration::from_secs(60)));
        assert_eq!(
            args.node_labels,
            [("a".into(), String::new()), ("b".into(), "c".into())]
        );

        let args = apply(
            "channels -v=2 --logtostderr apply channel -f /a.yaml,/b.yaml --yes=false \
             --stderrthreshold=INFO",
        );
        assert!(!args.consent.is_given());
        assert_eq!(args.channels.filename.len(), 2);
    }
}
