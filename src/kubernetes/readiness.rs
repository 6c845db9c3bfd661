//! Whether the API server of one particular machine is ready.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use hyper::{Request, Uri};
use kube::Config;
use tokio::time::timeout;

use super::{ApiAccess, Connection};
use crate::{
    host::{Host, blocking},
    model::HostPath,
    static_pod::{MANIFESTS, is_listening},
};

/// kubeadm's name for it, and kops'.
const API_SERVER_MANIFESTS: [&str; 2] = ["kube-apiserver.yaml", "kube-apiserver.manifest"];
const USUAL_PORT: u16 = 6443;
/// The API server gives etcd two seconds to answer its own check.
const TIMEOUT: Duration = Duration::from_secs(3);

/// What a machine's API server says of itself.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    NotReady(String),
    /// The machine has no manifest for one, and nothing listens on its port.
    Absent,
}

/// This machine's API server, whoever runs it.
#[derive(Clone)]
pub struct LocalApiServer {
    pub api: ApiAccess,
    /// This machine's.
    pub address: IpAddr,
}

impl LocalApiServer {
    pub async fn readiness(&self) -> Readiness {
        let manifest = self.api.local_manifest().await;
        let port = self.api.port(manifest.as_deref()).await;
        match self.api.check((self.address, port).into()).await {
            Ok(()) => Readiness::Ready,
            Err(_) if manifest.is_none() && !is_listening(port).await => Readiness::Absent,
            Err(why) => Readiness::NotReady(why),
        }
    }
}

impl ApiAccess {
    /// Asks `/readyz` of the API server at this address. An error says why it is not ready.
    pub async fn check(&self, address: SocketAddr) -> Result<(), String> {
        match self.connect_to(address).await {
            Ok(connection) => connection.check("/readyz").await,
            Err(_) => check_anonymously(address, "/readyz").await,
        }
    }

    /// The port on which the masters' API servers listen, as far as this machine can tell.
    pub async fn masters_port(&self) -> u16 {
        self.port(self.local_manifest().await.as_deref()).await
    }

    async fn local_manifest(&self) -> Option<String> {
        let host = self.host.clone();
        blocking(move || Ok(read_manifest(&host))).await.ok()?
    }

    /// The port in the manifest, or else the one in the kubeconfig.
    async fn port(&self, manifest: Option<&str>) -> u16 {
        if let Some(port) = manifest.and_then(secure_port) {
            return port;
        }
        let Ok(connection) = self.connect().await else {
            return USUAL_PORT;
        };
        let url = connection.url.parse::<Uri>().unwrap_or_default();
        url.port_u16().unwrap_or(443)
    }
}

/// Asks a health check as kubelet does: with no credentials, and so with nothing to lose to an
/// impostor.
pub async fn check_anonymously(address: SocketAddr, path: &str) -> Result<(), String> {
    let connect = || -> Result<Connection> {
        let mut config = Config::new(format!("https://{address}").parse()?);
        config.accept_invalid_certs = true;
        config.root_cert = Some(Vec::new());
        Connection::open(config)
    };
    let connection = connect().map_err(|error| format!("{error:#}"))?;
    connection.check(path).await
}

impl Connection {
    async fn check(&self, path: &str) -> Result<(), String> {
        let request = Request::get(path).body(Vec::new());
        let request = request.map_err(|error| error.to_string())?;
        match timeout(TIMEOUT, self.client.request_text(request)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(kube::Error::Api(status))) => {
                Err(describe_failure(status.code, &status.message))
            }
            Ok(Err(error)) => Err(anyhow::Error::from(error).root_cause().to_string()),
            Err(_) => Err("no answer".to_owned()),
        }
    }
}

/// The answer lists every check, and marks those that fail with `[-]`.
fn describe_failure(code: u16, answer: &str) -> String {
    let first_failed = answer.split("[-]").nth(1);
    match first_failed.and_then(|rest| rest.split_whitespace().next()) {
        Some(check) => format!("its check {check:.100} fails"),
        None => format!("it answers {code}"),
    }
}

fn read_manifest(host: &Host) -> Option<String> {
    let read = |name| host.read_text(&HostPath::new(MANIFESTS).join(name)).ok()?;
    API_SERVER_MANIFESTS.into_iter().find_map(read)
}

/// The port that the manifest of a control-plane component names.
pub fn secure_port(manifest: &str) -> Option<u16> {
    let (_, rest) = manifest.rsplit_once("--secure-port=")?;
    let digits = rest.split(|letter: char| !letter.is_ascii_digit()).next()?;
    digits.parse().ok()
}
