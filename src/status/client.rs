//! Asking the running agent.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, body::Bytes, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};

use super::Status;

const PATIENCE: Duration = Duration::from_secs(5);
const BODY_LIMIT: usize = 16 << 20;

pub async fn fetch(mut address: SocketAddr) -> Result<Status> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { IpAddr::from(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() });
    }
    let exchange = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(TcpStream::connect(address).await?)).await?;
        let read = async move {
            let request = Request::get("/status").header(HOST, address.to_string()).body(Empty::<Bytes>::new())?;
            let body = Limited::new(sender.send_request(request).await?.into_body(), BODY_LIMIT).collect().await;
            serde_json::from_slice(&body.map_err(|error| anyhow!("{error}"))?.to_bytes())
                .context("the answer is not kubeboot's")
        };
        tokio::join!(read, connection).0
    };
    let status = timeout(PATIENCE, exchange).await.ok().context("it hangs").flatten();
    status.map_err(|error| anyhow!("no agent answers at {address} ({error}); `kubeboot plan` works without one"))
}
