use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, body::Bytes, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::{Answer, BODY_LIMIT, Greeting, PeerTls, REPORT_PATH};
use crate::{
    etcd::{cluster::Report, record::Addressing},
    model::MemberName,
};

/// A peer that accepts the connection and never answers costs this much.
const PATIENCE: Duration = Duration::from_secs(2);

/// Asks the agent at `address` what `member` holds. An error is in words that do not vary between attempts.
pub async fn ask(
    address: SocketAddr,
    addressing: &Addressing,
    member: &MemberName,
    tls: Option<&PeerTls>,
    greeting: &Greeting,
) -> Result<Report, String> {
    let exchange = async {
        let name = addressing.host(member);
        let request = Request::post(format!("{REPORT_PATH}{}", addressing.key)).header(HOST, &name);
        let request = request.body(Full::from(serde_json::to_vec(greeting)?))?;
        let stream = TcpStream::connect(address).await.map_err(|error| anyhow!("{}", error.kind()))?;
        stream.set_nodelay(true)?;
        let report = match tls {
            Some(tls) => {
                send(
                    TlsConnector::from(tls.client.clone()).connect(name.try_into()?, stream).await.map_err(refusal)?,
                    request,
                )
                .await?
            }
            None => send(stream, request).await?,
        };
        ensure!(report.member == *member, "it holds member {}", report.member);
        Ok(report)
    };
    let answer = timeout(PATIENCE, exchange).await.ok().context("timed out").flatten();
    answer.map_err(|error| format!("{}: {}", address.ip(), error.root_cause()))
}

fn refusal(error: std::io::Error) -> anyhow::Error {
    match error.kind() {
        std::io::ErrorKind::InvalidData => anyhow!("TLS failed; do both use one CA? {error}"),
        _ => anyhow!("its agent is not ready for this cluster, or does not use TLS"),
    }
}

async fn send(stream: impl AsyncRead + AsyncWrite + Unpin + Send, request: Request<Full<Bytes>>) -> Result<Report> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let read = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, BODY_LIMIT).collect().await.map_err(|error| anyhow!("{error}"))?.to_bytes();
        if !head.status.is_success() {
            bail!("{:.200}", String::from_utf8_lossy(&body).replace(char::is_control, " "));
        }
        Ok(serde_json::from_slice::<Answer>(&body)
            .map_err(|error| anyhow!("its answer is not understood: {error}"))?
            .report)
    };
    tokio::join!(read, connection).0
}
