//! The metadata service, and the tokens that it gives an instance.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::{Access, Endpoint, Login, Token};
use crate::{Allowance, Client, Context, Route};

const ENDPOINT_VARIABLE: &str = "CLOUD_METADATA_ENDPOINT";
const USUAL_ENDPOINT: &str = "http://169.254.169.254";

/// A cloud's metadata service, with the headers that it demands.
pub struct Metadata(&'static [(&'static str, &'static str)]);

impl Metadata {
    /// Google's.
    pub const GOOGLE: Self = Self(&[("metadata-flavor", "Google")]);
    /// Azure's.
    pub const AZURE: Self = Self(&[("metadata", "true")]);
    /// One that demands no header.
    pub const PLAIN: Self = Self(&[]);

    /// Sends nothing yet.
    pub fn client(self, context: &Context) -> Client {
        Client::new(context, "metadata", self, Allowance::UNLIMITED)
    }
}

#[async_trait]
impl Login for Metadata {
    async fn log_in(&self, context: &Context) -> Result<Access> {
        let variables = context.variables().await?;
        let base = variables.endpoint(ENDPOINT_VARIABLE, USUAL_ENDPOINT)?;
        Ok(Access {
            headers: self.0,
            ..Access::anonymous(base, Route::Direct)
        })
    }
}

/// Whose metadata service gives a token.
pub enum Issuer {
    /// For the instance's service account.
    Google,
    /// For the instance's managed identity.
    Azure {
        /// What the token is for, such as `https://storage.azure.com/`.
        resource: String,
    },
}

/// The bearer token of the instance's own identity.
pub struct InstanceToken {
    /// Where it comes from.
    pub issuer: Issuer,
    /// The service that takes it.
    pub endpoint: Endpoint,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    /// Seconds: a number from Google, and a string from Azure.
    #[serde(default)]
    expires_in: Value,
}

#[async_trait]
impl Login for InstanceToken {
    async fn log_in(&self, context: &Context) -> Result<Access> {
        let variables = context.variables().await?;
        let base = variables.endpoint(self.endpoint.variable, &self.endpoint.default)?;
        let (request, source) = match &self.issuer {
            Issuer::Google => {
                let path = "computeMetadata/v1/instance/service-accounts/default/token";
                let request = Metadata::GOOGLE.client(context).get(
                    "the token of the instance's service account",
                    &Vec::from_iter(path.split('/')),
                );
                (request, "the instance's service account")
            }
            Issuer::Azure { resource } => {
                let path = ["metadata", "identity", "oauth2", "token"];
                let mut request = Metadata::AZURE
                    .client(context)
                    .get("the token of the instance's managed identity", &path)
                    .query("api-version", "2018-02-01")
                    .query("resource", resource);
                // It picks among several identities.
                if let Some(id) = variables.get("AZURE_CLIENT_ID") {
                    request = request.query("client_id", id);
                }
                (request, "the instance's managed identity")
            }
        };
        let grant: Grant = request.fetch().await?;
        let in_text = || grant.expires_in.as_str()?.parse().ok();
        let seconds = grant.expires_in.as_u64().or_else(in_text);
        Ok(Access {
            token: Some(Token::bearer(&grant.access_token, source)),
            lifetime: seconds.map(Duration::from_secs),
            ..Access::anonymous(base, Route::Usual)
        })
    }
}
