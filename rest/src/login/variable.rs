//! A token that the operator supplies.

use anyhow::{Context as _, Result};
use async_trait::async_trait;

use super::{Access, Endpoint, Login, Token};
use crate::{Context, Route};

/// The bearer token in a variable.
pub struct VariableToken {
    /// The variable's name.
    pub variable: &'static str,
    /// The service that takes it.
    pub endpoint: Endpoint,
}

#[async_trait]
impl Login for VariableToken {
    async fn log_in(&self, context: &Context) -> Result<Access> {
        let variables = context.variables().await?;
        let base = variables.endpoint(self.endpoint.variable, &self.endpoint.default)?;
        let name = self.variable;
        let unset = || format!("{name} is not set, in the environment or in the credentials file");
        let secret = variables.get(name).with_context(unset)?;
        Ok(Access {
            token: Some(Token::bearer(secret, self.variable)),
            ..Access::anonymous(base, Route::Usual)
        })
    }
}
