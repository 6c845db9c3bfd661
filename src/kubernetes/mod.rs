//! A client for the API server, from a kubeconfig that may appear or change at any time.

mod kubeconfig;
mod nodes;
mod readiness;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use kubeconfig::load_first;
pub use nodes::{Forbidden, delete_node, find_node};
pub use readiness::{LocalApiServer, Readiness, check_anonymously, secure_port};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{
    host::{Host, SerialBlocking, blocking},
    model::{HostPath, join},
};

/// Masters come and go, and their addresses must not pile up.
const MAX_CONNECTIONS: usize = 16;
/// A client keeps what an exec plugin has given it, expired or not. So it is made anew this often.
const PLUGIN_LIFETIME: Duration = Duration::from_secs(60);
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(20);

/// The kubeconfig files to look for, in order. The first that exists is used.
#[derive(Clone)]
pub struct ApiAccess {
    host: Host,
    candidates: Vec<HostPath>,
    cached: Arc<Mutex<Cached>>,
}

/// The connections that were made since the kubeconfig last changed.
#[derive(Default)]
struct Cached {
    /// The contents of the files that they were made from.
    texts: Vec<String>,
    /// `None` is the kubeconfig's own server.
    connections: BTreeMap<Option<SocketAddr>, Connection>,
    /// When they must be made anew, if they have a plugin's credentials.
    expiry: Option<Instant>,
    /// A plugin that hangs must not be started again and again.
    plugin_runs: SerialBlocking,
}

/// A client, and the URL of the API server that it talks to.
#[derive(Clone)]
pub struct Connection {
    /// It has no read timeout, which would cut watches short: bound each request.
    pub client: Client,
    pub url: String,
}

/// Why the API server cannot be asked yet. Each reads as the end of "waiting …".
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("for a kubeconfig at {0}")]
    NoKubeconfig(String),
    #[error("for a usable kubeconfig: {0}")]
    BadKubeconfig(String),
    #[error("for the API server at {url} ({cause})")]
    NoAnswer { url: String, cause: String },
}

/// Keeps only the API server's message of a refusal.
pub fn api_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!("the API server says: {}", status.message),
        other => other.into(),
    }
}

impl Connection {
    fn open(config: Config) -> Result<Self> {
        let url = config.cluster_url.to_string();
        Ok(Self {
            url: url.trim_end_matches('/').to_owned(),
            client: channels::client(config)?,
        })
    }

    /// `None` if the API server refused the request. Otherwise it is down or still starting.
    pub fn unavailable(&self, error: &kube::Error) -> Option<Unavailable> {
        let cause = match error {
            kube::Error::Api(status) if status.code < 500 => return None,
            kube::Error::Api(status) => status.message.clone(),
            other => anyhow::Chain::new(other)
                .last()
                .map(ToString::to_string)
                .unwrap_or_default(),
        };
        Some(Unavailable::NoAnswer {
            url: self.url.clone(),
            cause,
        })
    }
}

impl ApiAccess {
    pub fn new(host: Host, candidates: Vec<HostPath>) -> Self {
        Self {
            host,
            candidates,
            cached: Arc::default(),
        }
    }

    /// Reads the kubeconfig again, and reuses the client if nothing changed. Sends no request.
    pub async fn connect(&self) -> Result<Connection, Unavailable> {
        self.connect_via(None).await
    }

    /// Like `connect`, but to the API server at this address, whatever the kubeconfig's name gives.
    pub async fn connect_to(&self, address: SocketAddr) -> Result<Connection, Unavailable> {
        self.connect_via(Some(address)).await
    }

    async fn connect_via(&self, address: Option<SocketAddr>) -> Result<Connection, Unavailable> {
        let bad = |error: anyhow::Error| Unavailable::BadKubeconfig(format!("{error:#}"));
        let host = self.host.clone();
        let candidates = self.candidates.clone();
        let loaded = blocking(move || load_first(&host, &candidates)).await;
        let Some(loaded) = loaded.map_err(bad)? else {
            return Err(Unavailable::NoKubeconfig(join(&self.candidates, " or ")));
        };

        let mut cached = self.cached.lock().await;
        let has_expired = cached
            .expiry
            .take_if(|expiry| *expiry <= Instant::now())
            .is_some();
        if has_expired || cached.texts != loaded.texts || cached.connections.len() > MAX_CONNECTIONS
        {
            cached.connections.clear();
            cached.texts = loaded.texts;
        }
        if let Some(connection) = cached.connections.get(&address) {
            return Ok(connection.clone());
        }
        let connection = cached
            .open(loaded.kubeconfig, address)
            .await
            .with_context(|| loaded.path.to_string())
            .map_err(bad)?;
        cached.connections.insert(address, connection.clone());
        Ok(connection)
    }
}

impl Cached {
    async fn open(
        &mut self,
        kubeconfig: Kubeconfig,
        address: Option<SocketAddr>,
    ) -> Result<Connection> {
        let config = configure(kubeconfig, address).await?;
        let Some(plugin) = &config.auth_info.exec else {
            return Connection::open(config);
        };
        let command = plugin.command.clone().unwrap_or_default();
        let opened = timeout(
            PLUGIN_TIMEOUT,
            self.plugin_runs.blocking(move || Connection::open(config)),
        )
        .await;
        let connection = opened
            .context("it has not ended")
            .flatten()
            .with_context(|| format!("its exec plugin {command}, which runs beside the agent"))?;
        self.expiry.get_or_insert(Instant::now() + PLUGIN_LIFETIME);
        Ok(connection)
    }
}

async fn configure(kubeconfig: Kubeconfig, address: Option<SocketAddr>) -> Result<Config> {
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    if let Some(address) = address {
        let name = config.cluster_url.host().unwrap_or_default();
        let name = name.trim_matches(['[', ']']).to_owned();
        config.tls_server_name.get_or_insert(name);
        config.cluster_url = format!("https://{address}").parse()?;
    }
    Ok(config)
}
