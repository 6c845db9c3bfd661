//! What maintenance does, and the executor that does it.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::{conditions::after_failed_defragmentation, plan::Job};
use crate::{
    etcd::{
        backup::block_snapshots,
        client::{Admin, Endpoint},
        disk::Layout,
        scratch::Scratch,
        state::Id,
    },
    host::HostWriter,
    reconcile::{Action, Change, Executor, Outcome, Timeout},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Far more than a full database takes. A member that dies meanwhile would otherwise be waited for
/// without end.
const JOB_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A job with the member to send it to, or a clean-up on this node.
pub enum MaintenanceAction {
    Job {
        job: Job,
        endpoint: Endpoint,
        cluster_id: Id,
    },
    ClearScratch(Layout),
}

fn describe(job: &Job) -> Change {
    match job {
        Job::Compact { revision } => Change::new(
            "compact",
            format!("compact the history before revision {revision}"),
            "etcd has raised NOSPACE",
        )
        .then("defragment each member, and disarm the alarm"),
        Job::Defragment {
            member,
            size,
            in_use,
        } => Change::new(
            "defragment",
            format!("defragment {member}"),
            format!("it uses {} of its {} KiB", in_use >> 10, size >> 10),
        ),
        Job::Disarm => Change::new(
            "disarm",
            "disarm the NOSPACE alarm",
            "every member is within its quota again",
        ),
    }
}

impl Action for MaintenanceAction {
    fn describe(&self) -> Change {
        match self {
            Self::ClearScratch(layout) => Change::new(
                "clear-scratch",
                format!("remove {} and its pod", layout.scratch()),
                "a verification or a restore was cut short",
            ),
            Self::Job { job, .. } => describe(job),
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::ClearScratch(_) => "see that kubelet runs, since it must stop the scratch pod: \
                 systemctl status kubelet"
                .to_owned(),
            Self::Job {
                job: Job::Defragment { member, .. },
                ..
            } => after_failed_defragmentation(member),
            Self::Job { .. } => "see which member is in trouble: kubeboot etcd members".to_owned(),
        }
    }

    /// A defragmentation first waits for a backup, however large.
    fn timeout(&self) -> Timeout {
        Timeout::Unlimited
    }
}

/// The writing side of the maintenance loop.
pub struct MaintenanceExecutor(pub HostWriter);

impl Executor<MaintenanceAction> for MaintenanceExecutor {
    async fn execute(&self, action: &MaintenanceAction) -> Result<Outcome> {
        match action {
            MaintenanceAction::ClearScratch(layout) => {
                // Taking the scratch space clears it.
                Scratch::acquire(&self.0, layout).await?;
            }
            MaintenanceAction::Job {
                job,
                endpoint,
                cluster_id,
            } => run(job, endpoint, *cluster_id).await?,
        }
        Ok(Outcome::Done)
    }
}

async fn run(job: &Job, endpoint: &Endpoint, cluster_id: Id) -> Result<()> {
    // A defragmentation waits for any open snapshot, and the member serves nothing meanwhile.
    let held = if matches!(job, Job::Defragment { .. }) {
        Some(block_snapshots().await)
    } else {
        None
    };
    let admin = timeout(CONNECT_TIMEOUT, Admin::connect(endpoint, cluster_id))
        .await
        .context("etcd does not answer")??;
    // Other clusters' backups must not wait for this one's defragmentation.
    drop(held);
    let request = async {
        match job {
            Job::Compact { revision } => admin.compact(*revision).await,
            Job::Defragment { .. } => admin.defragment().await,
            Job::Disarm => admin.disarm_no_space().await,
        }
    };
    timeout(JOB_TIMEOUT, request)
        .await
        .context("etcd has not finished")?
}
