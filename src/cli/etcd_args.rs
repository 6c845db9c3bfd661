//! The command line of `kubeboot etcd`.

use clap::Subcommand;

use super::{args::Confirm, reader::ReaderArgs};
use crate::model::{ClusterKey, MemberName};

/// The subcommands of `etcd`.
#[derive(Subcommand)]
pub enum EtcdCommand {
    /// Show each member's ID, role, version, lag, size and alarms
    Members {
        /// The cluster, such as main [default: all on this node]
        key: Option<ClusterKey>,
        #[command(flatten)]
        reader: ReaderArgs,
    },
    /// Print the variables with which etcdctl reaches this node's member
    Env {
        /// The cluster, such as main
        key: ClusterKey,
    },
    /// Exit 0 only if every cluster keeps its quorum without this node
    SafeToStop,
    /// Found a new, empty cluster where the agent would not on its own
    Found {
        /// The cluster, such as main
        key: ClusterKey,
        /// The silent members, which you know to be gone for good
        #[arg(long, value_delimiter = ',', value_name = "MEMBERS")]
        gone: Vec<MemberName>,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Move this member's data aside, and join the other members' cluster: the way out of a split
    Rejoin {
        /// The cluster, such as main
        key: ClusterKey,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Start this member without waiting to hear whether the others hold newer data
    Start {
        /// The cluster, such as main
        key: ClusterKey,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Rebuild a cluster that has lost its quorum from this node's disk
    Recover {
        /// The cluster, such as main
        key: ClusterKey,
        /// The silent members, which you know to be gone for good
        #[arg(long, value_delimiter = ',', value_name = "MEMBERS")]
        gone: Vec<MemberName>,
        /// Go ahead even if another master has newer data
        #[arg(long)]
        accept_older: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
}
