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

use super::{Answer, BODY_LIMIT, FENCE_PATH, Greeting, PeerTls, REPORT_PATH};
use crate::{
    etcd::{cluster::Report, fence::FenceRequest},
    host::Lane,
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
pub struct Listing {
    /// The member's DNS name, which callers give in their handshake.
    pub name: String,
    pub tls: Option<PeerTls>,
    /// Reads the volume for each request: a remembered "blank" is no evidence.
    pub answer: Arc<dyn Fn() -> Result<Answer> + Send + Sync>,
    pub fence: Arc<dyn Fn(FenceRequest) -> Result<()> + Send + Sync>,
    pub heard: Heard,
    /// A volume that hangs ties up one thread, however often it is asked about.
    pub lane: Lane,
    /// Whether the controller sleeps until the next sync, unless it is woken.
    pub idle: bool,
}

pub type Switchboard = watch::Sender<BTreeMap<ClusterKey, Listing>>;

pub struct PeerServer {
    listener: TcpListener,
    switchboard: Switchboard,
}

impl PeerServer {
    pub async fn bind(own_address: IpAddr, port: u16, switchboard: Switchboard) -> Result<Self> {
        let any = if own_address.is_ipv4() {
            IpAddr::from(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let listener = TcpListener::bind(SocketAddr::new(any, port)).await;
        Ok(Self {
            listener: listener.with_context(|| format!("cannot listen on the peer port {port}"))?,
            switchboard,
        })
    }

    pub async fn serve(self) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let (stream, caller) = http::accept(&self.listener).await;
            let switchboard = self.switchboard.clone();
            tokio::spawn(async move {
                if let Ok(Err(error)) =
                    timeout(CONNECTION_LIFETIME, admit(stream, switchboard)).await
                {
                    debug!("peer {caller}: {error:#}");
                }
                drop(place);
            });
        }
    }
}

async fn admit(stream: TcpStream, switchboard: Switchboard) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    let mut listings = switchboard.borrow().clone();
    if first != [TLS_HANDSHAKE] {
        listings.retain(|_, listing| listing.tls.is_none());
        return converse(stream, listings).await;
    }
    // Each cluster may have a CA of its own. A caller with another suffix learns of it from the certificate.
    let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
    let label = |name: &str| name.split('.').next().map(str::to_owned);
    let asked = hello.client_hello().server_name().and_then(label);
    let chosen = listings
        .into_iter()
        .find(|(_, listing)| label(&listing.name) == asked);
    let (key, listing) = chosen.context("it asks for a member that is not here")?;
    let config = listing
        .tls
        .as_ref()
        .context("it speaks TLS, and this agent does not")?
        .server
        .clone();
    converse(hello.into_stream(config).await?, [(key, listing)].into()).await
}

/// `listings` are those that this caller may ask about.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    listings: BTreeMap<ClusterKey, Listing>,
) -> Result<()> {
    let service = service_fn(|request| async {
        let (status, body) = respond(request, &listings)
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
    listings: &BTreeMap<ClusterKey, Listing>,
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
    let listing = key
        .parse()
        .ok()
        .and_then(|key: ClusterKey| listings.get(&key));
    let listing = listing.ok_or((
        StatusCode::FORBIDDEN,
        "its agent is not ready for this cluster, or requires TLS".to_owned(),
    ))?;
    let body = Limited::new(request.into_body(), BODY_LIMIT)
        .collect()
        .await;
    let body = body
        .map_err(|error| (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))?
        .to_bytes();
    let listing = listing.clone();
    let lane = listing.lane.clone();
    let answer = lane.blocking(move || {
        if is_fence {
            (listing.fence)(serde_json::from_slice(&body)?)?;
            listing.heard.send_modify(|_| {});
            return Ok(serde_json::to_string(&())?);
        }
        // A greeting from another release that does not parse costs only the early wake-up.
        hear(&listing, serde_json::from_slice(&body).unwrap_or_default());
        Ok(serde_json::to_string(&(listing.answer)()?)?)
    });
    answer
        .await
        .map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
}

/// A peer's wait wakes only an idle controller, or two that both wait would wake each other without end.
fn hear(
    listing: &Listing,
    Greeting {
        report,
        claim,
        waiting,
    }: Greeting,
) {
    let Some(report) = report.or(claim) else {
        return;
    };
    listing.heard.send_if_modified(|heard| {
        if heard.len() >= MAX_HEARD {
            heard.clear();
        }
        heard.insert((report.member.clone(), report.address), report.clone()) != Some(report)
            || (waiting && listing.idle)
    });
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};

    use super::*;
    use crate::etcd::{cluster::sample, peer::Dialer, record::Addressing};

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
        let (heard, lane) = (Heard::default(), Lane::default());
        let listing = Listing {
            name: String::new(),
            tls: None,
            answer,
            fence,
            heard,
            lane,
            idle: false,
        };
        let switchboard = Switchboard::new([(addressing.key.clone(), listing)].into());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let dialer = Dialer {
            addressing,
            port: listener.local_addr().unwrap().port(),
            tls: None,
        };
        tokio::spawn(
            PeerServer {
                listener,
                switchboard,
            }
            .serve(),
        );

        let me = "a".parse().unwrap();
        let answers = futures::future::join_all((0..8).map(|_| dialer.check_own_agent(&me))).await;
        assert!(answers.iter().all(Result::is_err));
        assert_eq!(entries.try_iter().count(), 1);
        drop(release);
    }
}
