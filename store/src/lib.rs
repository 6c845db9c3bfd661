//! Object storage for kubeboot and `channels`.
//!
//! A [`Connector`] holds a process's credentials, and opens a [`Location`] as a [`Backend`]. That
//! gives a [`Store`], which only reads, and a [`StoreWriter`].
//!
//! To add a service, add its [`Scheme`] and an arm to [`Connector::open`]. One that takes a token
//! implements `rest::Service`, and any other those three traits, as `s3` does.

#![warn(missing_docs)]

#[cfg(feature = "aws")]
mod aws;
mod connector;
mod location;
mod probe;
#[cfg(any(feature = "azure", feature = "gce", feature = "openstack"))]
mod rest;
#[cfg(feature = "aws")]
mod s3;
#[cfg(test)]
#[cfg(feature = "aws")]
mod scripted;
#[cfg(any(
    feature = "aws",
    feature = "azure",
    feature = "gce",
    feature = "openstack"
))]
mod text;
mod traits;

pub use connector::Connector;
pub use kubeboot_rest::{CallTally, Calls, Cause, Refusal, RequestError, retry_transient};
pub use location::{Location, Scheme};
pub use probe::create_once;
pub use traits::{
    Backend, Creation, Download, Encryption, Lock, OnObject, Store, StoreWriter, Upload,
};
