//! The requests that a reader's certificate allows: `GET /v1/read/masters` and `/v1/read/members`.
//!
//! A reader has a handshake and a router of its own, so it can reach no other route.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use futures::future::BoxFuture;
use http_body_util::Full;
use hyper::{Request, header::HOST};
use rustls::ClientConfig;
use serde::de::DeserializeOwned;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{
    PeerTls,
    routes::{Rejection, unavailable},
};
use crate::{etcd::pod::Credential, http, model::ClusterKey, x509::ReaderFile};

/// The name in a reader's handshake. Every member's certificate has it and no member is called so,
/// which lets a reader come through a tunnel and know no member's name.
pub(super) const READER_NAME: &str = "localhost";
/// Long enough to look at a cluster with silent members, and to compare hashes.
pub(super) const READER_LIFETIME: Duration = Duration::from_secs(30);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_LIMIT: usize = 16 << 20;
const MASTERS_PATH: &str = "/v1/read/masters";
const MEMBERS_PATH: &str = "/v1/read/members";

/// What an agent can be asked that changes nothing and gives out no secret.
pub enum Query {
    /// Its own status and settings.
    Status,
    /// Those of every master that it knows.
    Masters,
    /// The members of one cluster, or of all.
    Members(Option<ClusterKey>),
}

/// Answers a query with JSON.
pub type QueryHandler = Arc<dyn Fn(Query) -> BoxFuture<'static, Result<String>> + Send + Sync>;

pub(super) fn router(handler: QueryHandler) -> Router {
    let refusal = || async { (StatusCode::FORBIDDEN, "this certificate can only read") };
    Router::new()
        .route(MASTERS_PATH, get(masters))
        .route(MEMBERS_PATH, get(all_members))
        .route(&format!("{MEMBERS_PATH}/{{key}}"), get(members))
        .fallback(refusal)
        .with_state(handler)
}

async fn masters(State(handler): State<QueryHandler>) -> Result<String, Rejection> {
    handler(Query::Masters).await.map_err(unavailable)
}

async fn all_members(State(handler): State<QueryHandler>) -> Result<String, Rejection> {
    handler(Query::Members(None)).await.map_err(unavailable)
}

async fn members(
    State(handler): State<QueryHandler>,
    Path(key): Path<ClusterKey>,
) -> Result<String, Rejection> {
    let answer = handler(Query::Members(Some(key))).await;
    answer.map_err(unavailable)
}

/// Asks agents from outside the cluster.
#[derive(Clone)]
pub struct ReaderClient(Arc<ClientConfig>);

impl ReaderClient {
    pub fn new(file: ReaderFile) -> Result<Self> {
        let credential = Credential {
            authorities: file.authorities,
            identity: file.identity,
        };
        Ok(Self(PeerTls::new(&credential)?.client))
    }

    /// Has that agent ask every master.
    pub async fn masters<T: DeserializeOwned>(&self, agent: SocketAddr) -> Result<T> {
        self.get(agent, MASTERS_PATH).await
    }

    /// Has that agent look at the cluster of `key`, or at all of its clusters.
    pub async fn members<T: DeserializeOwned>(
        &self,
        agent: SocketAddr,
        key: Option<&ClusterKey>,
    ) -> Result<T> {
        match key {
            Some(key) => self.get(agent, &format!("{MEMBERS_PATH}/{key}")).await,
            None => self.get(agent, MEMBERS_PATH).await,
        }
    }

    async fn get<T: DeserializeOwned>(&self, agent: SocketAddr, path: &str) -> Result<T> {
        let connect = async {
            let stream = TcpStream::connect(agent).await;
            let stream = stream.map_err(|error| anyhow!("{}", error.kind()))?;
            stream.set_nodelay(true)?;
            let handshake = TlsConnector::from(self.0.clone());
            let handshake = handshake.connect(READER_NAME.try_into()?, stream);
            handshake.await.map_err(|error| explain(error.into()))
        };
        let stream = timeout(HANDSHAKE_TIMEOUT, connect).await;
        let stream = stream.ok().context("timed out")??;
        let request = Request::get(path).header(HOST, READER_NAME);
        let exchange = http::send(stream, request.body(Full::default())?, ANSWER_LIMIT);
        let body = timeout(READER_LIFETIME, exchange).await;
        let body = body.ok().context("timed out")?.map_err(explain)?;
        serde_json::from_slice(&body).context("its answer is not understood")
    }
}

/// Names the likely cause of a broken connection. An agent's own words pass as they are.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let mut causes = error.chain();
    let Some(cause) = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()) else {
        return error;
    };
    if cause.kind() == std::io::ErrorKind::InvalidData {
        return anyhow!(
            "TLS failed ({cause}); a certificate for another cluster, or from before the CA was \
             replaced, must be issued again"
        );
    }
    anyhow!("it hung up: its agent is not ready, has no CA's key, or runs kubeboot 0.1.0")
}
