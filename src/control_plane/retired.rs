//! Shutting down the control plane of a master that is retired.
//!
//! Its API server would go on serving from the other members' etcd, and its kubelet would register
//! the Node again at its next start.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;

use super::{
    actions::{ControlPlaneAction, ControlPlanePlan},
    conditions::ControlPlaneCondition,
    paths::{self, Component},
};
use crate::{
    cri::RuntimeWriter,
    host::{Host, HostWriter, blocking},
    kubernetes::{ApiAccess, find_node},
    model::HostPath,
    reconcile::{Plan, Subject},
};

/// Plans the passes of a retired master.
#[derive(Default)]
pub struct Shutdown {
    /// With kubelet stopped, no Node appears later.
    has_no_node: bool,
}

impl Shutdown {
    /// `address` is this machine's.
    pub async fn plan(
        &mut self,
        host: &Host,
        api: &ApiAccess,
        address: IpAddr,
    ) -> Result<ControlPlanePlan> {
        let mut plan = Plan::default();
        let host = host.clone();
        let Some(files) = blocking(move || files_in_use(&host)).await? else {
            plan.note(Subject::ControlPlane, ControlPlaneCondition::Retired);
            return Ok(plan);
        };
        if !files.is_empty() {
            self.has_no_node = false;
            plan.act(Subject::ControlPlane, ControlPlaneAction::ShutDown(files));
            return Ok(plan);
        }
        // kubelet may have been started at the boot, before the agent heard of the retirement.
        let mut condition = ControlPlaneCondition::Retired;
        if !self.has_no_node {
            match find_node(api, address, true).await {
                Ok(Some(node)) => {
                    plan.act(Subject::ControlPlane, ControlPlaneAction::DeleteNode(node));
                    return Ok(plan);
                }
                Ok(None) => self.has_no_node = true,
                Err(error) => condition = ControlPlaneCondition::ForOwnNode(format!("{error:#}")),
            }
        }
        plan.note(Subject::ControlPlane, condition);
        Ok(plan)
    }
}

/// The manifests and kubelet's kubeconfig, as far as they are in place. `None` if kubeboot has set
/// up no control plane here.
fn files_in_use(host: &Host) -> Result<Option<Vec<HostPath>>> {
    if !host.exists(&HostPath::new(paths::PROGRESS))? {
        return Ok(None);
    }
    let manifests = Component::ALL.map(Component::manifest);
    let mut found = Vec::new();
    for path in manifests
        .into_iter()
        .chain([HostPath::new(paths::KUBELET_KUBECONFIG)])
    {
        if host.exists(&path)? {
            found.push(path);
        }
    }
    Ok(Some(found))
}

/// The files go last, since they are what calls for this again after a kill.
pub async fn shut_down(writer: &HostWriter, files: Vec<HostPath>, grace: Duration) -> Result<()> {
    // A kubelet whose API server goes away stops no pod, so it cannot be left to do that.
    let stop = |writer: &HostWriter| {
        writer
            .run("systemctl", &["stop", "kubelet.service"])?
            .expect(&[0])
    };
    writer.blocking(stop).await?;
    let runtime = RuntimeWriter::find(writer).await?;
    for component in Component::ALL {
        for pod in runtime
            .reader
            .static_pods("component", component.name())
            .await?
        {
            runtime.discard(&pod.containers, grace).await?;
        }
    }
    let move_aside = move |writer: &HostWriter| {
        for path in &files {
            if let Some((_, name)) = path.split() {
                writer.move_directory(path, &HostPath::new(paths::RETIRED).join(name))?;
            }
        }
        Ok(())
    };
    writer.blocking(move_aside).await
}
