//! Installs kops addon channels by server-side apply, and keeps them installed.
//!
//! A [`Planner`] reads the channels and the cluster, and says for each addon what [`Work`] it
//! needs. It never writes, so it serves for a dry run with read-only credentials.
//!
//! ```no_run
//! # async fn install(client: kube::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let channel = "/srv/addons/channel.yaml".parse()?;
//! let mut planner = channels::Planner::new(vec![channel], |path| std::fs::File::open(path));
//! let subjects = planner.plan(&client).await?;
//! let work = subjects.iter().filter_map(|subject| subject.work.as_ref());
//! for result in futures::future::join_all(work.map(|work| work.execute(&client))).await {
//!     result?;
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod api;
mod cli;
mod compare;
mod error;
mod execute;
mod format;
mod health;
mod object;
mod observe;
mod ownership;
mod pack;
mod plan;
mod planner;
mod pod;
mod shared;
mod source;
mod state;
mod subject;
mod sync;
mod work;
mod yaml;

pub use api::client;
#[doc(hidden)]
pub use cli::{command, main};
pub use error::Error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use format::invariants as fuzzing;
pub use planner::{ChannelLocation, Planner};
pub use subject::{State, Subject};
pub use sync::Membership;
pub use work::{BackgroundWork, Progress, Work};
