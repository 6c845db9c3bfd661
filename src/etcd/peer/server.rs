//! Answering other agents.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, Response, StatusCode,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;
use tracing::debug;

use super::{Answer, BODY_LIMIT, FENCE_PATH, PeerTls, REPORT_PATH, ReportRequest};
use crate::{
    etcd::state::{FenceRequest, Report},
    host::SerialBlocking,
    http,
    model::{ClusterKey, MemberName},
};

const CONNECTION_LIFETIME: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: usize = 256;
/// Well above any cluster's size. Callers choose their own names, and forgetting one costs a spare wake-up.
const MAX_HEARD: usize = 32;
const TLS_HANDSHAKE: u8 = 0x16;

/// What each machine last said of itself.
pub type Heard = watch::Sender<BTreeMap<(MemberName, IpAddr), Report>>;

/// One member that this agent answers for.
#[derive(Clone)]
pub struct PeerRoute {
    /// The member's DNS name, which callers give in their handshake.
    pub name: String,
    pub tls: Option<PeerTls>,
    /// Reads the volume for each request: a remembered "blank" is no evidence.
    pub answer: Arc<dyn Fn() -> Result<Answer> + Send + Sync>,
    pub fence: Arc<dyn Fn(FenceRequest) -> Result<()> + Send + Sync>,
    pub heard: Heard,
    /// A volume that hangs ties up one thread, however often it is asked about.
    pub lane: SerialBlocking,
    /// Whether the controller sleeps until the next sync, unless it is woken.
    pub idle: bool,
}

pub type PeerRoutes = watch::Sender<BTreeMap<ClusterKey, PeerRoute>>;

pub struct PeerServer {
    listener: TcpListener,
    peer_routes: PeerRoutes,
}

impl PeerServer {
    pub async fn bind(own_address: IpAddr, port: u16, peer_routes: PeerRoutes) -> Result<Self> {
        let any = if own_address.is_ipv4() {
            IpAddr::from(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let listener = TcpListener::bind(SocketAddr::new(any, port)).await;
        Ok(Self {
            listener: listener.with_context(|| format!("cannot listen on the peer port {port}"))?,
            peer_routes,
        })
    }

    pub async fn serve(self) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let (stream, caller) = http::accept(&self.listener).await;
            let peer_routes = self.peer_routes.clone();
            tokio::spawn(async move {
                if let Ok(Err(error)) =
                    timeout(CONNECTION_LIFETIME, admit(stream, peer_routes)).await
                {
                    debug!("peer {caller}: {error:#}");
                }
                drop(place);
            });
        }
    }
}

async fn admit(stream: TcpStream, peer_routes: PeerRoutes) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    let mut routes = peer_routes.borrow().clone();
    if first != [TLS_HANDSHAKE] {
        routes.retain(|_, route| route.tls.is_none());
        return converse(stream, routes).await;
    }
    // Each cluster may have a CA of its own. A caller with another suffix learns of it from the certificate.
    let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
    let label = |name: &str| name.split('.').next().map(str::to_owned);
    let asked = hello.client_hello().server_name().and_then(label);
    let chosen = routes
        .into_iter()
        .find(|(_, route)| label(&route.name) == asked);
    let (key, route) = chosen.context("it asks for a member that is not here")?;
    let config = route
        .tls
        .as_ref()
        .context("it speaks TLS, and this agent does not")?
        .server
        .clone();
    converse(hello.into_stream(config).await?, [(key, route)].into()).await
}

/// `listings` are those that this caller may ask about.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: BTreeMap<ClusterKey, PeerRoute>,
) -> Result<()> {
    let service = service_fn(|request| async {
        let (status, body) = respond(request, &routes)
            .await
            .map_or_else(|refusal| refusal, |json| (StatusCode::OK, json));
        let mut response = Response::new(Full::<Bytes>::from(body));
        *response.status_mut() = status;
        Ok::<_, Infallible>(response)
    });
    Ok(http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(BODY_LIMIT)
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}

async fn respond(
    request: Request<Incoming>,
    routes: &BTreeMap<ClusterKey, PeerRoute>,
) -> Result<String, (StatusCode, String)> {
    let path = request.uri().path();
    let (is_fence, key) = (
        path.starts_with(FENCE_PATH),
        path.strip_prefix(REPORT_PATH)
            .or(path.strip_prefix(FENCE_PATH)),
    );
    let key = key.ok_or((
        StatusCode::NOT_FOUND,
        "this agent speaks version 1 of the peer protocol".to_owned(),
    ))?;
    let route = key
        .parse()
        .ok()
        .and_then(|key: ClusterKey| routes.get(&key));
    let route = route.ok_or((
        StatusCode::FORBIDDEN,
        "its agent is not ready for this cluster, or requires TLS".to_owned(),
    ))?;
    let body = Limited::new(request.into_body(), BODY_LIMIT)
        .collect()
        .await;
    let body = body
        .map_err(|error| (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))?
        .to_bytes();
    let route = route.clone();
    let lane = route.lane.clone();
    let answer = lane.blocking(move || {
        if is_fence {
            (route.fence)(serde_json::from_slice(&body)?)?;
            route.heard.send_modify(|_| {});
            return Ok(serde_json::to_string(&())?);
        }
        // A greeting from another release that does not parse costs only the early wake-up.
        hear(&route, serde_json::from_slice(&body).unwrap_or_default());
        Ok(serde_json::to_string(&(route.answer)()?)?)
    });
    answer
        .await
        .map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
}

/// A peer's wait wakes only an idle controller, or two that both wait would wake each other without end.
fn hear(
    route: &PeerRoute,
    ReportRequest {
        report,
        claim,
        waiting,
    }: ReportRequest,
) {
    let Some(report) = report.or(claim) else {
        return;
    };
    route.heard.send_if_modified(|heard| {
        if heard.len() >= MAX_HEARD {
            heard.clear();
        }
        heard.insert((report.member.clone(), report.address), report.clone()) != Some(report)
            || (waiting && route.idle)
    });
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};

    use super::*;
    use crate::etcd::{
        peer::PeerClient,
        state::{Addressing, sample},
    };

    #[tokio::test]
    async fn a_volume_that_hangs_ties_up_one_thread_however_often_it_is_asked_about() {
        let (entered, entries) = mpsc::channel();
        let (release, hang) = mpsc::channel::<()>();
        let hang = Mutex::new(hang);
        let answer = Arc::new(move || {
            entered.send(())?;
            hang.lock().unwrap().recv()?;
            anyhow::bail!("released")
        });
        let addressing = Addressing {
            tls: false,
            ..sample::record(1).addressing
        };
        let fence = Arc::new(|_| Ok(()));
        let (heard, lane) = (Heard::default(), SerialBlocking::default());
        let route = PeerRoute {
            name: String::new(),
            tls: None,
            answer,
            fence,
            heard,
            lane,
            idle: false,
        };
        let peer_routes = PeerRoutes::new([(addressing.key.clone(), route)].into());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let peer_client = PeerClient {
            addressing,
            port: listener.local_addr().unwrap().port(),
            tls: None,
        };
        tokio::spawn(
            PeerServer {
                listener,
                peer_routes,
            }
            .serve(),
        );

        let me = "a".parse().unwrap();
        let answers =
            futures::future::join_all((0..8).map(|_| peer_client.check_own_agent(&me))).await;
        assert!(answers.iter().all(Result::is_err));
        assert_eq!(entries.try_iter().count(), 1);
        drop(release);
    }
}
