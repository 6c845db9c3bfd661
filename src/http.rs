//! What the status endpoint and the peer protocol share: one request on one connection.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, anyhow, ensure};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::sleep,
};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Sends a request, and returns the response's body of at most `limit` bytes. If the status is not
/// a success, the body becomes the error.
pub async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    request: Request<Full<Bytes>>,
    limit: usize,
) -> Result<Bytes> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let read = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, limit)
            .collect()
            .await
            .map_err(|error| anyhow!("{error}"))?
            .to_bytes();
        ensure!(
            head.status.is_success(),
            "{:.200}",
            String::from_utf8_lossy(&body).replace(char::is_control, " ")
        );
        Ok(body)
    };
    tokio::join!(read, connection).0
}

/// Waits for the next connection, and retries after any error.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            // Such as a lack of file descriptors, which retrying at once would not mend.
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}
