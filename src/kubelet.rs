//! The loop that starts kubelet's unit once the volumes are mounted, as protokube does.

use std::collections::BTreeMap;

use anyhow::Result;
use tokio::sync::watch;

use crate::{
    host::{Host, HostWriter, PUBLIC, blocking},
    model::{HostPath, VolumeId, VolumeState},
    reconcile::{Action, Change, Condition, Executor, Plan, Planner, State, changed},
};

pub const SUBJECT: &str = "kubelet";
const UNIT: &str = "kubelet.service";
/// It is started once for each boot, so that an operator who stops it is not overruled.
const STAMP: &str = "/run/kubeboot/started-kubelet";

pub struct KubeletPlanner {
    pub host: Host,
    /// `None` on a worker, which has no volume to wait for.
    pub volumes: Option<watch::Receiver<BTreeMap<VolumeId, VolumeState>>>,
}

pub struct StartKubelet;

#[derive(Debug, thiserror::Error)]
pub enum KubeletCondition {
    #[error("for the volumes, before starting {UNIT}")]
    ForVolumes,
    #[error("{UNIT} is {0}, so it is not started")]
    NoUnit(String),
}

/// The unit's load state, if it is for us to start.
fn awaiting_start(host: &Host) -> Result<Option<String>> {
    if !host.exists(&HostPath::new("/run/systemd/system"))? || host.exists(&HostPath::new(STAMP))? {
        return Ok(None);
    }
    let shown = host
        .query("systemctl", &["show", "--property=LoadState,InactiveExitTimestampMonotonic", UNIT])?
        .expect(&[0])?
        .stdout;
    let property = |name: &str| {
        shown.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default().to_owned()
    };
    Ok((property("InactiveExitTimestampMonotonic") == "0").then(|| property("LoadState")))
}

impl Planner for KubeletPlanner {
    type Action = StartKubelet;
    type Condition = KubeletCondition;

    async fn plan(&mut self) -> Result<Plan<StartKubelet, KubeletCondition>> {
        // A volume that is stuck must not keep the others' etcd from starting.
        let are_mounted = self.volumes.as_mut().is_none_or(|volumes| {
            let states = volumes.borrow_and_update();
            states.values().any(|state| state.mount().is_some())
                && !states.values().any(|state| *state == VolumeState::Coming)
        });
        let (host, mut plan) = (self.host.clone(), Plan::default());
        match blocking(move || awaiting_start(&host)).await? {
            None => {}
            Some(state) if state != "loaded" => plan.note(SUBJECT, KubeletCondition::NoUnit(state)),
            Some(_) if are_mounted => plan.act(SUBJECT, StartKubelet),
            Some(_) => plan.note(SUBJECT, KubeletCondition::ForVolumes),
        }
        Ok(plan)
    }

    async fn triggered(&mut self) {
        match &mut self.volumes {
            Some(volumes) => changed(volumes).await,
            None => std::future::pending().await,
        }
    }
}

impl Action for StartKubelet {
    fn describe(&self) -> Change {
        Change::new("start-kubelet", format!("start {UNIT}"), "it has not run since the boot, and waits for no volume")
    }
}

impl Condition for KubeletCondition {
    fn state(&self) -> State {
        if matches!(self, Self::ForVolumes) { State::Waiting } else { State::Skipped }
    }

    fn remedy(&self) -> Option<String> {
        matches!(self, Self::NoUnit(_))
            .then(|| "if something else starts kubelet, set --start-kubelet=false".to_owned())
    }
}

impl Executor<StartKubelet> for HostWriter {
    async fn execute(&self, _: &StartKubelet) -> Result<()> {
        let writer = self.clone();
        blocking(move || {
            writer.run("systemctl", &["start", "--no-block", UNIT])?.expect(&[0])?;
            writer.write(&HostPath::new(STAMP), b"", PUBLIC)
        })
        .await
    }
}
