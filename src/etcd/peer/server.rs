//! Accepting other agents' connections, and choosing the cluster that each may ask about.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::server::Acceptor;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};
use tracing::debug;

use super::{
    BODY_LIMIT, PeerRoutes, QueryHandler,
    readers::{self, READER_LIFETIME, READER_NAME},
    routes::router,
};
use crate::{host::HostWriter, http};

const CONNECTION_LIFETIME: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: usize = 256;
/// Readers stay longer, and must not keep the other agents out.
const MAX_READERS: usize = 32;
/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

/// The listener on `--peer-port`.
pub struct PeerServer {
    listener: TcpListener,
    routes: PeerRoutes,
}

impl PeerServer {
    /// Listens on every address of the same family as `own_address`.
    pub async fn bind(own_address: IpAddr, port: u16, routes: PeerRoutes) -> Result<Self> {
        let any: IpAddr = match own_address {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let listener = TcpListener::bind(SocketAddr::new(any, port))
            .await
            .with_context(|| format!("cannot listen on the peer port {port}"))?;
        Ok(Self { listener, routes })
    }

    /// `writer` stores the fences that peers ask for.
    pub async fn serve(self, writer: HostWriter, queries: QueryHandler) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let gate = Arc::new(Gate {
            routes: self.routes,
            writer,
            queries,
            reader_permits: Semaphore::new(MAX_READERS),
        });
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (stream, caller) = http::accept(&self.listener).await;
            let gate = gate.clone();
            tokio::spawn(async move {
                let admitted = timeout(CONNECTION_LIFETIME, gate.admit(stream)).await;
                drop(permit);
                let served = match admitted {
                    Ok(Ok(Some(reader))) => gate.serve_reader(reader).await,
                    Ok(Err(error)) => Err(error),
                    Ok(Ok(None)) | Err(_) => Ok(()),
                };
                if let Err(error) = served {
                    debug!("peer {caller}: {error:#}");
                }
            });
        }
    }
}

/// What all connections share.
struct Gate {
    routes: PeerRoutes,
    writer: HostWriter,
    queries: QueryHandler,
    reader_permits: Semaphore,
}

impl Gate {
    /// Serves an agent. A reader's connection is given back after its handshake.
    async fn admit(&self, stream: TcpStream) -> Result<Option<TlsStream<TcpStream>>> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        stream.peek(&mut first).await?;
        let mut routes = self.routes.borrow().clone();
        let router = |routes| router(routes, self.writer.clone(), self.queries.clone());
        if first != [TLS_HANDSHAKE] {
            routes.retain(|_, route| route.tls.is_none());
            serve_one_request(stream, router(routes)).await?;
            return Ok(None);
        }

        let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let hello = handshake.client_hello();
        if hello.server_name() == Some(READER_NAME) {
            let (_, tls, readers) = routes
                .iter()
                .filter_map(|(key, it)| Some((key, it.tls.as_ref()?, it.readers.as_ref()?)))
                .min_by_key(|(key, ..)| key.rank())
                .context("it is a reader, and this agent has no CA's key")?;
            return Ok(Some(handshake.into_stream(tls.server_for(readers)?).await?));
        }

        // Each cluster may have a CA of its own, so the name in the handshake picks the cluster.
        // Only its first label counts, so that a caller with another DNS suffix learns of that from
        // our certificate.
        let asked = hello.server_name().map(first_label);
        let (key, route) = routes
            .into_iter()
            .find(|(_, route)| Some(first_label(&route.name)) == asked)
            .context("it asks for a member that is not here")?;
        let tls = route
            .tls
            .as_ref()
            .context("it speaks TLS, and this agent does not")?;
        let stream = handshake.into_stream(tls.server.clone()).await?;
        serve_one_request(stream, router([(key, route)].into())).await?;
        Ok(None)
    }

    async fn serve_reader(&self, stream: TlsStream<TcpStream>) -> Result<()> {
        let _permit = self
            .reader_permits
            .try_acquire()
            .context("too many readers")?;
        let request = serve_one_request(stream, readers::router(self.queries.clone()));
        timeout(READER_LIFETIME, request).await?
    }
}

fn first_label(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

async fn serve_one_request(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
) -> Result<()> {
    http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(BODY_LIMIT)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};

    use super::*;
    use crate::{
        etcd::{
            disk::Layout,
            peer::{PeerClient, PeerRoute},
            state::{Addressing, sample},
        },
        host::Host,
    };

    #[tokio::test]
    async fn a_volume_that_hangs_ties_up_one_thread_however_often_it_is_asked_about() {
        let (entered, entries) = mpsc::channel();
        let (release, hang) = mpsc::channel::<()>();
        let hang = Mutex::new(hang);
        let reply = Arc::new(move || {
            entered.send(())?;
            hang.lock().unwrap().recv()?;
            anyhow::bail!("released")
        });
        let addressing = Addressing {
            tls: false,
            ..sample::record(1).addressing
        };
        let route = PeerRoute {
            name: String::new(),
            tls: None,
            readers: None,
            layout: Layout::sample("/", 0),
            reply,
            offer: tokio::sync::watch::channel(None).1,
            rotation: tokio::sync::watch::channel(None).1,
            caller_reports: Default::default(),
            calls: Default::default(),
            idle: false,
        };
        let root = tempfile::tempdir().unwrap();
        let writer = HostWriter::new(Host::new(root.path(), false).unwrap());
        let routes = PeerRoutes::new([(addressing.key.clone(), route)].into());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let peer_client = PeerClient {
            addressing,
            port: listener.local_addr().unwrap().port(),
            tls: None,
        };
        let queries: QueryHandler = Arc::new(|_| Box::pin(std::future::pending()));
        tokio::spawn(PeerServer { listener, routes }.serve(writer, queries));

        let me = "a".parse().unwrap();
        let answers =
            futures::future::join_all((0..8).map(|_| peer_client.check_own_agent(&me))).await;
        assert!(answers.iter().all(Result::is_err));
        assert_eq!(entries.try_iter().count(), 1);
        drop(release);
    }
}
