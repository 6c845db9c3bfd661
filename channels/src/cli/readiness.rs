//! `/readyz`, which kops' static pod probes: ready while the last pass left nothing undone.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::watch;

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns where to send the current troubles, and the server to run.
pub(super) async fn serve(
    address: SocketAddr,
) -> Result<(watch::Sender<Vec<String>>, impl Future<Output = ()>)> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("serving /readyz on {address}"))?;
    let (sender, troubles) = watch::channel(vec!["starting".to_owned()]);
    let server = async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of file descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let troubles = troubles.clone();
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(answer(&request, &troubles.borrow()))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
        }
    };
    Ok((sender, server))
}

fn answer<B>(request: &Request<B>, troubles: &[String]) -> Result<Response<String>, Infallible> {
    let (status, body) = match request.uri().path() {
        "/readyz" if troubles.is_empty() => (StatusCode::OK, "ok".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, troubles.join("\n")),
        _ => (StatusCode::NOT_FOUND, "not found".into()),
    };
    let mut response = Response::new(body + "\n");
    *response.status_mut() = status;
    Ok(response)
}
