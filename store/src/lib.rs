//! Object storage for kubeboot and `channels`.

#![warn(missing_docs)]

mod connector;
mod tally;

pub use connector::Connector;
pub use tally::{CallTally, Calls};
