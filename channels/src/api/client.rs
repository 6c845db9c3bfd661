//! A client for the API server. kube's own is slower to connect, and fails wherever `HTTPS_PROXY`
//! is set.

use std::time::Duration;

use http_body_util::Limited;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(15);
/// A page of 500 objects, each with the 256 KiB of annotations that Kubernetes allows.
/// A watch that has carried this much breaks, and its owner starts another.
pub(super) const MAX_ANSWER_BYTES: usize = 128 << 20;

/// A client that goes straight to the API server, whatever `HTTPS_PROXY` says, and never retries
/// by itself. It cuts off any answer at 128 MiB, but has no read timeout, which would cut watches
/// short. Sends no request.
pub fn client(config: Config) -> Result<Client, kube::Error> {
    if let Some(proxy) = &config.proxy_url
        && !is_from_environment(proxy)
    {
        return Err(kube::Error::Service(
            "a kubeconfig's proxy-url is not supported".into(),
        ));
    }
    // Fails only if there is one already.
    rustls::crypto::aws_lc_rs::default_provider()
        .install_default()
        .ok();

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // Or the first request of each connection waits 40 ms for the handshake to be acknowledged.
    tcp.set_nodelay(true);
    // A watch may be silent for an hour, so only this tells that its server has gone.
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .map_response(|answer: http::Response<_>| {
            answer.map(|body| Limited::new(body, MAX_ANSWER_BYTES))
        })
        .service(
            legacy::Builder::new(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .build(tls),
        );
    Ok(Client::new(service, config.default_namespace))
}

/// kube copies `HTTPS_PROXY` into the config, where it looks like a kubeconfig's `proxy-url`.
fn is_from_environment(proxy: &http::Uri) -> bool {
    let read = |name| std::env::var(name).ok()?.parse::<http::Uri>().ok();
    ["HTTPS_PROXY", "https_proxy"]
        .into_iter()
        .any(|name| read(name).as_ref() == Some(proxy))
}
