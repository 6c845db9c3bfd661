//! Which members an etcd is connected to. This is etcd's own word, and so it holds wherever those members run.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use http_body_util::Full;
use hyper::{Request, header::HOST};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{client::Endpoint, peer::PeerTls, record::Id};
use crate::http;

const TIMEOUT: Duration = Duration::from_secs(2);
/// etcd's metrics take about 150 KiB.
const METRICS_LIMIT: usize = 4 << 20;

/// The IDs of the peers with which `endpoint` has a working stream. A dead peer's ends within five seconds.
pub async fn active_peers(endpoint: &Endpoint) -> Result<BTreeSet<Id>> {
    let fetch = async {
        let request = Request::get("/metrics").header(HOST, &endpoint.name).body(Full::default())?;
        let stream = TcpStream::connect(endpoint.address).await?;
        stream.set_nodelay(true)?;
        let Some(credential) = &endpoint.credential else { return http::send(stream, request, METRICS_LIMIT).await };
        let connector = TlsConnector::from(PeerTls::new(credential)?.client);
        let stream = connector.connect(endpoint.name.clone().try_into()?, stream).await?;
        http::send(stream, request, METRICS_LIMIT).await
    };
    let metrics = timeout(TIMEOUT, fetch).await.context("etcd does not answer")??;
    let metrics = String::from_utf8_lossy(&metrics);
    ensure!(metrics.contains("etcd_server_has_leader"), "these are not etcd's metrics");
    Ok(metrics.lines().filter_map(active_peer).collect())
}

/// From `etcd_network_active_peers{Local="1a",Remote="2b"} 1`.
fn active_peer(line: &str) -> Option<Id> {
    let (labels, value) = line.strip_prefix("etcd_network_active_peers{")?.split_once("} ")?;
    let remote = labels.split_once("Remote=\"")?.1.split_once('"')?.0;
    if value == "0" { None } else { remote.parse().ok() }
}
