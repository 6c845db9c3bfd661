//! What all of a process's clients share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow, ensure};
use reqwest::Certificate;
use tokio::{sync::Mutex, task::spawn_blocking};
use url::Url;

use crate::{CallTally, Environment, Variables, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How a server is reached, and whose certificate it may show.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Route {
    /// Never through a proxy, as a metadata service demands.
    Direct,
    /// With the usual proxy variables, and the system's CAs.
    Usual,
    /// Like `Usual`, with these CAs, in PEM, in place of the system's.
    Trusting(String),
    /// Like `Usual`, with any certificate.
    Unverified,
}

/// A process's variables, connections and counts of requests. Its clones share them.
#[derive(Clone)]
pub struct Context {
    environment: Arc<dyn Environment>,
    calls: CallTally,
    /// By route, and by whether they use TLS. Each copy of the system's CAs takes memory.
    pools: Arc<Mutex<HashMap<(Route, bool), reqwest::Client>>>,
}

impl Context {
    /// Reads nothing yet.
    pub fn new(environment: Arc<dyn Environment>, calls: CallTally) -> Self {
        Self {
            environment,
            calls,
            pools: Arc::default(),
        }
    }

    /// Where this process counts its requests.
    pub fn calls(&self) -> &CallTally {
        &self.calls
    }

    /// As they are now.
    pub async fn variables(&self) -> Result<Variables> {
        let environment = self.environment.clone();
        spawn_blocking(move || environment.variables()).await?
    }

    pub(crate) async fn read_file(&self, path: &str) -> Result<String> {
        let environment = self.environment.clone();
        let path = path.to_owned();
        spawn_blocking(move || environment.read_file(&path)).await?
    }

    pub(crate) async fn pool(&self, route: &Route, server: &Url) -> Result<reqwest::Client> {
        let uses_tls = server.scheme() == "https";
        let key = (route.clone(), uses_tls);
        let mut pools = self.pools.lock().await;
        if let Some(pool) = pools.get(&key) {
            return Ok(pool.clone());
        }
        let pool = new_pool(route, uses_tls)?;
        pools.insert(key, pool.clone());
        Ok(pool)
    }
}

fn new_pool(route: &Route, uses_tls: bool) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent("kubeboot")
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .http1_only();
    if !uses_tls {
        // A system need not have any CAs.
        builder = builder.tls_certs_only([]);
    }
    builder = match route {
        Route::Direct => builder.no_proxy(),
        Route::Usual => builder,
        Route::Trusting(pem) => builder.tls_certs_only(parse_authorities(pem)?),
        Route::Unverified => builder.tls_danger_accept_invalid_certs(true),
    };
    builder.build().map_err(|error| anyhow!(root_cause(&error)))
}

fn parse_authorities(pem: &str) -> Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(pem.as_bytes()).context("the CA file is damaged")?;
    ensure!(!found.is_empty(), "the CA file holds no PEM certificate");
    Ok(found)
}
