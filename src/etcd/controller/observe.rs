//! One look at a cluster: our own volume, then every etcd, then every agent.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    EtcdPlanner,
    actions::EtcdCondition,
    exchange::is_published,
    execute::is_listening,
    plan::{objection, other_cluster},
};
use crate::{
    etcd::{
        decide::must_ask_first,
        disk::{Layout, read_disk, read_revision},
        observe::{Observation, Survey, Surveyor, connected, desired},
        peer::{PeerClient, PeerTls, ReportRequest},
        pod::{Credentials, Files, exit_reason, is_current, read_files},
        state::{Addressing, DataState, DiskState, Report, View},
    },
    model::{LocalMember, MemberName, Observed, PeerAddresses},
    x509::Trust,
};

/// A new agent has found its CA well within this.
const START_UP: Duration = Duration::from_secs(10);

/// What this node knows before it asks anyone.
pub struct Local {
    local_member: LocalMember,
    trust: Option<Trust>,
    directory: Option<PeerAddresses>,
    pub layout: Layout,
    disk: DiskState,
    files: Files,
    revision: Option<i64>,
    is_waking: bool,
    /// A link from before the boot leads to a member that must not run, and kubelet has not started it yet.
    has_stale_link: bool,
}

impl Local {
    pub fn must_unlink_first(&self, address: IpAddr) -> bool {
        let must_ask =
            self.is_waking && must_ask_first(&self.disk, &self.local_member.spec, address);
        self.files.is_linked(&self.layout) && (must_ask || self.has_stale_link)
    }
}

impl EtcdPlanner {
    /// The inner error is why this member must be left alone for now.
    pub(in crate::etcd) async fn observe(&mut self) -> Result<Result<Observation, EtcdCondition>> {
        let local = self.read_local().await?;
        self.observe_from(local).await
    }

    pub(super) async fn read_local(&mut self) -> Result<Local> {
        let local_member = self
            .inputs
            .local_members
            .borrow_and_update()
            .get(&self.key)
            .cloned()
            .context("its volume is gone")?;
        let trust = self
            .inputs
            .trusts
            .borrow_and_update()
            .get(&self.key)
            .cloned();
        let directory = self.inputs.directory.borrow_and_update().clone();
        self.inputs.published.mark_unchanged();
        self.book
            .consult(&directory.clone().unwrap_or_default(), &self.key);
        self.hear_peers();

        let layout = Layout::new(&local_member.mount, &self.key);
        let (host, examined) = (self.inputs.host.clone(), layout.clone());
        let read = move || {
            Ok((
                read_disk(&host, &examined)?,
                read_files(&host, &examined)?,
                read_revision(&host, &examined.database()),
            ))
        };
        let (disk, files, revision) = self.lane.blocking(read).await?;
        let was_let_start = files.is_linked(&layout) && files.linked_since_boot;
        let is_waking = match &disk.record {
            Some(record) if disk.should_run() && !was_let_start => {
                !is_listening(record.addressing.client_port).await
            }
            _ => false,
        };
        let has_stale_link = match &disk.record {
            Some(record)
                if !disk.should_run() && files.is_linked(&layout) && !files.linked_since_boot =>
            {
                !is_listening(record.addressing.client_port).await
            }
            _ => false,
        };
        self.diagnosis
            .send_modify(|diagnosis| diagnosis.standby = is_waking);
        Ok(Local {
            local_member,
            trust,
            directory,
            layout,
            disk,
            files,
            revision,
            is_waking,
            has_stale_link,
        })
    }

