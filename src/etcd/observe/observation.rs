//! One look at a cluster, with the means to act on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use tokio::sync::watch;

use crate::{
    etcd::{
        client::Endpoint,
        disk::Layout,
        peer::PeerClient,
        pod::{Credentials, Files},
        state::View,
    },
    model::MemberName,
};

/// What one pass saw, and how to reach what it saw.
pub struct Observation {
    pub layout: Layout,
    pub view: View,
    pub files: Files,
    /// The volume is not fit to hand back to etcd-manager.
    pub state_is_wrong: bool,
    /// `None` without TLS.
    pub credentials: Option<Credentials>,
    /// The etcd that speaks for each member.
    pub endpoints: BTreeMap<MemberName, Endpoint>,
    pub peer_client: PeerClient,
    /// The addresses at which nothing answered.
    pub silent: BTreeSet<(MemberName, IpAddr)>,
}

/// What the controller last saw, for the loops that follow it.
pub type ObservationReceiver = watch::Receiver<Option<Arc<Observation>>>;
