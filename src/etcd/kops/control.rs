//! The loop that reads kops' cluster spec, and keeps the control files safe for a real etcd-manager.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use semver::Version;
use serde::Deserialize;
use tokio::{sync::watch, time::timeout};

use crate::{
    etcd::{
        backup::archive::{BackupStore, BackupStoreWriter, Control, QueuedCommand},
        pod::child::program,
        state::{parse_version, version::bundled_image},
    },
    host::blocking,
    model::{ClusterKey, DnsName, KopsSpec},
    reconcile::{
        Action, Assessment, Change, Condition, Executor, Outcome, Plan, Planner, Subject, changed,
        publish,
    },
};

/// Commands wait for this loop, and must work while the store is down.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// The reading side of the loop.
pub struct ControlPlanner {
    pub store: BackupStore,
    pub cluster: DnsName,
    /// The clusters that have data on this node.
    pub founded: watch::Receiver<BTreeSet<ClusterKey>>,
    /// To the controller.
    pub spec: watch::Sender<Result<KopsSpec, String>>,
}

/// Writes `etcd-cluster-created`.
pub struct MarkCreated(String);

/// What the control files say, or what is wrong with them.
#[derive(Debug, thiserror::Error)]
pub enum ControlCondition {
    #[error("kops asks for {0} members of etcd {1}")]
    Spec(usize, Version),
    #[error("for the backup store; until it answers, the size and the version stay: {0}")]
    Unread(String),
    #[error("{0}")]
    BadSpec(String),
    #[error("kops asks for etcd {version}, but {problem}")]
    NotBundled { version: Version, problem: String },
    #[error("{} is queued for etcd-manager, and kubeboot does not run it", .command.url)]
    Queued {
        command: QueuedCommand,
        key: ClusterKey,
        cluster: DnsName,
    },
}

/// kops' `etcd-cluster-spec`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpecFile {
    #[serde(alias = "member_count")]
    member_count: usize,
    #[serde(alias = "etcd_version")]
    etcd_version: String,
}

pub(super) fn parse_spec(text: Option<&str>) -> Result<(usize, Version)> {
    let file: SpecFile = serde_json::from_str(text.context("it does not exist")?)?;
    let version = parse_version(file.etcd_version.trim());
    let version =
        version.ok_or_else(|| anyhow!("\"{:.40}\" is not a version", file.etcd_version))?;
    Ok((file.member_count, version))
}

/// How many members kops' spec in the store asks for.
pub async fn member_count(store: &BackupStore) -> Result<usize> {
    let read = async {
        let text = timeout(STORE_TIMEOUT, store.cluster_spec()).await;
        parse_spec(text.context("the store does not answer")??.as_deref())
    };
    let spec = read.await;
    let (count, _) = spec.with_context(|| format!("{store}/control/etcd-cluster-spec"))?;
    Ok(count)
}

impl ControlPlanner {
    /// Tells the controller what the spec says, and gives that as a row.
    async fn follow_spec(&self, control: &Control) -> Result<ControlCondition> {
        let (member_count, version) = match parse_spec(control.spec.as_deref()) {
            Ok(spec) => spec,
            Err(error) => {
                let problem = format!("{}/control/etcd-cluster-spec: {error:#}", self.store);
                publish(&self.spec, Err(problem.clone()));
                return Ok(ControlCondition::BadSpec(problem));
            }
        };
        let wanted = version.clone();
        let found = blocking(move || program(&wanted, "etcd")).await;
        let image = bundled_image(&version).ok().filter(|_| found.is_ok());
        publish(
            &self.spec,
            Ok(KopsSpec {
                member_count,
                image,
            }),
        );
        Ok(match found {
            Ok(_) => ControlCondition::Spec(member_count, version),
            Err(error) => ControlCondition::NotBundled {
                version,
                problem: format!("{error:#}"),
            },
        })
    }
}

impl Planner for ControlPlanner {
    type Action = MarkCreated;
    type Condition = ControlCondition;
    const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15));

    async fn plan(&mut self) -> Result<Plan<MarkCreated, ControlCondition>> {
        let key = &self.store.key;
        let subject = || Subject::Kops(key.clone());
        let has_data = self.founded.borrow_and_update().contains(key);
        let read = timeout(STORE_TIMEOUT, self.store.control()).await;
        let control = match read.context("it does not answer").flatten() {
            Ok(control) => control,
            Err(error) => {
                let condition = ControlCondition::Unread(format!("{error:#}"));
                return Ok(Plan::noting(subject(), condition));
            }
        };
        let mut plan = Plan::noting(subject(), self.follow_spec(&control).await?);
        if has_data && !control.is_created {
            plan.act(subject(), MarkCreated(self.store.to_string()));
        }
        for command in control.commands {
            let queued = ControlCondition::Queued {
                command,
                key: key.clone(),
                cluster: self.cluster.clone(),
            };
            plan.note(subject(), queued);
        }
        Ok(plan)
    }

    async fn triggered(&mut self) {
        changed(&mut self.founded).await;
    }
}

impl Action for MarkCreated {
    fn describe(&self) -> Change {
        Change::new(
            "write",
            format!("write {}/control/etcd-cluster-created", self.0),
            "without it, etcd-manager would found an empty cluster",
        )
    }

    fn remedy(&self) -> String {
        "let this node write to the backup store, and start no etcd-manager until it has".to_owned()
    }
}

impl Condition for ControlCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Spec(..) => Assessment::Ok,
            Self::Unread(_) => Assessment::Waiting(None),
            Self::BadSpec(_) => {
                Assessment::blocked("run `kops update cluster --yes`, which writes it")
            }
            Self::NotBundled { .. } => Assessment::blocked(
                "roll this master, if kops has changed the pod; or name a version that kops bundles",
            ),
            Self::Queued {
                command,
                key,
                cluster,
            } => {
                let delete =
                    "delete that file before any etcd-manager starts, or it would run then";
                Assessment::Blocked(match command.backup {
                    Some(name) => format!(
                        "{delete}; to restore: kubeboot backup restore {key} {name} --confirm {cluster}"
                    ),
                    None => delete.to_owned(),
                })
            }
        }
    }
}

/// The writing side of the loop.
pub struct ControlExecutor(pub BackupStoreWriter);

impl Executor<MarkCreated> for ControlExecutor {
    async fn execute(&self, _: &MarkCreated) -> Result<Outcome> {
        self.0.mark_created(Timestamp::now()).await?;
        Ok(Outcome::Done)
    }
}
