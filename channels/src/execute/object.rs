//! Applies or deletes one object.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::poll::Poll;
use super::refusal::{is_about_immutable_fields, rejected_fields};
use super::{Throttle, pki, refusal, rewrite};
use crate::api::{ApiError, Writer};
use crate::format::manifest::RECREATE_ANNOTATION;
use crate::object::{items, text};
use crate::observe::live::{Live, PRUNE_ANNOTATION};
use crate::observe::targets::Role;
use crate::ownership;
use crate::plan::{Apply, ApplyReason, Cause, Job, Prune};
use crate::state::Stamp;

/// With `--apiserver-count` above 1, a CRD takes 5 s by design.
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(30);
const DELETION_TIMEOUT: Duration = Duration::from_secs(30);
/// An established CRD may take a moment more to be served.
const SERVING_TIMEOUT: Duration = Duration::from_secs(3);
const ADOPTION_TRIES: usize = 5;
const MAX_DROPPED_VERSIONS: usize = 5;

/// Applies one object and returns its stamp. For a CRD, it waits until that is established.
pub(super) async fn apply(
    writer: &Writer,
    throttle: &Throttle,
    job: &Job,
    apply: &Apply,
) -> Result<Stamp, String> {
    let applier = ObjectApplier { writer, apply };
    let applied = async {
        // Boxed when its turn comes, since hundreds of these wait side by side.
        let metadata = throttle
            .request(async { Box::pin(applier.put(job)).await })
            .await?;
        if apply.target.id.kind.is_crd() {
            Box::pin(applier.established()).await?;
        }
        tracing::debug!("{}: {} {}", job.addon.name, apply.verb(), apply.target.id);
        anyhow::Ok(ownership::stamp(&metadata))
    };
    applied.await.map_err(|error| format!("{error:#}"))
}

/// Deletes one object, unless another has taken its name since the plan.
pub(super) async fn prune(writer: &Writer, prune: &Prune) -> Result<(), String> {
    let deleted = writer
        .delete(&prune.resource.path(&prune.id), &prune.uid)
        .await;
    deleted.map_err(|error| format!("pruning {}: {error}", prune.id))?;
    tracing::info!("pruned {}", prune.id);
    Ok(())
}

/// The requests that it takes to apply one object.
struct ObjectApplier<'a> {
    writer: &'a Writer,
    apply: &'a Apply,
}

