//! The reading side of the engine: observes, then calls the pure planning function.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use kubeboot_store::Connector;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Error;
use crate::api::{ApiError, Reader};
use crate::health::Health;
use crate::observe::Observation;
use crate::observe::catalog::Library;
use crate::observe::cluster::Cluster;
use crate::observe::held::HeldReleases;
use crate::plan::{self, Condition, Policy, Verdict};
use crate::shared::Shared;
use crate::source::{Location, Sources};
use crate::subject::{self, Subject};
use crate::sync::{self, LeaseHandle, Members, Membership};

/// Where a channel is: an absolute path, a `file://` or `http(s)://` URL, or one in any of kops' object stores.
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

/// Controllers may touch objects without end. Such passes are this far apart, and take a tenth of the time at most.
const REFRESH_SPACING: Duration = Duration::from_secs(1);
const REFRESH_DUTY: u32 = 10;
/// Those passes read the channels again only this often.
const CATALOG_VALIDITY: Duration = Duration::from_secs(10);

/// An observation, and what it rests on.
struct Seen {
    observation: Observation,
    members: Members,
    catalog_read_at: Instant,
    /// Part of it was read by an earlier pass.
    is_reused: bool,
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
    held: HeldReleases,
    /// What the last pass saw, for as long as the watches would report any change to it.
    last: Option<Seen>,
    /// When a pass may next be made for a mere touch.
    next_refresh: Instant,
    /// Nothing but a touch has called for the coming pass.
    is_only_touched: AtomicBool,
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
            held: HeldReleases::default(),
            last: None,
            next_refresh: Instant::now(),
            is_only_touched: AtomicBool::new(false),
        }
    }

    /// For a process that keeps running: from now on the planner watches for drift, and hands out
    /// work only while the returned membership, which must be run, holds the cluster's Lease.
    ///
    /// `identity` must differ between processes, and should survive a restart.
    pub fn join(&mut self, identity: &str) -> Membership {
        let (lease, membership) = sync::join(identity, self.shared.clone());
        self.lease = Some(lease);
        self.policy.tracks_outcomes = true;
        membership
    }

    /// Has a joined planner go back by itself when a healthy release is followed by one that fails.
    #[doc(hidden)]
    pub fn set_auto_rollback(&mut self, is_on: bool) {
        self.policy.auto_rollback = is_on;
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
        let touched = async {
            sleep_until(self.next_refresh).await;
            self.shared.touched.notified().await;
        };
        tokio::select! {
            biased;
            _ = timeout(pause, self.shared.trigger.notified()) => {}
            () = touched => self.is_only_touched.store(true, Ordering::Relaxed),
        }
    }

    async fn decide(&mut self, client: &Client) -> Result<Vec<Verdict>, Error> {
        self.wake_at = None;
        let last = self.last.take();
        if let Some(lease) = &mut self.lease {
            lease.await_election(client).await?;
        }
        // Taken first: a job that ends during the observation may be only half seen by it.
        let memory = self.shared.memory().clone();
        let began = Instant::now();
        let mut seen = self.observe(client, last).await.map_err(Error::of)?;
        self.next_refresh = Instant::now() + REFRESH_SPACING.max(began.elapsed() * REFRESH_DUTY);
        let mut verdicts = plan::plan(&seen.observation, &memory, &self.policy, Timestamp::now());
        // No watch covers what a `prune` spec selects, or a pod that has just started.
        if seen.is_reused
            && verdicts
                .iter()
                .filter_map(|it| it.job.as_ref())
                .any(|job| !job.prunes().is_empty() || job.intent.is_some())
        {
            drop((seen, verdicts));
            seen = self.observe_all(client).await.map_err(Error::of)?;
            verdicts = plan::plan(&seen.observation, &memory, &self.policy, Timestamp::now());
        }
        if let Some(lease) = &mut self.lease {
            lease.follow(client, &seen.observation, &mut verdicts);
            self.last = verdicts.iter().all(is_covered_by_watches).then_some(seen);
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

    /// Reads only what may have changed since `last`.
    async fn observe(&mut self, client: &Client, last: Option<Seen>) -> Result<Seen, ApiError> {
        let reader = Reader::new(client);
        let changes = self.shared.take_changes();
        let is_only_touched = self.is_only_touched.swap(false, Ordering::Relaxed);
        let is_watched = self.lease.as_ref().is_some_and(LeaseHandle::is_watching);
        let Some(mut seen) = last.filter(|_| is_watched && !changes.is_invalid) else {
            return self.observe_all(client).await;
        };
        if !is_only_touched || seen.catalog_read_at.elapsed() >= CATALOG_VALIDITY {
            let members = Members::read(&reader).await?;
            let mut catalog = self.library.read(&members.oldest_version).await;
            self.held
                .substitute(&reader, &mut catalog, &seen.observation.cluster.ledger)
                .await;
            if members != seen.members || !catalog.offers_same_as(&seen.observation.catalog) {
                drop((seen, catalog));
                return self.observe_all(client).await;
            }
            seen.observation
                .replace_catalog(catalog, client.default_namespace());
            seen.catalog_read_at = Instant::now();
        }
        seen.observation.refresh(&reader, &changes.touched).await;
        seen.is_reused = true;
        Ok(seen)
    }

    async fn observe_all(&mut self, client: &Client) -> Result<Seen, ApiError> {
        let reader = Reader::new(client);
        let offered = async {
            let members = Members::read(&reader).await?;
            Ok((self.library.read(&members.oldest_version).await, members))
        };
        let ((mut catalog, members), mut cluster) =
            tokio::try_join!(offered, Cluster::read(&reader))?;
        cluster.ledger.mind_old_appliers(members.has_old_applier);
        self.held
            .substitute(&reader, &mut catalog, &cluster.ledger)
            .await;
        let observation = Observation::read(
            &reader,
            catalog,
            cluster,
            client.default_namespace(),
            self.shows_diffs,
        )
        .await;
        Ok(Seen {
            observation,
            members,
            catalog_read_at: Instant::now(),
            is_reused: false,
        })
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

/// Whether only something that is watched, or the channel, can change this verdict.
fn is_covered_by_watches(verdict: &Verdict) -> bool {
    let is_health_known = !matches!(verdict.health, Some(Health::Unknown(_)));
    verdict.job.is_none()
        && is_health_known
        && !verdict.conditions.iter().any(Condition::needs_polling)
}
