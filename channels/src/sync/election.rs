//! One applier per cluster, by a Kubernetes Lease that lasts as long as client-go's.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Client;
use kube::core::WatchEvent;
use semver::Version;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{LEASES, LeaseRole, versions};
use crate::Error;
use crate::api::{ApiError, Writer};
use crate::shared::Shared;

const LEASE: &str = "channels";
/// A Lease that has not changed for this long, by our own clock, is free.
const DURATION: Duration = Duration::from_secs(15);
/// A holder that cannot renew stops within this and one more round, before anyone may take over.
const RENEW_DEADLINE: Duration = Duration::from_millis(8500);
const ROUND_TIMEOUT: Duration = Duration::from_secs(4);
const ROUND_INTERVAL: Duration = Duration::from_secs(2);
/// Renewals are most of what an idle holder does, so they are rare. One that fails is soon tried again.
const RENEW_INTERVAL: Duration = Duration::from_secs(6);
const RENEW_RETRY: Duration = Duration::from_secs(1);
/// How often the API server's version is read. It is also read after a failed round, which is how
/// an upgrade is noticed at once.
const VERSION_INTERVAL: Duration = versions::REFRESH;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// Competes for the cluster's Lease, and publishes the version of this process's API server.
pub struct Membership {
    identity: String,
    client: watch::Receiver<Option<Client>>,
    role: watch::Sender<LeaseRole>,
    shared: Arc<Shared>,
    /// The Lease's resource version, and when we first saw that version.
    observed: Option<(String, Instant)>,
    renewed: Instant,
    /// The resource version that our last renewal gave the Lease.
    ours: Option<String>,
    published: Option<(Version, Instant)>,
    version_checked: Option<Instant>,
}

