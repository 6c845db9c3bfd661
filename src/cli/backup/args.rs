//! The command line of `kubeboot backup`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand, value_parser};
use jiff::Timestamp;

use crate::{
    cli::args::Confirm,
    etcd::{
        Wanted,
        backup::archive::{Choice, stream::Moment},
        objects::Selector,
    },
    model::{ClusterKey, DnsName, Image},
};

/// The subcommands of `backup`.
#[derive(Subcommand)]
pub enum BackupCommand {
    /// Take a backup now, and print its name
    Create {
        /// The cluster, such as main
        key: ClusterKey,
    },
    /// Show each backup's age, size and revision, and the spans in which any point can be restored
    List {
        /// The cluster, such as main
        key: ClusterKey,
        #[command(flatten)]
        source: BackupSource,
    },
    /// Restore a backup into scratch space, replay the changes after it, and check the result
    Verify {
        /// The cluster, such as main
        key: ClusterKey,
        /// The backup
        #[arg(default_value = "latest")]
        name: Choice,
        #[command(flatten)]
        source: BackupSource,
    },
    /// Restore the whole cluster, and return when it serves again. Run it again if it is interrupted
    Restore(RestoreArgs),
    /// Print Kubernetes objects as they were, for kubectl apply. It changes nothing live
    Get(GetArgs),
    /// Put the CAs, the service-account key and the encryption config from encrypted backups on this master
    RestoreKeys {
        /// The backup of main to take them from [default: for each file, the newest that has it]
        name: Option<Choice>,
        #[command(flatten)]
        source: BackupSource,
    },
}

/// The arguments of `backup restore`.
#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("what").required(true).args(["name", "at", "revision", "from_file", "undo"])))]
pub struct RestoreArgs {
    /// The cluster, such as main, or all
    pub key: ClusterKey,
    /// The backup, or `latest`. No changes are replayed onto it
    pub name: Option<Choice>,
    #[command(flatten)]
    pub point: PointArgs,
    /// Restore the etcd snapshot in this file, gzipped or not, instead of a backup
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from_cluster", "identity"])]
    pub from_file: Option<PathBuf>,
    /// Go back to the data that the last restore on this master moved aside, or call off an unfinished one
    #[arg(long, conflicts_with = "from_cluster")]
    pub undo: bool,
    #[command(flatten)]
    pub source: BackupSource,
    #[command(flatten)]
    pub confirm: Confirm,
}

/// The arguments of `backup get`.
#[derive(Args)]
pub struct GetArgs {
    /// As for kubectl get. `all` is the namespace with all that is in it. With no --at, what was deleted is read from just before that
    #[arg(value_name = "TYPE[/NAME]")]
    pub selector: Selector,
    /// The namespace [default: `default` for a name, and every namespace for a type]
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<DnsName>,
    #[command(flatten)]
    pub point: PointArgs,
    /// Read this backup as it is, instead of a point in the stream of changes
    #[arg(long, value_name = "NAME", conflicts_with_all = ["at", "revision"])]
    pub backup: Option<Choice>,
    /// The API server that reads the backup [default: the image of this master's]
    #[arg(long, value_name = "IMAGE")]
    pub api_server_image: Option<Image>,
    #[command(flatten)]
    pub source: BackupSource,
}

/// A point in the stream of changes.
#[derive(Args)]
pub struct PointArgs {
    /// A time such as 2026-01-02T03:04:05Z, an age such as 10m, or now
    #[arg(long, value_name = "TIME", conflicts_with = "revision")]
    pub at: Option<Moment>,
    /// A revision of etcd
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(1..))]
    pub revision: Option<i64>,
}

impl PointArgs {
    pub fn wanted(&self, now: Timestamp) -> Option<Wanted> {
        let at = self.at.map(|moment| Wanted::At(moment, now));
        at.or(self.revision.map(Wanted::Revision))
    }
}

/// Whose backups a command uses, and how it opens them.
#[derive(Args)]
pub struct BackupSource {
    /// Use the backups of another cluster, given by its name or its etcd cluster ID
    #[arg(long, value_name = "CLUSTER")]
    pub from_cluster: Option<DnsName>,
    /// Decrypt with the keys in this file from age-keygen, instead of this master's own. It can be repeated
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
}
