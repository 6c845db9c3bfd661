//! One look at a cluster, with the means to act on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use jiff::Timestamp;
use tokio::sync::watch;

use crate::{
    etcd::{
        backup::archive::stream::Point,
        client::Endpoint,
        disk::Layout,
        peer::PeerClient,
        pod::{Credentials, Files},
        state::{Id, View},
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

impl Observation {
    /// Where each member was asked. Our own is at the loopback address.
    pub fn addresses(&self) -> BTreeMap<MemberName, IpAddr> {
        let endpoints = self.endpoints.iter();
        endpoints
            .map(|(member, endpoint)| (member.clone(), endpoint.address.ip()))
            .collect()
    }

    /// The cluster that has a quorum, and its revision. Only for an observation that was just made.
    pub fn live_point(&self) -> Option<(Id, Point)> {
        let quorum = self.view.quorum.as_ref()?;
        Some((
            quorum.cluster_id,
            Point::new(quorum.revision, Timestamp::now()),
        ))
    }
}

/// What the controller last saw, for the loops that follow it.
pub type ObservationReceiver = watch::Receiver<Option<Arc<Observation>>>;
