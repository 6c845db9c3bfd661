//! Kubernetes objects as they were: `kubeboot backup get`.
//!
//! The point is restored into scratch space, and an API server of its own reads it there. So every
//! kind reads as it does from the cluster, and nothing live is asked or changed.

mod deletions;
mod kinds;
mod manifest;
mod query;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
pub use query::{Query, Selector};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::{deletions::Deletions, kinds::Kind};
use super::{
    Inspection,
    backup::archive::{
        BackupStore,
        stream::{History, Point, Recipe, Selection, Target},
    },
    decide::image_for_restore,
    scratch::{ApiServerSpec, Scratch, ScratchSpec, keeping_leases},
    state::check_can_read,
};
use crate::{
    host::{HostWriter, blocking},
    model::Image,
    static_pod::ApiServerPod,
};

/// For the agent to store a piece that is due.
const STORE_GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_secs(1);

/// An object, ready for `kubectl apply`.
pub struct Object {
    pub manifest: Value,
    /// When it was next deleted, if the stream shows that.
    pub deleted: Option<Point>,
}

/// Reads objects out of one cluster's backups.
pub struct Reader {
    pub inspection: Inspection,
    pub store: BackupStore,
    pub writer: HostWriter,
    /// `None` takes that of this master's API server.
    pub api_server_image: Option<Image>,
    /// How often the agents store changes, if they do.
    pub change_interval: Option<Duration>,
}

/// What one look at one point has come to.
enum Look {
    /// This many objects were printed.
    Done(usize),
    /// The object is not there, and was last deleted at this point.
    Deleted(Point),
    /// The namespace was being emptied, since this time.
    Terminating(Timestamp),
}

/// Takes each object as it is read.
pub type OnObject<'a> = dyn FnMut(Object) -> Result<()> + 'a;

impl Reader {
    /// Gives the number of objects. With no selection it reads the last write or, if what is asked
    /// for has been deleted, the point just before that.
    pub async fn read(
        &self,
        query: &Query,
        selection: Option<Selection>,
        found: &mut OnObject<'_>,
    ) -> Result<usize> {
        if !matches!(selection, Some(Selection::Backup(_))) {
            self.wait_for_stream().await?;
        }
        let catalog = self.store.catalog().await?;
        let history = self.store.history(&catalog).await?;
        let may_go_back = selection.is_none();
        let mut selection = selection.unwrap_or(Selection::Point(Target::Newest));
        let live = self.inspection.seen.live_point();
        // A namespace takes three looks: it is gone, it is being emptied, and it is whole.
        for _ in 0..3 {
            let recipe = self
                .store
                .recipe(&catalog, &history, selection, live)
                .await?;
            let spec = self.api_server_spec(&recipe).await?;
            let scratch = Scratch::acquire(&self.writer, &self.inspection.seen.layout).await?;
            let source = Source {
                recipe: &recipe,
                history: &history,
                spec,
            };
            let look = self
                .look(&scratch, &source, query, may_go_back, found)
                .await;
            let cleared = scratch.clear().await;
            let earlier = match look.and_then(|look| cleared.map(|()| look))? {
                Look::Done(count) => return Ok(count),
                Look::Deleted(point) if may_go_back => {
                    info!("{query} was deleted at {point}; reading it as it was before");
                    Target::Revision(point.revision - 1)
                }
                Look::Deleted(point) => bail!(
                    "{query} was deleted at {point}; for how it was before that, leave out --at and --revision, or pass --revision {}",
                    point.revision - 1
                ),
                Look::Terminating(since) => {
                    info!("the deletion of {query} began at {since}; reading it as it was before");
                    Target::Time(since - SignedDuration::from_millis(1))
                }
            };
            selection = Selection::Point(earlier);
        }
        bail!("{query} was deleted and made again several times; name a time with --at")
    }