impl ObjectApplier<'_> {
    fn path(&self) -> String {
        self.apply.resource.path(&self.apply.target.id)
    }

    fn collection(&self) -> String {
        self.apply
            .resource
            .collection(&self.apply.target.id.namespace)
    }

    /// Applies the object. If that fails after an adoption, the adoption is rolled back.
    async fn put(&self, job: &Job) -> Result<ObjectMeta> {
        if self.apply.target.role == Role::Pki {
            return self.create_pki(&job.addon.name).await;
        }
        let mut adopted = None;
        let result = self.put_adopting(job, &mut adopted).await;
        // Left under our name, someone else's object could later be pruned as ours.
        if result.is_err()
            && let Some(before) = adopted
        {
            let undo =
                json!({"metadata": {"uid": before.uid, "managedFields": before.managed_fields}});
            if let Err(error) = self.writer.merge(&self.path(), &undo).await {
                tracing::warn!(
                    "cannot hand {} back to kubectl: {}",
                    self.apply.target.id,
                    self.explain(&error)
                );
            }
        }
        result
    }

    /// `adopted` receives the metadata from before an adoption that precedes the apply.
    async fn put_adopting(
        &self,
        job: &Job,
        adopted: &mut Option<ObjectMeta>,
    ) -> Result<ObjectMeta> {
        if let ApplyReason::Differs {
            live, adopt: true, ..
        } = &self.apply.why
        {
            *adopted = Some(live.metadata.clone());
            self.adopt(live.metadata.clone()).await?;
        }
        if rewrite::displaces(self.apply) {
            let replaced = rewrite::replace(self.writer, self.apply, &[]).await;
            replaced.map_err(|error| self.explain(&error))?;
        }
        let mut sent = self.until_served(|| self.send()).await;
        // A field that kubectl left may be what makes it invalid.
        if matches!(self.apply.why, ApplyReason::Unread)
            && sent.as_ref().is_err_and(|error| error.code() == 422)
            && let Ok(Some(live)) = self.writer.reader().metadata(&self.path()).await
            && ownership::applied_client_side(&live)
        {
            *adopted = Some(live.clone());
            self.adopt(live).await?;
            sent = self.send().await;
        }
        let metadata = match self.clear_the_way(sent).await {
            Err(error) if is_about_immutable_fields(&error) => self.recreate(job, &error).await?,
            other => other.map_err(|error| self.explain(&error))?,
        };
        *adopted = None;
        let metadata = rewrite::disown(self.writer, &self.path(), metadata)
            .await
            .map_err(|error| self.explain(&error))?;
        anyhow::ensure!(
            metadata.deletion_timestamp.is_none(),
            "it is being deleted; try again once it has gone"
        );
        // An object with no managedFields shows who applied it only after our first apply.
        if job.cause != Cause::Drift && ownership::applied_client_side(&metadata) {
            self.adopt(metadata).await?;
            return self.send().await.map_err(|error| self.explain(&error));
        }
        Ok(metadata)
    }

    /// Applies again, if what was in the way can be removed. Otherwise the refusal stands.
    async fn clear_the_way(
        &self,
        mut sent: Result<ObjectMeta, ApiError>,
    ) -> Result<ObjectMeta, ApiError> {
        for _ in 0..MAX_DROPPED_VERSIONS {
            match &sent {
                Err(error)
                    if refusal::is_about_dropped_version(error)
                        && rewrite::update_versions(
                            self.writer,
                            self.apply,
                            &error.to_string(),
                        )
                        .await? =>
                {
                    sent = self.send().await
                }
                _ => break,
            }
        }
        let Err(error) = &sent else { return sent };
        let may_exist = !matches!(self.apply.why, ApplyReason::Missing);
        if error.code() != 422
            || !may_exist
            || is_about_immutable_fields(error)
            || self.apply.target.id.kind.is_secret()
        {
            return sent;
        }
        match rewrite::replace(self.writer, self.apply, &refusal::invalid_fields(error)).await {
            Ok(true) => {
                tracing::info!(
                    "{}: reset what was in the way of {}",
                    self.apply.target.id,
                    rejected_fields(error)
                );
                self.send().await
            }
            _ => sent,
        }
    }

    async fn send(&self) -> Result<ObjectMeta, ApiError> {
        self.writer
            .apply(&self.path(), &self.apply.target.object.json)
            .await
    }

    /// Retries on "not found" for a moment, if the kind's CRD was only just applied.
    async fn until_served<F: Future<Output = Result<ObjectMeta, ApiError>>>(
        &self,
        send: impl Fn() -> F,
    ) -> Result<ObjectMeta, ApiError> {
        let mut poll = Poll::until(SERVING_TIMEOUT);
        loop {
            match send().await {
                Err(error)
                    if error.code() == 404 && !self.apply.target.served && poll.again().await => {}
                other => return other,
            }
        }
    }

    async fn create_pki(&self, addon: &str) -> Result<ObjectMeta> {
        let mut object = self.apply.target.object.value();
        if self.apply.target.id.kind.is_secret() {
            object["stringData"] = pki::new_ca(addon)?;
        }
        let collection = self.collection();
        match self
            .until_served(|| self.writer.create(&collection, &object))
            .await
        {
            Err(error) if error.code() == 409 => Ok(ObjectMeta::default()),
            other => other.map_err(|error| self.explain(&error)),
        }
    }

    /// Takes over the fields of client-side kubectl.
    async fn adopt(&self, mut metadata: ObjectMeta) -> Result<()> {
        for _ in 0..ADOPTION_TRIES {
            let Some(patch) = ownership::adoption(&metadata) else {
                return Ok(());
            };
            match self.writer.merge(&self.path(), &patch).await {
                Err(error) if error.code() == 409 => {
                    let current = self.writer.reader().metadata(&self.path()).await?;
                    metadata = current.unwrap_or_default();
                }
                other => {
                    return other.map(drop).map_err(|error| {
                        self.explain(&error).context("taking it over from kubectl")
                    });
                }
            }
        }
        bail!("it keeps changing while it is taken over from kubectl")
    }

    /// Deletes the object and creates it again, if everything allows that.
    async fn recreate(&self, job: &Job, refusal: &ApiError) -> Result<ObjectMeta> {
        let object = &self.apply.target.object;
        let path = self.path();
        let reader = self.writer.reader();
        if !object.recreate {
            let remedy = format!(
                "delete the object, or annotate it {RECREATE_ANNOTATION}: \"true\" in the manifest"
            );
            bail!(
                "{} cannot be changed in place: {remedy}",
                rejected_fields(refusal)
            );
        }
        if job.spares_data && self.apply.target.id.kind.may_lead_to_data() {
            bail!(
                "{} cannot be changed in place, and a rollback deletes nothing that may lead to data",
                rejected_fields(refusal)
            );
        }
        if !job.may_delete {
            bail!(
                "{} cannot be changed in place, and only a verified manifest may recreate it",
                rejected_fields(refusal)
            );
        }
        let old = reader.metadata(&path).await?;
        if old
            .as_ref()
            .is_some_and(|old| Live::of(old).prunable == Some(false))
        {
            bail!(
                "{} cannot be changed in place, and its annotation {PRUNE_ANNOTATION} keeps it",
                rejected_fields(refusal)
            );
        }
        let dry_run = self
            .writer
            .dry_run_create(&self.collection(), &object.json)
            .await;
        dry_run
            .map_err(|error| self.explain(&error))
            .context("not recreated, since its replacement would be refused")?;
        if let Some(uid) = old.and_then(|old| old.uid) {
            tracing::info!(
                "recreating {}, since {} cannot be changed in place",
                self.apply.target.id,
                rejected_fields(refusal)
            );
            self.writer.delete(&path, &uid).await?;
            let mut poll = Poll::until(DELETION_TIMEOUT);
            while reader
                .metadata(&path)
                .await?
                .is_some_and(|old| old.uid.as_ref() == Some(&uid))
            {
                anyhow::ensure!(
                    poll.again().await,
                    "deleted to be recreated, but its finalizers have not let it go"
                );
            }
        }
        self.send().await.map_err(|error| self.explain(&error))
    }

    async fn established(&self) -> Result<()> {
        let path = self.path();
        let reader = self.writer.reader();
        let mut poll = Poll::until(ESTABLISH_TIMEOUT);
        loop {
            let crd: WithStatus = reader.get(&path).await?.context("it was deleted at once")?;
            for condition in items(&crd.status, "/conditions") {
                match (text(condition, "/type"), text(condition, "/status")) {
                    ("Established", "True") => return Ok(()),
                    ("NamesAccepted", "False") => bail!(
                        "its names are not accepted: {}",
                        text(condition, "/message")
                    ),
                    _ => {}
                }
            }
            anyhow::ensure!(
                poll.again().await,
                "not established after {} s",
                ESTABLISH_TIMEOUT.as_secs()
            );
        }
    }

    /// Words an error for users. For a Secret it withholds the message, in which the server or a
    /// webhook may quote a value.
    fn explain(&self, error: &ApiError) -> anyhow::Error {
        let ApiError::Refused(status) = error else {
            return anyhow!("{error}");
        };
        let about_access = status.code == 404 || status.message.contains("is forbidden: User");
        if !self.apply.target.id.kind.is_secret() || about_access {
            return anyhow!("{error}");
        }
        anyhow!(
            "refused with status {} over {} (the message is withheld, \
             since it may quote the Secret)",
            status.code,
            rejected_fields(error)
        )
    }
}

/// Any object, of which only the status is kept.
#[derive(serde::Deserialize)]
struct WithStatus {
    #[serde(default)]
    status: Value,
}
