//! The read-only HTTP endpoint.

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::timeout,
};

use super::{Monitor, metrics};
use crate::{http, reconcile::Finding};

const CONNECTION_LIFETIME: Duration = Duration::from_secs(5);
/// Past this the oldest is dropped, so that idle connections cannot keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const HEAD_LIMIT: usize = 16 << 10;

/// The listener on `--status-address`.
pub struct StatusServer(TcpListener);

impl StatusServer {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        TcpListener::bind(address)
            .await
            .map(Self)
            .with_context(|| format!("cannot listen on --status-address {address}"))
    }

    /// Answers requests until it is dropped.
    pub async fn serve(self, monitor: Monitor) {
        let router = router(monitor);
        let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let (stream, _) = http::accept(&self.0).await;
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            open.push_back(tokio::spawn(serve_connection(stream, router.clone())));
        }
    }
}

async fn serve_connection(stream: TcpStream, router: Router) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(HEAD_LIMIT)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    timeout(CONNECTION_LIFETIME, connection).await.ok();
}

fn router(monitor: Monitor) -> Router {
    Router::new()
        .route("/healthz", get(get_healthz))
        .route("/readyz", get(get_readyz))
        .route("/metrics", get(get_metrics))
        .route("/status", get(get_status))
        .method_not_allowed_fallback(read_only)
        .fallback_service(get(not_found).fallback(read_only))
        .with_state(monitor)
}

async fn get_healthz(State(monitor): State<Monitor>) -> Response {
    let stalled = monitor.registry.stalled();
    probe_response(
        stalled
            .iter()
            .map(|name| format!("{name}: stalled"))
            .collect(),
    )
}

async fn get_readyz(State(monitor): State<Monitor>) -> Response {
    probe_response(monitor.unready().await.iter().map(Finding::line).collect())
}

async fn get_metrics(State(monitor): State<Monitor>) -> Response {
    document_response("text/plain; version=0.0.4", metrics::render(&monitor))
}

async fn get_status(State(monitor): State<Monitor>) -> Response {
    let json = serde_json::to_string(&monitor.status().await);
    document_response("application/json", json.map_err(Into::into))
}

async fn read_only() -> (StatusCode, &'static str) {
    (
        StatusCode::METHOD_NOT_ALLOWED,
        "this endpoint is read-only\n",
    )
}

async fn not_found() -> (StatusCode, &'static str) {
    (
        StatusCode::NOT_FOUND,
        "try /healthz, /readyz, /metrics or /status\n",
    )
}

fn probe_response(problems: Vec<String>) -> Response {
    if problems.is_empty() {
        return "ok\n".into_response();
    }
    (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n").into_response()
}

fn document_response(content_type: &'static str, body: Result<String>) -> Response {
    match body {
        Ok(body) => ([(CONTENT_TYPE, content_type)], body).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response(),
    }
}

#[cfg(test)]
mod tests {
    use axum::{body::Body, http::Request};
    use hyper::service::Service;

    use super::*;
    use crate::reconcile::{StatusRegistry, Subject};

    #[tokio::test]
    async fn only_get_and_head_are_served_and_only_on_the_four_paths() {
        const TEXT: &str = "text/plain; charset=utf-8";
        let registry = StatusRegistry::default();
        registry.expect(&Subject::Dns);
        let service = TowerToHyperService::new(router(Monitor::new(registry, Default::default())));
        for (method, path, code, content_type) in [
            ("GET", "/healthz", 200, TEXT),
            ("HEAD", "/healthz", 200, TEXT),
            ("GET", "/readyz?verbose", 503, TEXT),
            ("GET", "/metrics", 200, "text/plain; version=0.0.4"),
            ("GET", "/status", 200, "application/json"),
            ("GET", "/status/", 404, TEXT),
            ("GET", "/", 404, TEXT),
            ("POST", "/status", 405, TEXT),
            ("DELETE", "/other", 405, TEXT),
        ] {
            let request = Request::builder().method(method).uri(path);
            let response = service
                .call(request.body(Body::empty()).unwrap())
                .await
                .unwrap();
            assert_eq!(response.status(), code, "{method} {path}");
            assert_eq!(response.headers()[CONTENT_TYPE], content_type, "{path}");
        }
    }
}