    /// Whoever has just deleted something must not be shown the object as it was some seconds earlier.
    async fn wait_for_stream(&self) -> Result<()> {
        let (Some((cluster_id, live)), Some(interval)) =
            (self.inspection.seen.live_point(), self.change_interval)
        else {
            return Ok(());
        };
        if self.store.owner().is_none() {
            return Ok(());
        }
        let deadline = Instant::now() + interval + STORE_GRACE;
        loop {
            let history = self.store.history(&self.store.catalog().await?).await?;
            if history
                .spans
                .iter()
                .any(|span| span.cluster_id == cluster_id && span.end.revision >= live.revision)
            {
                return Ok(());
            }
            if Instant::now() > deadline {
                warn!(
                    "the store lacks the cluster's latest writes, so those are left out; see `kubeboot status`"
                );
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    async fn api_server_spec(&self, recipe: &Recipe) -> Result<ApiServerSpec> {
        let host = self.writer.host().clone();
        let model = blocking(move || ApiServerPod::read(&host)).await?;
        let own_image = model
            .as_ref()
            .and_then(|pod| pod.container["image"].as_str()?.parse().ok());
        let image = self.api_server_image.clone().or(own_image).context(
            "this master has no static pod of an API server; pass --api-server-image, such as registry.k8s.io/kube-apiserver:v1.34.3",
        )?;
        // The backup's own comes first, since a key may have been dropped since.
        let mut encryption_config = None;
        if recipe.backup.is_encrypted() {
            let keys = self.store.cluster_keys(recipe.backup.name).await?;
            encryption_config = keys.encryption_config_text().cloned();
        }
        if encryption_config.is_none()
            && let Some(pod) = &model
            && let Some(path) = pod.encryption_config()?
        {
            let host = self.writer.host().clone();
            encryption_config = blocking(move || host.read_text(&path)).await?;
        }
        Ok(ApiServerSpec {
            image,
            model,
            encryption_config,
        })
    }

    async fn serve(&self, scratch: &Scratch, source: &Source<'_>) -> Result<kube::Client> {
        let backup = &source.recipe.backup;
        let image = image_for_restore(&self.inspection.seen.view);
        check_can_read(&image, backup.etcd_version.as_deref()).map_err(anyhow::Error::msg)?;
        info!("restoring backup {} into scratch space", backup.name);
        let snapshot = scratch.fetch(&self.store, backup).await?;
        let etcd = scratch
            .serve(&ScratchSpec::throwaway(image, snapshot))
            .await?;
        let session = etcd.session().await?;
        let replay = scratch.follow(&session, &self.store, source.recipe);
        keeping_leases(&session, replay).await?;
        info!("starting an API server on it");
        scratch.serve_api(&etcd, &source.spec).await
    }

    async fn look(
        &self,
        scratch: &Scratch,
        source: &Source<'_>,
        query: &Query,
        may_go_back: bool,
        found: &mut OnObject<'_>,
    ) -> Result<Look> {
        let client = self.serve(scratch, source).await?;
        let kinds = query.kinds(&kinds::discover(&client).await?)?;
        let deletions = Deletions::new(
            &self.store,
            source.history,
            source.recipe,
            source.spec.prefix(),
        );

        if let Some((kind, name)) = query.subject(&kinds) {
            let namespace = query.namespace_for(kind);
            let Some(object) = kind.get(&client, namespace, name).await? else {
                let deleted = deletions.last_before(kind, namespace, name).await?;
                let place = match namespace {
                    Some(implied) if query.namespace.is_none() => {
                        format!(" in namespace {implied}")
                    }
                    _ => String::new(),
                };
                return deleted.map(Look::Deleted).with_context(|| {
                    format!(
                        "there was no {query}{place} at that point, and no deletion of it is known; if it \
                         was lost in a restore, name a time from before that with --at"
                    )
                });
            };
            let since = object["metadata"]["deletionTimestamp"].as_str();
            if let Some(since) = since.and_then(|text| text.parse().ok())
                && query.is_whole_namespace()
            {
                if may_go_back {
                    return Ok(Look::Terminating(since));
                }
                warn!(
                    "{query} was being deleted, and part of it may be gone; pass a time before {since}"
                );
            }
        }

        let later = deletions.after(query).await.unwrap_or_else(|error| {
            warn!("later deletions are not shown: {error:#}");
            Default::default()
        });
        let mut count = 0;
        for kind in &kinds {
            let mut print = |object: Value| {
                if !query.wants(kind, &object) {
                    return Ok(());
                }
                count += 1;
                let deleted = deletions.of(&later, kind, &object["metadata"]);
                found(Object {
                    manifest: manifest::for_apply(kind, object),
                    deleted,
                })
            };
            read_kind(&client, query, kind, &mut print).await?;
        }
        Ok(Look::Done(count))
    }
}

/// One point, and what it takes to read it.
struct Source<'a> {
    recipe: &'a Recipe,
    history: &'a History,
    spec: ApiServerSpec,
}

async fn read_kind(
    client: &kube::Client,
    query: &Query,
    kind: &Kind,
    found: &mut dyn FnMut(Value) -> Result<()>,
) -> Result<()> {
    let namespace = query.namespace_for(kind);
    match query.name_for(kind) {
        Some(name) => kind
            .get(client, namespace, name)
            .await?
            .map_or(Ok(()), found),
        None => kind.list(client, namespace, found).await,
    }
}
