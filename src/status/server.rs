//! The read-only HTTP endpoint.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinHandle, time::timeout};

use super::{Monitor, metrics};
use crate::{http, model::join};

const CONNECTION_LIFETIME: Duration = Duration::from_secs(5);
/// Past this the oldest is dropped, so that idle connections cannot keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const HEAD_LIMIT: usize = 16 << 10;
const TEXT: &str = "text/plain; charset=utf-8";

pub struct StatusServer(TcpListener);

impl StatusServer {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        TcpListener::bind(address)
            .await
            .map(Self)
            .with_context(|| format!("cannot listen on --status-address {address}"))
    }

    pub async fn serve(self, monitor: Monitor) {
        let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let (stream, _) = http::accept(&self.0).await;
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front().iter().for_each(JoinHandle::abort);
            }
            let monitor = monitor.clone();
            open.push_back(tokio::spawn(async move {
                let service = service_fn(|request| respond(request, &monitor));
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .max_buf_size(HEAD_LIMIT)
                    .serve_connection(TokioIo::new(stream), service);
                timeout(CONNECTION_LIFETIME, connection).await.ok();
            }));
        }
    }
}

async fn respond(
    request: Request<Incoming>,
    monitor: &Monitor,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let verdict = |problems: Vec<String>| match problems.is_empty() {
        true => (StatusCode::OK, TEXT, "ok\n".to_owned()),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            TEXT,
            join(problems, "\n") + "\n",
        ),
    };
    let document = |kind, body: Result<String>| match body {
        Ok(body) => (StatusCode::OK, kind, body),
        Err(error) => (
            StatusCode::INTERNAL_SERVER_ERROR,
            TEXT,
            format!("{error:#}\n"),
        ),
    };
    let (status, kind, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => (
            StatusCode::METHOD_NOT_ALLOWED,
            TEXT,
            "this endpoint is read-only\n".to_owned(),
        ),
        "/healthz" => verdict(
            monitor
                .registry
                .stalled()
                .iter()
                .map(|name| format!("{name}: stalled"))
                .collect(),
        ),
        "/readyz" => verdict(
            monitor
                .unready()
                .await
                .iter()
                .map(|open| format!("{}: {}: {}", open.subject, open.state, open.detail))
                .collect(),
        ),
        "/metrics" => document("text/plain; version=0.0.4", metrics::render(monitor)),
        "/status" => document(
            "application/json",
            serde_json::to_string(&monitor.status().await).map_err(Into::into),
        ),
        _ => (
            StatusCode::NOT_FOUND,
            TEXT,
            "try /healthz, /readyz, /metrics or /status\n".to_owned(),
        ),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}
