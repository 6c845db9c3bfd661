//! The loop that pulls images at boot, beside the work on disks, so that kubelet finds them there.
//!
//! It only saves time. kubelet pulls whatever is still missing, and a failure here holds nothing up.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    time::Duration,
};

use anyhow::Result;
use futures::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::{
    cri::{Runtime, RuntimeWriter},
    host::{Host, HostWriter},
    model::Image,
    reconcile::{
        Action, Assessment, Change, Condition, Executor, Outcome, Plan, Planner, Subject, Timeout,
    },
};

/// The runtime may start after the agent does. Later than this, a pull is no longer ahead of need.
const RUNTIME_WAIT: Duration = Duration::from_secs(120);
const RUNTIME_POLL: Duration = Duration::from_millis(500);

/// Finds the images that this boot will need.
pub type FindImages = BoxFuture<'static, BTreeSet<Image>>;

/// The reading side of the loop.
pub struct ImagePlanner {
    host: Host,
    find: Option<FindImages>,
    /// Those that are neither known to be there nor tried yet.
    remaining: BTreeSet<Image>,
    /// The runtime's reason for each pull that failed, until that image is there.
    failed: BTreeMap<Image, String>,
    started: Instant,
}

impl ImagePlanner {
    pub fn new(host: Host, find: FindImages) -> Self {
        Self {
            host,
            find: Some(find),
            remaining: BTreeSet::new(),
            failed: BTreeMap::new(),
            started: Instant::now(),
        }
    }

    async fn drop_those_present(&mut self) -> Result<()> {
        let runtime = Runtime::find(&self.host).await?;
        let mut images = self.remaining.clone();
        images.extend(self.failed.keys().cloned());
        for image in images {
            if runtime.has_image(&image).await? {
                self.remaining.remove(&image);
                self.failed.remove(&image);
            }
        }
        Ok(())
    }
}

/// The one action of this loop.
pub struct Pull(Image);

/// kubelet tells only the API server why a pull fails, and at a first boot there is none.
#[derive(Debug, thiserror::Error)]
#[error("cannot pull {0}: {1}")]
pub struct NotPulled(Image, String);

impl Condition for NotPulled {
    fn assess(&self) -> Assessment {
        Assessment::skipped("if a pod waits for it, check its name and the way to its registry")
    }
}

impl Planner for ImagePlanner {
    type Action = Pull;
    type Condition = NotPulled;

    async fn plan(&mut self) -> Result<Plan<Pull, NotPulled>> {
        if let Some(find) = self.find.take() {
            self.remaining = find.await;
        }
        let mut plan = Plan::default();
        if self.remaining.is_empty() && self.failed.is_empty() {
            return Ok(plan);
        }
        if self.drop_those_present().await.is_ok() {
            for image in &self.remaining {
                plan.act(Subject::Images, Pull(image.clone()));
            }
        } else if self.started.elapsed() > RUNTIME_WAIT {
            self.remaining.clear();
        }
        for (image, why) in &self.failed {
            plan.note(Subject::Images, NotPulled(image.clone(), why.clone()));
        }
        Ok(plan)
    }

    fn executed(&mut self, Pull(image): &Pull, result: &Result<Outcome>) {
        self.remaining.remove(image);
        if let Ok(Outcome::Warning(why)) = result {
            self.failed.insert(image.clone(), why.clone());
        }
    }

    async fn triggered(&mut self) {
        if self.remaining.is_empty() {
            pending().await
        }
        sleep(RUNTIME_POLL).await;
    }
}

impl Action for Pull {
    fn describe(&self) -> Change {
        Change::new("pull", format!("pull {}", self.0), "it will soon be needed")
    }

    fn remedy(&self) -> String {
        "none is needed: kubelet pulls it too".to_owned()
    }

    fn timeout(&self) -> Timeout {
        Timeout::Within(Duration::from_secs(300))
    }
}

impl Executor<Pull> for HostWriter {
    async fn execute(&self, Pull(image): &Pull) -> Result<Outcome> {
        let pull = async { RuntimeWriter::find(self).await?.pull(image).await };
        Ok(match pull.await {
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Warning(format!("{error:#}")),
        })
    }
}
