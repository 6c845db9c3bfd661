//! The loop that starts kubelet's unit once the volumes are mounted, as protokube does.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use tokio::{sync::watch, time::Instant};

use crate::{
    host::{Host, HostWriter, PUBLIC, SerialBlocking, blocking},
    model::{HostPath, VolumeId, VolumeState},
    reconcile::{
        Action, Assessment, Change, Condition, Executor, Outcome, Plan, Planner, Subject, changed,
    },
};

const UNIT: &str = "kubelet.service";
/// It is started once for each boot, so that an operator who stops it is not overruled.
const STAMP: &str = "/run/kubeboot/started-kubelet";
/// How long the volumes that are mounted wait for those that may yet come.
const TIMEOUT: Duration = Duration::from_secs(120);

type Volumes = BTreeMap<VolumeId, VolumeState>;

pub struct KubeletPlanner {
    host: Host,
    /// `None` on a worker.
    volumes: Option<watch::Receiver<Volumes>>,
    first_mount: Option<Instant>,
    /// Nothing is left to do until the next boot.
    is_done: bool,
    /// A systemd that hangs ties up one thread, and not one for each pass.
    serial: SerialBlocking,
}

impl KubeletPlanner {
    pub fn new(host: Host, volumes: Option<watch::Receiver<Volumes>>) -> Self {
        Self {
            host,
            volumes,
            first_mount: None,
            is_done: false,
            serial: SerialBlocking::default(),
        }
    }

    /// A volume that is stuck must not keep the others' etcd from starting.
    fn has_waited_for_volumes(&mut self) -> bool {
        let Some(volumes) = &mut self.volumes else {
            return true;
        };
        let states = volumes.borrow_and_update();
        if !states.values().any(|state| state.mount().is_some()) {
            return false;
        }
        let waited = self.first_mount.get_or_insert_with(Instant::now).elapsed();
        waited >= TIMEOUT || !states.values().any(|state| *state == VolumeState::Coming)
    }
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
        .query(
            "systemctl",
            &[
                "show",
                "--property=LoadState,InactiveExitTimestampMonotonic",
                UNIT,
            ],
        )?
        .expect(&[0])?
        .stdout;
    let property = |name: &str| {
        shown
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            .unwrap_or_default()
            .to_owned()
    };
    Ok((property("InactiveExitTimestampMonotonic") == "0").then(|| property("LoadState")))
}

impl Planner for KubeletPlanner {
    type Action = StartKubelet;
    type Condition = KubeletCondition;

    async fn plan(&mut self) -> Result<Plan<StartKubelet, KubeletCondition>> {
        if self.is_done {
            return Ok(Plan::default());
        }
        let are_mounted = self.has_waited_for_volumes();
        let (host, mut plan) = (self.host.clone(), Plan::default());
        match self.serial.blocking(move || awaiting_start(&host)).await? {
            None => self.is_done = true,
            Some(state) if state != "loaded" => {
                plan.note(Subject::Kubelet, KubeletCondition::NoUnit(state))
            }
            Some(_) if are_mounted => plan.act(Subject::Kubelet, StartKubelet),
            Some(_) => plan.note(Subject::Kubelet, KubeletCondition::ForVolumes),
        }
        Ok(plan)
    }

    async fn triggered(&mut self) {
        match &mut self.volumes {
            Some(volumes) if !self.is_done => changed(volumes).await,
            _ => std::future::pending().await,
        }
    }
}

impl Action for StartKubelet {
    fn describe(&self) -> Change {
        Change::new(
            "start-kubelet",
            format!("start {UNIT}"),
            "it has not run since the boot, and waits for no volume",
        )
    }

    fn remedy(&self) -> String {
        format!(
            "if something else starts it, set --start-kubelet=false; or see why: journalctl -b -u {UNIT}"
        )
    }
}

impl Condition for KubeletCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::ForVolumes => Assessment::Waiting(None),
            Self::NoUnit(state) => {
                let cure = match state.as_str() {
                    "masked" => format!("run: systemctl unmask {UNIT}"),
                    "not-found" => "install kubelet, and run: systemctl daemon-reload".to_owned(),
                    _ => format!("correct what this shows: systemctl status {UNIT}"),
                };
                Assessment::skipped(format!(
                    "if something else starts it, set --start-kubelet=false; or {cure}"
                ))
            }
        }
    }
}

impl Executor<StartKubelet> for HostWriter {
    async fn execute(&self, _: &StartKubelet) -> Result<Outcome> {
        let writer = self.clone();
        blocking(move || {
            writer
                .run("systemctl", &["start", "--no-block", UNIT])?
                .expect(&[0])?;
            writer.write(&HostPath::new(STAMP), b"", PUBLIC)
        })
        .await?;
        Ok(Outcome::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{LocalVolume, Mount, Source};

    #[tokio::test(start_paused = true)]
    async fn a_volume_that_never_comes_holds_kubelet_back_only_for_a_while() {
        let (main, events): (VolumeId, VolumeId) =
            ("main".parse().unwrap(), "events".parse().unwrap());
        let volumes = watch::Sender::new(Volumes::from(
            [&main, &events].map(|id| (id.clone(), VolumeState::Coming)),
        ));
        let mut planner = KubeletPlanner::new(
            Host::new("/".as_ref(), false).unwrap(),
            Some(volumes.subscribe()),
        );
        tokio::time::advance(TIMEOUT).await;
        assert!(!planner.has_waited_for_volumes());

        let (path, filesystem) = (HostPath::new("/srv/main"), Default::default());
        let source = Source::Directory(path.clone());
        let volume = LocalVolume {
            id: main.clone(),
            source,
            filesystem,
            claims: BTreeMap::new(),
        };
        volumes.send_modify(|states| {
            states.extend([(
                main,
                VolumeState::Mounted(Mount {
                    volume,
                    path,
                    device: 1,
                }),
            )])
        });
        assert!(!planner.has_waited_for_volumes());
        tokio::time::advance(TIMEOUT).await;
        assert!(planner.has_waited_for_volumes());
    }
}
