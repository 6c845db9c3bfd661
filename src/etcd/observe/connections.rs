//! Which members an etcd is connected to. This is etcd's own word, and so it holds wherever those
//! members run.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http_body_util::Full;
use hyper::{Request, header::HOST};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;
use tracing::debug;

use crate::{
    etcd::{
        client::Endpoint,
        peer::PeerTls,
        state::{Id, View},
    },
    http,
    model::MemberName,
};

const TIMEOUT: Duration = Duration::from_secs(2);
/// A pass has a deadline, whatever the election timeout is.
const LONGEST_LISTEN: Duration = Duration::from_secs(5);
/// etcd's metrics take about 150 KiB.
const METRICS_LIMIT: usize = 4 << 20;

/// The bytes received so far from each peer with which an etcd has a stream.
type Streams = BTreeMap<Id, String>;

/// The members that run, as far as the quorum's etcd can tell. `None` if it was not asked, or did
/// not say.
pub async fn connected(
    view: &View,
    endpoints: &BTreeMap<MemberName, Endpoint>,
) -> Option<BTreeSet<Id>> {
    let quorum = view.quorum.as_ref()?;
    let in_question = view.connections_in_question();
    if in_question.is_empty() {
        return None;
    }
    let asked = quorum
        .leader_name()
        .into_iter()
        .chain(quorum.members.keys())
        .find(|member| view.is_healthy(member))?;
    let endpoint = endpoints.get(asked)?;
    let metrics = &metrics_endpoint(view, asked, endpoint);
    let mut streams = read_streams(metrics).await?;
    // The stream of a machine that lost power stays open for most of a minute, but only a live one
    // answers the leader.
    if quorum.leader_name() == Some(asked) && in_question.iter().any(|id| streams.contains_key(id))
    {
        sleep(Duration::from_millis(view.desired.pod.election_ms.into()).min(LONGEST_LISTEN)).await;
        let earlier = std::mem::replace(&mut streams, read_streams(metrics).await?);
        streams.retain(|id, received| earlier.get(id) != Some(received));
        // Members stop answering a leader that has stepped down, so their silence would mean nothing.
        let status = endpoint.status().await.ok()?;
        if status.leader != quorum.leader || status.term != quorum.term {
            return None;
        }
    }
    Some(streams.into_keys().chain(quorum.id_of(asked)).collect())
}

/// kops may move etcd's HTTP off its client port, so there our own member is asked on loopback.
fn metrics_endpoint(view: &View, asked: &MemberName, client: &Endpoint) -> Endpoint {
    let mut endpoint = client.clone();
    if view.desired.kops.is_some() && asked == view.me() {
        endpoint.address.set_port(view.own.addressing.metrics_port);
        endpoint.credential = None;
    }
    endpoint
}

async fn read_streams(endpoint: &Endpoint) -> Option<Streams> {
    match streams(endpoint).await {
        Ok(streams) => Some(streams),
        Err(error) => {
            debug!("{}: cannot read its connections: {error:#}", endpoint.name);
            None
        }
    }
}

async fn streams(endpoint: &Endpoint) -> Result<Streams> {
    let fetch = async {
        let request = Request::get("/metrics")
            .header(HOST, &endpoint.name)
            .body(Full::default())?;
        let stream = TcpStream::connect(endpoint.address).await?;
        stream.set_nodelay(true)?;
        let Some(credential) = &endpoint.credential else {
            return http::send(stream, request, METRICS_LIMIT).await;
        };
        let connector = TlsConnector::from(PeerTls::new(credential)?.client);
        let stream = connector
            .connect(endpoint.name.clone().try_into()?, stream)
            .await?;
        http::send(stream, request, METRICS_LIMIT).await
    };
    let metrics = timeout(TIMEOUT, fetch)
        .await
        .context("etcd does not answer")??;
    let metrics = String::from_utf8_lossy(&metrics);
    ensure!(
        metrics.contains("etcd_server_has_leader"),
        "these are not etcd's metrics"
    );
    Ok(parse(&metrics))
}

fn parse(metrics: &str) -> Streams {
    let received = samples(metrics, "etcd_network_peer_received_bytes_total", "From");
    let mut active = samples(metrics, "etcd_network_active_peers", "Remote");
    active.retain(|_, value| value != "0");
    active
        .into_keys()
        .map(|id| (id, received.get(&id).cloned().unwrap_or_default()))
        .collect()
}

/// From lines such as `name{Local="1a",label="2b"} 1`: each value, by the ID in `label`.
fn samples(metrics: &str, name: &str, label: &str) -> BTreeMap<Id, String> {
    let sample = |line: &str| {
        let (labels, value) = line
            .strip_prefix(name)?
            .strip_prefix('{')?
            .split_once("} ")?;
        let id = labels
            .split(',')
            .find_map(|pair| pair.strip_prefix(label)?.strip_prefix('='))?;
        Some((id.trim_matches('"').parse().ok()?, value.to_owned()))
    };
    metrics.lines().filter_map(sample).collect()
}
