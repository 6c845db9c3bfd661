//! Object storage for kubeboot and `channels`.
//!
//! A [`Connector`] holds a process's credentials, and opens a [`Location`] as a [`Backend`]. That
//! gives a [`Store`], which only reads, and a [`StoreWriter`].
//!
//! To add a service, add its [`Scheme`], implement those three traits in a module beside `s3`, and
//! add an arm to [`Connector::open`].

#![warn(missing_docs)]

#[cfg(feature = "aws")]
mod aws;
mod connector;
mod location;
#[cfg(feature = "aws")]
mod s3;
mod traits;

pub use connector::Connector;
pub use kubeboot_rest::{CallTally, Calls, Cause, Refusal, RequestError, retry_transient};
pub use location::{Location, Scheme};
pub use traits::{Backend, Download, Encryption, Lock, OnObject, Store, StoreWriter, Upload};
