//! Asking the running agent.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use http_body_util::Full;
use hyper::{Request, header::HOST};
use tokio::{net::TcpStream, time::timeout};

use super::{Status, document::FORMAT_VERSION};
use crate::{
    http,
    model::{Versioned, check_format_version},
};

const TIMEOUT: Duration = Duration::from_secs(5);
const BODY_LIMIT: usize = 16 << 20;

/// Reads `/status` from the agent that listens on `address`.
pub async fn fetch(mut address: SocketAddr) -> Result<Status> {
    if address.ip().is_unspecified() {
        let loopback = match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        address.set_ip(loopback);
    }
    let exchange = async {
        let request = Request::get("/status")
            .header(HOST, address.to_string())
            .body(Full::default())?;
        http::send(TcpStream::connect(address).await?, request, BODY_LIMIT).await
    };
    let body = timeout(TIMEOUT, exchange)
        .await
        .ok()
        .context("it hangs")
        .flatten();
    let body = body.map_err(|error| {
        anyhow!("no agent answers at {address} ({error}); `kubeboot plan` works without one")
    })?;
    let foreign = || format!("the answer from {address} is not kubeboot's");
    let Versioned { format_version } = serde_json::from_slice(&body).with_context(foreign)?;
    check_format_version("the agent's status", format_version, FORMAT_VERSION)?;
    serde_json::from_slice(&body).with_context(foreign)
}
