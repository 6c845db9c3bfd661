//! Which masters are retired, as etcd's controllers tell the other loops.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{ClusterKey, MemberName, PeerAddresses};

/// One Node. Another that is registered under its name has another UID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeIdentity {
    pub name: String,
    pub uid: String,
}

/// What one etcd cluster knows of retirements.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub retired: BTreeSet<MemberName>,
    /// This node's own member is one of them.
    pub is_retired: bool,
}

/// A cluster is here once its members have been asked, or its volume says that we are retired.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standings(pub BTreeMap<ClusterKey, Standing>);

impl Standings {
    /// Whether this master has left every cluster. Until then, one may need it for its quorum.
    pub fn is_retired(&self) -> bool {
        !self.0.is_empty() && self.0.values().all(|standing| standing.is_retired)
    }

    /// Whether other masters may know that this one was retired while it was off.
    pub fn is_unasked(&self, listed: &PeerAddresses) -> bool {
        self.0.is_empty() && listed.masters().len() > 1
    }

    pub fn has_retired(&self, member: &MemberName) -> bool {
        self.0.values().any(|it| it.retired.contains(member))
    }

    /// The addresses of the masters that are not retired.
    pub fn masters(&self, listed: &PeerAddresses) -> BTreeSet<IpAddr> {
        let mut serving = listed.clone();
        serving
            .addresses
            .retain(|(_, member), _| !self.has_retired(member));
        serving.peers.retain(|member, _| !self.has_retired(member));
        serving.masters()
    }
}
