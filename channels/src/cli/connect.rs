//! Builds a client from the kubeconfig.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::args::Global;
use crate::Error;
use crate::source::open_regular;

/// Why no client could be built. The program then exits with 2.
#[derive(Debug)]
pub(super) struct BadKubeconfig(String);

impl std::fmt::Display for BadKubeconfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no usable kubeconfig: {}", self.0)
    }
}

impl std::error::Error for BadKubeconfig {}

/// Where to find the kubeconfig, which it reads again for each connection.
pub(super) struct Connector {
    file: Option<PathBuf>,
    options: KubeConfigOptions,
}

/// A client, and its server's URL for messages.
pub(super) struct Connection {
    pub client: Client,
    url: String,
}

impl Connector {
    pub fn new(global: &Global) -> Self {
        Self {
            file: global.kubeconfig.clone(),
            options: KubeConfigOptions {
                context: global.context.clone(),
                ..Default::default()
            },
        }
    }

    /// Refuses a kubeconfig that is a pipe or is huge, which kube would read to its end.
    fn check_files(&self) -> Result<(), BadKubeconfig> {
        let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let files = match &self.file {
            Some(file) => vec![file.clone()],
            None if listed.is_empty() => {
                Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")))
            }
            None => std::env::split_paths(&listed).collect(),
        };
        for file in files
            .iter()
            .filter(|file| file.exists() && file.as_os_str() != "/dev/null")
        {
            open_regular(file).map_err(|error| {
                BadKubeconfig(format!("cannot read {}: {error}", file.display()))
            })?;
        }
        Ok(())
    }

    /// Builds a client from the kubeconfig, or else the pod's service account. Sends no request.
    pub async fn connect(&self) -> Result<Connection, BadKubeconfig> {
        self.check_files()?;
        let loaded = match &self.file {
            Some(file) => match Kubeconfig::read_from(file) {
                Ok(kubeconfig) => Config::from_custom_kubeconfig(kubeconfig, &self.options).await,
                Err(error) => Err(error),
            },
            None => Config::from_kubeconfig(&self.options).await,
        };
        // A kubeconfig that was asked for and is broken must not send us to another cluster.
        let asked_for = self.file.is_some()
            || self.options.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        let config = match loaded {
            Ok(config) => config,
            // The parser's message would quote the file, which holds keys.
            Err(KubeconfigError::Parse(_)) => {
                return Err(BadKubeconfig("it is not valid YAML of that kind".into()));
            }
            Err(error) if asked_for => return Err(BadKubeconfig(error.to_string())),
            Err(error) => Config::incluster()
                .map_err(|_| BadKubeconfig(format!("{error}; set KUBECONFIG or --kubeconfig")))?,
        };
        let url = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        Ok(Connection {
            client: crate::client(config).map_err(|error| BadKubeconfig(error.to_string()))?,
            url,
        })
    }
}

impl Connection {
    /// Adds which API server failed, and how.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        let what = if error.is_unavailable() {
            "is not available"
        } else {
            "refused"
        };
        anyhow!("the API server at {} {what}: {error}", self.url)
    }
}
