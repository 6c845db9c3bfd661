//! One look at a cluster, which every command starts from.

use anyhow::{Context, Result, anyhow, bail};

use crate::{
    etcd::{
        backup::{BackupJob, BackupReason, Verifier, archive::BackupStore, lineage},
        controller::{EtcdAction, EtcdOutputs, step_action},
        decide::bootstrap_by_override,
        observe::{Observation, Observer},
        peer::Roster,
        pod::CLIENT_FILES,
    },
    host::Host,
    model::MemberName,
    reconcile::{Condition, State},
    static_pod::Runner,
};

/// One fresh look at a cluster.
pub struct Inspection {
    pub(in crate::etcd) seen: Observation,
    /// Another program runs the member.
    is_foreign: bool,
}

impl Observer {
    /// Looks once. Fails if the member must be left alone.
    pub async fn inspect(&mut self) -> Result<Inspection> {
        match self.observe().await? {
            Ok(seen) => Ok(Inspection {
                seen,
                is_foreign: self.is_assuming(),
            }),
            Err(objection) if objection.state() == State::Waiting => bail!("waiting {objection}"),
            Err(objection) => bail!("{objection}"),
        }
    }
}

impl Roster {
    /// The masters as this agent's controllers last saw them.
    pub fn last_seen(outputs: &EtcdOutputs) -> Self {
        let mut all = Vec::from_iter(outputs.observations.borrow().clone());
        all.sort_by_key(|(key, _)| key.rank());
        let mut roster = Self::default();
        for (_, seen) in all {
            roster.add_seen(&seen);
        }
        roster
    }

    pub fn add_inspected(&mut self, inspection: &Inspection) {
        self.add_seen(&inspection.seen);
    }

    fn add_seen(&mut self, seen: &Observation) {
        let retired = seen.view.standing().retired;
        for member in seen.view.etcds.keys() {
            // A config file may still list it, and its silence is no fault.
            if retired.contains(member) && member != seen.view.me() {
                continue;
            }
            let dial = seen.endpoints.get(member).map(|it| it.address.ip());
            let address = match dial {
                Some(address) if address.is_loopback() => Some(seen.view.own.address),
                other => other,
            };
            self.add(&seen.peer_client, member, address, dial);
        }
    }
}

impl Inspection {
    /// The variables with which etcdctl reaches this node's member.
    pub fn environment(&self, host: &Host) -> Result<Vec<(&'static str, String)>> {
        let Observation { view, layout, .. } = &self.seen;
        let may_run = view.disk.should_run() || !view.is_stopped(view.me());
        let addressing = match &view.disk.record {
            Some(record) if may_run => &record.addressing,
            _ => bail!("this node runs no member of it yet"),
        };
        let endpoint = format!(
            "{}://127.0.0.1:{}",
            addressing.scheme(),
            addressing.client_port
        );
        let mut variables = vec![("ETCDCTL_ENDPOINTS", endpoint)];
        if addressing.tls {
            let directory = match layout.runner() {
                // etcdctl is in the same container.
                Runner::Agent => host.own_path(&layout.pod_files())?,
                Runner::Kubelet => layout.pod_files().to_string(),
            };
            let path = |name| format!("{directory}/{name}");
            variables.extend([
                ("ETCDCTL_CACERT", path(CLIENT_FILES.authorities)),
                ("ETCDCTL_CERT", path(CLIENT_FILES.identity)),
                ("ETCDCTL_KEY", path(CLIENT_FILES.identity)),
            ]);
        }
        Ok(variables)
    }

    /// The job for `kubeboot backup create`.
    pub fn backup(&self) -> Result<BackupJob> {
        let view = &self.seen.view;
        BackupJob::new(&self.seen, BackupReason::Command).with_context(|| {
            let members = view.describe(view.etcds.keys());
            format!("this node's member does not serve: {members}")
        })
    }

    /// For `kubeboot backup verify`.
    pub fn verifier(&self, host: &Host) -> Result<Verifier> {
        if self.is_foreign {
            return Verifier::as_guest(&self.seen, host);
        }
        Ok(Verifier::new(&self.seen))
    }

    /// The store, less the backups of any other cluster that has this one's name.
    pub fn narrow_store(&self, backup_store: &BackupStore) -> BackupStore {
        backup_store.with_lineage(lineage(&self.seen.view))
    }

    /// The action for `kubeboot etcd found`, which bootstraps a cluster without the `gone` members.
    pub fn bootstrap(&self, gone: &[MemberName]) -> Result<EtcdAction> {
        let step = bootstrap_by_override(&self.seen.view, gone)
            .map_err(|refusal| anyhow!("not founding a cluster: {refusal}"))?;
        step_action(&self.seen, step).context("there is nothing to store")
    }
}
