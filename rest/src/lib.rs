//! One small HTTP client for the clouds and stores that take a token.
//!
//! A [`Context`] holds what a process shares: its variables, connections and counts of requests. A
//! [`Client`] speaks to one service, which its [`Login`] locates and gets a token for. A token goes
//! only to that service's origin, and never into an error. No redirect is followed, and no request
//! is repeated, except once with a new token after a 401.

#![warn(missing_docs)]

mod allowance;
mod client;
mod context;
mod error;
mod explanation;
pub mod login;
mod request;
mod tally;
mod target;
#[cfg(test)]
mod tests;
mod variables;

pub use allowance::Allowance;
pub use client::Client;
pub use context::{Context, Route};
pub use error::{Cause, Refusal, RequestError, retry_transient, root_cause};
pub use http::{Method, StatusCode};
pub use login::{Access, Login};
pub use request::{Answer, Request, read_limited};
pub use tally::{CallTally, Calls};
pub use variables::{Environment, ProcessEnvironment, Variables};
