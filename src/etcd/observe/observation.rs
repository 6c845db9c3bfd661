//! One look at a cluster, with the means to act on it.

use std::{collections::BTreeMap, sync::Arc};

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

pub struct Observation {
    pub layout: Layout,
    pub view: View,
    pub files: Files,
    pub credentials: Option<Credentials>,
    pub endpoints: BTreeMap<MemberName, Endpoint>,
    pub peer_client: PeerClient,
}

/// What the controller last saw, for the loops that follow it.
pub type ObservationReceiver = watch::Receiver<Option<Arc<Observation>>>;
