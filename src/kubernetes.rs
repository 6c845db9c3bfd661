//! A client for the API server, from a kubeconfig that may appear or change at any time.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::sync::Mutex;

use crate::{
    host::{Host, blocking},
    model::{HostPath, join},
};

/// The kubeconfig files to look for, in order. The first that exists is used.
#[derive(Clone)]
pub struct ApiAccess {
    host: Host,
    candidates: Vec<HostPath>,
    cached: Arc<Mutex<Option<Cached>>>,
}

/// The last connection that was made.
struct Cached {
    /// The contents of the files that it was made from.
    texts: Vec<String>,
    connection: Connection,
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

impl Connection {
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
        let bad = |error: anyhow::Error| Unavailable::BadKubeconfig(format!("{error:#}"));
        let host = self.host.clone();
        let candidates = self.candidates.clone();
        let loaded = blocking(move || load_first(&host, &candidates)).await;
        let Some(loaded) = loaded.map_err(bad)? else {
            return Err(Unavailable::NoKubeconfig(join(&self.candidates, " or ")));
        };

        let mut cached = self.cached.lock().await;
        if let Some(cached) = &*cached
            && cached.texts == loaded.texts
        {
            return Ok(cached.connection.clone());
        }
        let connection = open(loaded.kubeconfig)
            .await
            .with_context(|| loaded.path.to_string())
            .map_err(bad)?;
        *cached = Some(Cached {
            texts: loaded.texts,
            connection: connection.clone(),
        });
        Ok(connection)
    }
}

async fn open(kubeconfig: Kubeconfig) -> Result<Connection> {
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let url = config
        .cluster_url
        .to_string()
        .trim_end_matches('/')
        .to_owned();
    Ok(Connection {
        client: channels::client(config)?,
        url,
    })
}

/// A kubeconfig with the files that it names inlined.
struct Loaded {
    path: HostPath,
    kubeconfig: Kubeconfig,
    /// The contents of the kubeconfig and of those files.
    texts: Vec<String>,
}

/// Loads the first of `candidates` that exists.
fn load_first(host: &Host, candidates: &[HostPath]) -> Result<Option<Loaded>> {
    for path in candidates {
        if let Some(loaded) = load(host, path)? {
            return Ok(Some(loaded));
        }
    }
    Ok(None)
}

/// Reads a kubeconfig and inlines the files it names, since those are host paths too.
fn load(host: &Host, path: &HostPath) -> Result<Option<Loaded>> {
    let Some(text) = host.read_text(path)? else {
        return Ok(None);
    };
    // The parser's message would quote the file, which holds keys.
    let mut kubeconfig = Kubeconfig::from_yaml(&text)
        .ok()
        .with_context(|| format!("{path} is not a valid kubeconfig"))?;
    let current = kubeconfig
        .contexts
        .iter()
        .find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let current = current
        .and_then(|named| named.context.clone())
        .with_context(|| format!("{path} has no current context"))?;

    let mut texts = vec![text];
    let mut inline = |name: Option<String>| -> Result<Option<String>> {
        let Some(name) = name else { return Ok(None) };
        let file = match path.split() {
            Some((directory, _)) if !name.starts_with('/') => directory.join(name),
            _ => HostPath::new(&name),
        };
        let content = host
            .read_text(&file)?
            .with_context(|| format!("{path} names {file}, which does not exist"))?;
        texts.push(content.clone());
        Ok(Some(content))
    };
    let clusters = kubeconfig
        .clusters
        .iter_mut()
        .filter(|named| named.name == current.cluster);
    for cluster in clusters.filter_map(|named| named.cluster.as_mut()) {
        if let Some(pem) = inline(cluster.certificate_authority.take())? {
            cluster
                .certificate_authority_data
                .get_or_insert(STANDARD.encode(pem));
        }
    }
    let users = kubeconfig
        .auth_infos
        .iter_mut()
        .filter(|named| Some(&named.name) == current.user.as_ref());
    for user in users.filter_map(|named| named.auth_info.as_mut()) {
        if let Some(pem) = inline(user.client_certificate.take())? {
            user.client_certificate_data
                .get_or_insert(STANDARD.encode(pem));
        }
        if let Some(pem) = inline(user.client_key.take())? {
            user.client_key_data
                .get_or_insert(STANDARD.encode(pem).into());
        }
        if let Some(token) = inline(user.token_file.take())? {
            user.token = Some(token.trim().into());
        }
    }
    Ok(Some(Loaded {
        path: path.clone(),
        kubeconfig,
        texts,
    }))
}
