//! The reading side of the engine: observes, then calls the pure planning function.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, str::FromStr};

use jiff::Timestamp;
use kube::Client;
use kubeboot_store::Connector;

use crate::Error;
use crate::api::{ApiError, Reader};
use crate::observe::Observation;
use crate::observe::catalog::Library;
use crate::observe::cluster::Cluster;
use crate::plan::{self, Condition, Policy, Verdict};
use crate::shared::Shared;
use crate::source::{Location, Sources};
use crate::subject::{self, Subject};
use crate::sync::{self, LeaseHandle, Membership};

/// Where a channel is: an absolute path, or a `file://`, `http(s)://` or `s3://` URL.
#[derive(Clone, PartialEq, Eq)]
pub struct ChannelLocation(Location);

impl FromStr for ChannelLocation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Location::parse(text).map(Self).map_err(Error::new)
    }
}

/// Leaves out a URL's credentials and query.
impl fmt::Display for ChannelLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.short())
    }
}

impl fmt::Debug for ChannelLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads channels and the cluster, and says what differs. It sends no write request.
pub struct Planner {
    pub(crate) library: Library,
    pub(crate) policy: Policy,
    pub(crate) shows_diffs: bool,
    shared: Arc<Shared>,
    lease: Option<LeaseHandle>,
    /// When a pause, or a backoff between repairs, ends.
    wake_at: Option<Timestamp>,
}

impl Planner {
    /// Every local file is opened through `open`, which may block.
    pub fn new<R: Read + 'static>(
        channels: Vec<ChannelLocation>,
        open: impl Fn(&Path) -> io::Result<R> + Send + Sync + 'static,
    ) -> Self {
        Self::with_stores(channels, open, Connector::anywhere())
    }

    /// For the agent, which knows where it runs, and has credentials for object stores already.
    #[doc(hidden)]
    pub fn with_stores<R: Read + 'static>(
        channels: Vec<ChannelLocation>,
        open: impl Fn(&Path) -> io::Result<R> + Send + Sync + 'static,
        stores: Connector,
    ) -> Self {
        let open = move |path: &Path| Ok(Box::new(open(path)?) as Box<dyn Read>);
        let sources = Sources::new(Arc::new(open), stores);
        let shared = Arc::<Shared>::default();
        let library = Library::new(
            channels.into_iter().map(|channel| channel.0).collect(),
            sources,
            &shared.trigger,
        );
        Self {
            library,
            policy: Policy::default(),
            shows_diffs: true,
            shared,
            lease: None,
            wake_at: None,
        }
    }

    /// For a process that keeps running: from now on the planner watches for drift, and hands out
    /// work only while the returned membership, which must be run, holds the cluster's Lease.
    ///
    /// `identity` must differ between processes, and should survive a restart.
    pub fn join(&mut self, identity: &str) -> Membership {
        let (lease, membership) = sync::join(identity, self.shared.clone());
        self.lease = Some(lease);
        membership
    }

    /// One subject for each addon, and one for each channel about which there is something to say.
    ///
    /// A channel or addon that fails is such a subject. An error means that the cluster could not
    /// be read.
    pub async fn plan(&mut self, client: &Client) -> Result<Vec<Subject>, Error> {
        let verdicts = self.decide(client).await?;
        Ok(self.subjects(verdicts))
    }

    /// Completes when there is a reason to plan again. Cancel safe.
    pub async fn triggered(&self) {
        let pause = match self.wake_at {
            Some(at) => Duration::try_from(Timestamp::now().duration_until(at)).unwrap_or_default(),
            None => Duration::MAX,
        };
        let triggered = self.shared.trigger.notified();
        tokio::time::timeout(pause, triggered).await.ok();
    }

    async fn decide(&mut self, client: &Client) -> Result<Vec<Verdict>, Error> {
        self.wake_at = None;
        if let Some(lease) = &mut self.lease {
            lease.await_election(client).await?;
        }
        // Taken first: a job that ends during the observation may be only half seen by it.
        let memory = self.shared.memory().clone();
        let observation = self.observe(client).await.map_err(Error::of)?;
        let mut verdicts = plan::plan(&observation, &memory, &self.policy, Timestamp::now());
        if let Some(lease) = &mut self.lease {
            lease.follow(client, &observation, &mut verdicts);
        }
        self.remember(&verdicts);
        Ok(verdicts)
    }

    fn subjects(&self, verdicts: Vec<Verdict>) -> Vec<Subject> {
        subject::from_verdicts(
            verdicts,
            &self.shared,
            self.lease.as_ref().map(LeaseHandle::term),
        )
    }

    async fn observe(&mut self, client: &Client) -> Result<Observation, ApiError> {
        let reader = Reader::new(client);
        let catalog = async {
            Ok(self
                .library
                .read(&sync::oldest_version(&reader).await?)
                .await)
        };
        let (catalog, cluster) = tokio::try_join!(catalog, Cluster::read(&reader))?;
        Ok(Observation::read(
            &reader,
            catalog,
            cluster,
            client.default_namespace(),
            self.shows_diffs,
        )
        .await)
    }

    fn remember(&mut self, verdicts: &[Verdict]) {
        self.wake_at = verdicts
            .iter()
            .flat_map(|verdict| &verdict.conditions)
            .filter_map(Condition::expiry)
            .min();
        let mut memory = self.shared.memory();
        let earlier = std::mem::take(&mut memory.needs_crd_since);
        for verdict in verdicts {
            let since = earlier.get(&verdict.name).copied();
            let since = verdict
                .conditions
                .iter()
                .find_map(|condition| match condition {
                    Condition::NeedsCrd { .. } => Some(since.unwrap_or_else(Timestamp::now)),
                    Condition::Applying => since,
                    _ => None,
                });
            if let Some(since) = since {
                memory.needs_crd_since.insert(verdict.name.clone(), since);
            }
        }
    }
}