impl Membership {
    pub(super) fn new(
        identity: &str,
        client: watch::Receiver<Option<Client>>,
        role: watch::Sender<LeaseRole>,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            identity: identity.into(),
            client,
            role,
            shared,
            observed: None,
            renewed: Instant::now(),
            ours: None,
            published: None,
            version_checked: None,
        }
    }

    /// Runs until `stop` completes, then gives the Lease up. It uses the planner's latest client.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        tokio::select! {
            () = self.compete() => {}
            () = stop => {}
        }
        let held = self.term().is_some();
        self.set_role(LeaseRole::Undecided);
        if held && let Some(writer) = self.writer() {
            timeout(RELEASE_TIMEOUT, self.release(&writer)).await.ok();
            timeout(RELEASE_TIMEOUT, writer.end_exemptions(&[]))
                .await
                .ok();
        }
    }

    fn writer(&mut self) -> Option<Writer> {
        self.client.borrow_and_update().as_ref().map(Writer::new)
    }

    fn term(&self) -> Option<CancellationToken> {
        match &*self.role.borrow() {
            LeaseRole::Holder(term) => Some(term.clone()),
            _ => None,
        }
    }

    async fn compete(&mut self) {
        loop {
            let mut pause = ROUND_INTERVAL;
            if let Some(writer) = self.writer() {
                pause = self.take_part(&writer).await;
            }
            if let Ok(Err(_planner_gone)) = timeout(pause, self.client.changed()).await {
                return;
            }
        }
    }

    /// One round, after which a standby waits for the holder to go. Returns the pause until the next.
    async fn take_part(&mut self, writer: &Writer) -> Duration {
        let began = Instant::now();
        self.version_checked
            .take_if(|at| at.elapsed() >= VERSION_INTERVAL);
        let silence = |_| Err(ApiError::NoAnswer("no answer about the Lease".into()));
        let outcome = timeout(ROUND_TIMEOUT, self.round(writer))
            .await
            .unwrap_or_else(silence);
        // If this fails, the next plan finds the exemption.
        timeout(RELEASE_TIMEOUT, writer.end_exemptions(&[]))
            .await
            .ok();
        if outcome.is_err() {
            self.version_checked = None;
        }
        let pause = match outcome {
            Ok(holder) if holder == self.identity => {
                self.renewed = began;
                self.set_role(LeaseRole::Holder(self.term().unwrap_or_default()));
                RENEW_INTERVAL
            }
            Ok(holder) => {
                self.set_role(LeaseRole::Standby {
                    holder: holder.clone(),
                });
                self.stand_by(writer, &holder).await;
                ROUND_INTERVAL
            }
            Err(_) if self.term().is_some() && self.renewed.elapsed() < RENEW_DEADLINE => {
                return RENEW_RETRY;
            }
            Err(error) => {
                self.set_role(LeaseRole::Unknown(Error::of(error)));
                return ROUND_INTERVAL;
            }
        };
        pause.saturating_sub(began.elapsed())
    }

    /// Watches the holder renew, until it stops, or our version is due again.
    async fn stand_by(&mut self, writer: &Writer, holder: &str) {
        let due = self.version_checked.unwrap_or_else(Instant::now) + VERSION_INTERVAL;
        // A watch that breaks may mean that the API server is being upgraded.
        if let Ok(Err(error)) = timeout_at(due, self.watch_renewals(writer, holder)).await
            && error.code() == 0
        {
            self.version_checked = None;
        }
    }

    async fn watch_renewals(&mut self, writer: &Writer, holder: &str) -> Result<(), ApiError> {
        let Some((version, mut since)) = self.observed.clone() else {
            return Ok(());
        };
        let name = format!("metadata.name={LEASE}");
        let mut events = writer
            .reader()
            .watch::<Lease>(LEASES, ("fieldSelector", &name), &version)
            .await?;
        while let Ok(event) = timeout_at(since + DURATION, events.next()).await {
            let lease = match event.ok_or(ApiError::NoAnswer("the watch has ended".into()))?? {
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Modified(lease) => lease,
                _ => break,
            };
            if lease.spec.and_then(|spec| spec.holder_identity).as_deref() != Some(holder) {
                break;
            }
            since = Instant::now();
            self.observed = lease
                .metadata
                .resource_version
                .map(|version| (version, since));
        }
        Ok(())
    }

    /// If the role has changed, ends the term that we held and asks for a new plan.
    fn set_role(&self, role: LeaseRole) {
        match (self.role.send_replace(role.clone()), &role) {
            (LeaseRole::Holder(_), LeaseRole::Holder(_))
            | (LeaseRole::Unknown(_), LeaseRole::Unknown(_)) => return,
            (LeaseRole::Standby { holder: old }, LeaseRole::Standby { holder })
                if old == *holder =>
            {
                return;
            }
            (LeaseRole::Holder(term), _) => {
                term.cancel();
                tracing::info!("no longer applying addons: the lease is not ours");
            }
            (_, LeaseRole::Holder(_)) => tracing::info!(
                "applying addons as {}, which holds the lease",
                self.identity
            ),
            (_, LeaseRole::Standby { holder }) => {
                tracing::info!("standing by: {holder} applies the addons")
            }
            _ => {}
        }
        self.shared.trigger.notify_one();
    }

    /// Returns who holds the Lease.
    async fn round(&mut self, writer: &Writer) -> Result<String, ApiError> {
        if self.version_checked.is_none() {
            self.publish_version(writer).await?;
            self.version_checked = Some(Instant::now());
        }
        loop {
            let was_ours = self.ours.is_some();
            match self.claim(writer).await {
                // Someone else was quicker, or has deleted the Lease: look again.
                Err(error) if error.code() == 409 || (was_ours && error.code() == 404) => {}
                other => return other,
            }
        }
    }

    async fn publish_version(&mut self, writer: &Writer) -> Result<(), ApiError> {
        let version = writer.reader().version().await?;
        if self.published.as_ref().is_some_and(|(published, at)| {
            *published == version && at.elapsed() < versions::REFRESH
        }) {
            return Ok(());
        }
        versions::publish(writer, &self.identity, &version).await?;
        self.published = Some((version, Instant::now()));
        if self.term().is_some()
            && let Err(error) = versions::forget_departed(writer).await
        {
            tracing::debug!("cannot remove the Leases of departed members: {error}");
        }
        Ok(())
    }

    /// Renews the Lease, or takes it if it is free. Returns who holds it.
    async fn claim(&mut self, writer: &Writer) -> Result<String, ApiError> {
        let path = format!("{LEASES}/{LEASE}");
        let now = MicroTime(Timestamp::now());
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": now,
        });
        if let Some(version) = self.ours.take() {
            return self.write(writer, version, spec).await;
        }
        let Some(lease) = writer.reader().get::<Lease>(&path).await? else {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": LEASE},
                "spec": spec,
            });
            writer.create(LEASES, &lease).await?;
            return Ok(self.identity.clone());
        };

        let version = lease.metadata.resource_version.unwrap_or_default();
        let held = lease.spec.unwrap_or_default();
        self.observed.take_if(|(observed, _)| *observed != version);
        let (_, since) = self
            .observed
            .get_or_insert_with(|| (version.clone(), Instant::now()));
        let holder = held.holder_identity.unwrap_or_default();
        if holder != self.identity {
            let duration = held
                .lease_duration_seconds
                .and_then(|seconds| seconds.try_into().ok())
                .map_or(DURATION, Duration::from_secs);
            if !holder.is_empty() && since.elapsed() < duration {
                return Ok(holder);
            }
            spec["acquireTime"] = json!(now);
            spec["leaseTransitions"] = held.lease_transitions.unwrap_or(0).saturating_add(1).into();
        }
        self.write(writer, version, spec).await
    }

    /// Fails with 409 unless the Lease is still at `version`.
    async fn write(
        &mut self,
        writer: &Writer,
        version: String,
        spec: Value,
    ) -> Result<String, ApiError> {
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": spec});
        self.ours = writer
            .merge(&format!("{LEASES}/{LEASE}"), &patch)
            .await?
            .resource_version;
        Ok(self.identity.clone())
    }

    async fn release(&self, writer: &Writer) -> Result<(), ApiError> {
        let path = format!("{LEASES}/{LEASE}");
        if let Some(lease) = writer.reader().get::<Lease>(&path).await?
            && lease.spec.and_then(|spec| spec.holder_identity).as_ref() == Some(&self.identity)
        {
            let patch = json!({
                "metadata": {"resourceVersion": lease.metadata.resource_version},
                "spec": {"holderIdentity": null},
            });
            writer.merge(&path, &patch).await?;
        }
        Ok(())
    }
}
