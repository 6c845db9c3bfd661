//! Finding a service, and getting a token for it.

mod instance;
mod keystone;
mod variable;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
pub use instance::{InstanceToken, Issuer, Metadata};
pub use keystone::Keystone;
use url::Url;
pub use variable::VariableToken;

use crate::{Context, Route};

/// How a [`Client`](crate::Client) gets at its service.
#[async_trait]
pub trait Login: Send + Sync {
    /// Is called for the first request, before the token expires, and after a 401.
    async fn log_in(&self, context: &Context) -> Result<Access>;
}

/// The result of a login. It has no `Debug`, since it holds a secret.
#[derive(Clone)]
pub struct Access {
    /// The service's URL.
    pub base: Url,
    /// How that is reached.
    pub route: Route,
    /// For every request.
    pub headers: &'static [(&'static str, &'static str)],
    /// `None` for a service that takes none.
    pub token: Option<Token>,
    /// `None` if the token does not expire.
    pub lifetime: Option<Duration>,
}

/// A secret, and how it is sent.
#[derive(Clone)]
pub struct Token {
    pub(crate) header: &'static str,
    pub(crate) prefix: &'static str,
    pub(crate) secret: String,
    /// Whose it is, for messages.
    pub(crate) source: &'static str,
}

impl Token {
    fn bearer(secret: &str, source: &'static str) -> Self {
        Self {
            header: "authorization",
            prefix: "Bearer ",
            secret: secret.to_owned(),
            source,
        }
    }
}

/// A service's URL, unless a variable gives another.
#[derive(Clone)]
pub struct Endpoint {
    /// The variable's name.
    pub variable: &'static str,
    /// The vendor's own URL.
    pub default: String,
}

impl Access {
    fn anonymous(base: Url, route: Route) -> Self {
        Self {
            base,
            route,
            headers: &[],
            token: None,
            lifetime: None,
        }
    }
}

/// For a service that needs no login.
#[async_trait]
impl Login for Access {
    async fn log_in(&self, _: &Context) -> Result<Access> {
        Ok(self.clone())
    }
}