    pub(super) async fn observe_from(
        &mut self,
        local: Local,
    ) -> Result<Result<Observation, EtcdCondition>> {
        let Local {
            local_member,
            trust,
            directory,
            layout,
            disk,
            files,
            revision,
            is_waking,
            ..
        } = local;
        let record = disk.record.as_ref();
        let mut desired = desired(&self.inputs, &self.key, trust.as_ref())?;
        if let Some(objection) = other_cluster(&disk, &desired) {
            return Ok(Err(objection));
        }
        let addressing = record
            .map_or(&desired.addressing, |record| &record.addressing)
            .clone();
        if !addressing.tls {
            (desired.ca, desired.pod.trust) = (None, None);
        }
        let mut expected = local_member.spec.members.clone();
        expected.extend(
            record
                .iter()
                .flat_map(|record| record.agreed_members.clone()),
        );
        // Any other node asks first, since another machine may be the one that the name belongs to.
        if local_member.spec.members.len() == 1 {
            self.announce(&local_member.spec.member, &addressing, &expected, None);
        }
        if record.is_some_and(|record| record.has_log) {
            self.outputs
                .founded
                .send_if_modified(|founded| founded.insert(self.key.clone()));
        }

        if let Some(objection) = objection(record, trust.as_ref(), self.inputs.settings.plain_http)
        {
            // An etcd that runs needs its peers' names, and with nobody to ask the directory must do.
            if disk.should_run() && !is_waking && self.started.elapsed() > START_UP {
                self.book.trust_the_directory();
                self.announce(&local_member.spec.member, &addressing, &expected, None);
            }
            return Ok(Err(objection));
        } else if directory.is_none() && !disk.should_run() {
            return Ok(Err(EtcdCondition::NoDirectory));
        }
        let peer_client = self.peer_client(&local_member, &addressing, trust.as_ref(), &files)?;
        self.start_answering(&local_member, &desired, &peer_client);

        let named = is_published(
            &self.inputs.published.borrow(),
            &addressing,
            &local_member.spec.member,
        );
        let is_dry_run = self.outputs.peer_routes.is_none();
        let mut own = Report::new(
            &local_member.spec,
            &desired,
            &disk,
            self.inputs.address,
            named || is_dry_run,
        );
        own.diagnosis = self.diagnosis.borrow().clone();
        let asked_at = SystemTime::now();
        let Survey {
            members,
            placement,
            sides,
            endpoints,
            expected_by,
            silent,
            ..
        } = self
            .survey(&own, revision, &disk, &peer_client, &expected)
            .await;

        let pod_is_linked = files.is_linked(&layout);
        let pod_is_current = pod_is_linked
            && files
                .manifest
                .as_ref()
                .zip(record)
                .is_some_and(|(text, record)| is_current(text, record, &layout));
        let mut view = View {
            sides,
            is_waking,
            pod_is_linked,
            pod_is_current,
            now: Timestamp::now(),
            spare_token: self.spare_token()?,
            ..View::new(desired, disk, own, &members, placement)
        };
        let leader = view.quorum.as_ref().and_then(|quorum| quorum.leader_name());
        view.expected_address = leader.and_then(|leader| expected_by.get(leader)).copied();
        if pod_is_current && view.is_stopped(view.me()) {
            let (host, examined) = (self.inputs.host.clone(), layout.clone());
            view.exit_reason = self
                .lane
                .blocking(move || Ok(exit_reason(&host, &examined, asked_at)))
                .await?;
        }
        view.earlier_cluster = self.earlier_cluster(&view, directory).await;
        let mut seen = Observation {
            layout,
            view,
            files,
            credentials: self.credentials.clone(),
            endpoints,
            peer_client,
        };
        seen.view.connected = connected(&seen).await;
        self.follow_up(&seen.view, &silent);
        Ok(Ok(seen))
    }

    /// Chooses the certificates with which to ask.
    fn peer_client(
        &mut self,
        local_member: &LocalMember,
        addressing: &Addressing,
        trust: Option<&Trust>,
        files: &Files,
    ) -> Result<PeerClient> {
        let spec = Credentials::spec(
            addressing,
            &local_member.spec.member,
            self.inputs.address,
            self.inputs.certificate_lifetime,
        );
        let choose = |trust| {
            Credentials::choose(
                trust,
                &spec,
                files.identities(),
                self.credentials.as_ref(),
                Timestamp::now(),
            )
        };
        let credentials = trust.filter(|_| addressing.tls).map(choose).transpose()?;
        let [old, new] =
            [&self.credentials, &credentials].map(|both| both.as_ref().map(|both| &both.peers));
        if old != new {
            self.peer_tls = new.map(PeerTls::new).transpose()?;
        }
        self.credentials = credentials;
        Ok(PeerClient {
            addressing: addressing.clone(),
            port: self.inputs.settings.peer_port,
            tls: self.peer_tls.clone(),
        })
    }

    async fn survey(
        &mut self,
        own: &Report,
        own_revision: Option<i64>,
        disk: &DiskState,
        peer_client: &PeerClient,
        expected: &BTreeSet<MemberName>,
    ) -> Survey {
        let mut greeting = ReportRequest {
            waiting: !self.idle,
            ..ReportRequest::default()
        };
        if self.outputs.peer_routes.is_some() {
            let place = if own.diagnosis.standby {
                &mut greeting.claim
            } else {
                &mut greeting.report
            };
            *place = Some(own.clone());
        }
        let earlier = disk
            .provenance
            .iter()
            .flat_map(|known| [Some(known.address), known.previous_address]);
        let mut surveyor = Surveyor {
            own,
            own_revision,
            earlier_addresses: earlier.flatten().collect(),
            peer_client,
            book: &mut self.book,
            credential: self
                .credentials
                .as_ref()
                .map(|credentials| &credentials.clients),
            greeting,
        };
        surveyor.survey(expected).await
    }

    /// From the system's generator: machines that boot from one image must not agree by chance.
    fn spare_token(&mut self) -> Result<String> {
        if let Some(token) = &self.spare_token {
            return Ok(token.clone());
        }
        let mut bytes = [0; 16];
        aws_lc_rs::rand::fill(&mut bytes)
            .ok()
            .context("no random numbers are available")?;
        Ok(self
            .spare_token
            .insert(format!("kubeboot-{}", hex::encode(bytes)))
            .clone())
    }

    async fn earlier_cluster(
        &mut self,
        view: &View,
        directory: Option<PeerAddresses>,
    ) -> Observed<String> {
        let is_founding = |report: &Report| {
            matches!(report.data, DataState::Blank | DataState::Proposal { .. })
                && report.fence.is_none()
        };
        match (
            directory.and_then(|mut directory| directory.earlier_clusters.remove(&self.key)),
            &self.inputs.backup_store,
        ) {
            (Some(sign), _) => Observed::Present(sign),
            (None, None) => Observed::Absent,
            (None, Some(backup_store))
                if view.quorum.is_none() && view.all_reports().all(is_founding) =>
            {
                self.history.in_store(backup_store).await
            }
            (None, Some(_)) => Observed::Unknown("the backup store was not asked".to_owned()),
        }
    }
}
