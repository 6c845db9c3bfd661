//! What a controller gives the peer server to answer with, and what other agents have told it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use anyhow::Result;
use tokio::sync::watch;

use super::EtcdOutputs;
use crate::{
    etcd::{
        disk::{AdoptionNote, Layout, read_disk, read_revision},
        observe::{Caller, Expected, Local, ObserverInputs, is_published},
        peer::{CallerReports, PeerClient, PeerRoute, PeerRoutes, ReportReply, RotationHandler},
        state::{Addressing, DataState, Desired, Diagnosis, Report},
    },
    host::{Host, SerialBlocking},
    model::{ClusterKey, DnsName, MemberName, MemberSpec},
    reconcile::changed,
    x509::ReaderAuthority,
};

/// One controller's side of the peer protocol.
pub struct Exchange {
    key: ClusterKey,
    /// `None` in a dry run.
    routes: Option<PeerRoutes>,
    offer: watch::Receiver<Option<String>>,
    rotation: watch::Receiver<Option<RotationHandler>>,
    /// The peer server adds to these.
    caller_reports: watch::Sender<CallerReports>,
    unread_reports: watch::Receiver<CallerReports>,
    diagnosis: watch::Sender<Diagnosis>,
    /// Where this agent looks for each member.
    addresses: watch::Sender<BTreeMap<MemberName, IpAddr>>,
    /// For reads of the volume on behalf of peers.
    reads: SerialBlocking,
    /// Whether the last pass found nothing to do and nothing to wait for.
    idle: bool,
}

impl Exchange {
    pub fn new(key: ClusterKey, outputs: &EtcdOutputs) -> Self {
        let (caller_reports, unread_reports) = watch::channel(CallerReports::new());
        Self {
            key,
            routes: outputs.peer_routes.clone(),
            offer: outputs.offer.subscribe(),
            rotation: outputs.rotation.subscribe(),
            caller_reports,
            unread_reports,
            diagnosis: Default::default(),
            addresses: Default::default(),
            reads: SerialBlocking::default(),
            idle: false,
        }
    }

    pub fn is_agent(&self) -> bool {
        self.routes.is_some()
    }

    /// How this controller introduces itself to the other agents.
    pub fn caller(&self) -> Caller {
        if !self.is_agent() {
            return Caller::Onlooker;
        }
        Caller::Agent {
            diagnosis: self.diagnosis.borrow().clone(),
            waiting: !self.idle,
        }
    }

    /// The machines that have called as the holder of a member. Their calls now count as read.
    pub fn take_claims(&mut self) -> BTreeSet<(MemberName, IpAddr)> {
        claims(&self.unread_reports.borrow_and_update())
    }

    /// Completes when a peer has something new to say.
    pub async fn peer_called(&mut self) {
        changed(&mut self.unread_reports).await;
    }

    pub fn set_standby(&self, standby: bool) {
        self.diagnosis
            .send_modify(|diagnosis| diagnosis.standby = standby);
    }

    pub fn set_diagnosis(&self, diagnosis: Diagnosis) {
        self.diagnosis.send_replace(diagnosis);
    }

    pub fn set_idle(&mut self, idle: bool) {
        self.idle = idle;
        self.edit_routes(|routes| {
            if let Some(route) = routes.get_mut(&self.key) {
                route.idle = idle;
            }
        });
    }

    /// Keeps where the members were found, and forgets the reports of silent machines.
    ///
    /// Their next call then wakes this loop, even if it says the same.
    pub fn note_survey(
        &self,
        silent: &BTreeSet<(MemberName, IpAddr)>,
        addresses: BTreeMap<MemberName, IpAddr>,
    ) {
        // A machine may have called since this pass began, and that call must be read first.
        let has_unread = self.unread_reports.has_changed().unwrap_or(false);
        if !has_unread {
            self.caller_reports.send_if_modified(|reports| {
                reports.retain(|caller, _| !silent.contains(caller));
                false
            });
        }
        self.addresses.send_replace(addresses);
    }

    /// Lets the peer server answer for this member.
    pub fn start_answering(
        &self,
        inputs: &ObserverInputs,
        local: &Local,
        expected: &Expected,
        client: &PeerClient,
    ) {
        let reporter = Reporter {
            host: inputs.host.clone(),
            layout: local.stored.layout.clone(),
            spec: local.member.spec.clone(),
            address: inputs.address,
            desired: expected.desired.clone(),
            addressing: expected.addressing.clone(),
            published: inputs.published.clone(),
            restarts: inputs.restarts.clone(),
            diagnosis: self.diagnosis.subscribe(),
            addresses: self.addresses.subscribe(),
            caller_reports: self.caller_reports.subscribe(),
        };
        let trust = local.trust.as_ref();
        let route = PeerRoute {
            name: expected.addressing.host(&local.member.spec.member),
            tls: client.tls.clone(),
            readers: trust.and_then(|trust| ReaderAuthority::of(&trust.peers).ok()),
            layout: local.stored.layout.clone(),
            reply: Arc::new(move || reporter.reply()),
            offer: self.offer.clone(),
            rotation: self.rotation.clone(),
            caller_reports: self.caller_reports.clone(),
            calls: self.reads.clone(),
            idle: false,
        };
        self.edit_routes(|routes| {
            routes.insert(self.key.clone(), route);
        });
    }

    pub fn stop_answering(&self) {
        self.edit_routes(|routes| {
            routes.remove(&self.key);
        });
    }

    fn edit_routes(&self, edit: impl FnOnce(&mut BTreeMap<ClusterKey, PeerRoute>)) {
        if let Some(routes) = &self.routes {
            routes.send_modify(edit);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.stop_answering();
    }
}

/// What it takes to answer a peer while the controller is busy or asleep.
struct Reporter {
    host: Host,
    layout: Layout,
    spec: MemberSpec,
    address: IpAddr,
    desired: Desired,
    addressing: Addressing,
    published: watch::Receiver<BTreeSet<DnsName>>,
    restarts: watch::Receiver<BTreeSet<ClusterKey>>,
    diagnosis: watch::Receiver<Diagnosis>,
    addresses: watch::Receiver<BTreeMap<MemberName, IpAddr>>,
    caller_reports: watch::Receiver<CallerReports>,
}

impl Reporter {
    fn reply(&self) -> Result<ReportReply> {
        let named = is_published(
            &self.published.borrow(),
            &self.addressing,
            &self.spec.member,
        );
        let (layout, disk) = read_disk(&self.host, &self.layout)?;
        // While the data moves, the volume looks wiped, and the leader would remove the member.
        if let Some(command) = AdoptionNote::pending_command(&self.host, &layout.key)? {
            anyhow::bail!("`kubeboot {command}` has this member");
        }
        let mut report = Report::new(&self.spec, &self.desired, &disk, self.address, named);
        report.diagnosis = self.diagnosis.borrow().clone();
        report.other_restarts = self.restarts.borrow().clone();
        report.other_restarts.remove(&self.layout.key);
        let revision = read_revision(&self.host, &layout.database());
        let addresses = self.addresses.borrow().clone();
        let claims = claims(&self.caller_reports.borrow());
        Ok(ReportReply {
            report,
            revision,
            addresses,
            claims,
        })
    }
}

/// Ignores a caller with no data: it may be a second node under the name of a partitioned member.
fn claims(reports: &CallerReports) -> BTreeSet<(MemberName, IpAddr)> {
    let mut claims = BTreeSet::new();
    for (caller, report) in reports {
        if matches!(report.data, DataState::Member { .. }) {
            claims.insert(caller.clone());
        }
    }
    claims
}
