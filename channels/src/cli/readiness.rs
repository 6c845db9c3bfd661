//! `/readyz`, which kops' static pod probes: ready while the last pass left nothing undone.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::routing::any;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns where to send the reasons for not being ready, and the server to run.
pub(super) async fn serve(
    address: SocketAddr,
) -> Result<(watch::Sender<Vec<String>>, impl Future<Output = ()>)> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("serving /readyz on {address}"))?;
    let (sender, problems) = watch::channel(vec!["starting".to_owned()]);
    Ok((sender, accept(listener, router(problems))))
}

fn router(problems: watch::Receiver<Vec<String>>) -> Router {
    Router::new()
        .route("/readyz", any(readyz))
        .fallback(async || answer(StatusCode::NOT_FOUND, "not found"))
        .with_state(problems)
}

/// Serves one request on each connection, within a time limit.
async fn accept(listener: TcpListener, router: Router) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = TowerToHyperService::new(router.clone());
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
    }
}

async fn readyz(State(problems): State<watch::Receiver<Vec<String>>>) -> Response<String> {
    let problems = problems.borrow();
    if problems.is_empty() {
        answer(StatusCode::OK, "ok")
    } else {
        answer(StatusCode::SERVICE_UNAVAILABLE, &problems.join("\n"))
    }
}

fn answer(status: StatusCode, text: &str) -> Response<String> {
    let mut response = Response::new(format!("{text}\n"));
    *response.status_mut() = status;
    response
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn readyz_answers_any_method_and_no_other_path_exists() {
        let cases: [(&str, &str, &[&str], u16, &str); 5] = [
            ("GET", "/readyz", &[], 200, "ok\n"),
            ("POST", "/readyz?verbose", &[], 200, "ok\n"),
            ("GET", "/readyz", &["a", "b"], 503, "a\nb\n"),
            ("GET", "/readyz/", &[], 404, "not found\n"),
            ("PUT", "/", &[], 404, "not found\n"),
        ];
        for (method, path, problems, status, text) in cases {
            let problems = problems.iter().map(ToString::to_string).collect();
            let (_sender, problems) = watch::channel(problems);
            let request = http::Request::builder().method(method).uri(path);
            let request = request.body(String::new()).unwrap();
            let response = router(problems).oneshot(request).await.unwrap();
            assert_eq!(response.status(), status, "{method} {path}");
            let body = response.into_body().collect().await.unwrap();
            assert_eq!(body.to_bytes(), text, "{method} {path}");
        }
    }
}
