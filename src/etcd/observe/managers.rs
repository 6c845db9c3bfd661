//! Which members a real etcd-manager still runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::{net::TcpStream, time::timeout};

use crate::{
    etcd::{
        client::Endpoint,
        state::{Probe, View},
    },
    model::MemberName,
};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

/// The members whose agent is silent, and on whose machine etcd runs or the managers' port is open.
/// In kops' pod, our etcd never outlives its agent.
pub async fn find(
    view: &View,
    endpoints: &BTreeMap<MemberName, Endpoint>,
    grpc_port: u16,
) -> BTreeSet<MemberName> {
    let check = async |(member, endpoint): (&MemberName, &Endpoint)| {
        let has_manager = match view.etcds.get(member)? {
            Probe::Answers(_) | Probe::Unresponsive(_) => true,
            Probe::Unreachable(_) => false,
            Probe::Stopped => {
                let connect = TcpStream::connect((endpoint.address.ip(), grpc_port));
                matches!(timeout(CONNECT_TIMEOUT, connect).await, Ok(Ok(_)))
            }
        };
        has_manager.then(|| member.clone())
    };
    let (answering, mut silent): (Vec<_>, Vec<_>) = endpoints
        .iter()
        .partition(|(member, _)| view.report(member).is_some());
    // A lost member's address may have gone to a machine that runs another member.
    silent.retain(|(_, lost)| answering.iter().all(|(_, it)| it.address != lost.address));
    join_all(silent.into_iter().map(check))
        .await
        .into_iter()
        .flatten()
        .collect()
}
