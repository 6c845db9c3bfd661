//! The stages of one look at a cluster, for its controller and for commands alike.

use std::{collections::BTreeSet, time::SystemTime};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    Caller, Expected, Local, Observation, ObserverInputs,
    connections::connected,
    desired::{desired, extra_names},
    history::History,
    introduction::introduce,
    local::Stored,
    managers,
    survey::{Survey, Surveyor},
};
use crate::{
    etcd::{
        decide::{Objection, check_cluster_name},
        disk::Layout,
        peer::{AddressBook, PeerClient, PeerTls, ReportRequest},
        pod::{Credentials, Holder, exit_reason, is_current},
        state::{Addressing, Record, Report, Restart, View},
    },
    host::{Host, SerialBlocking},
    model::{ClusterKey, LocalMember, MemberName, Observed},
    static_pod::{Runner, SpecInUse, spec_in_use},
    x509::Trust,
};

/// Looks at one cluster. It remembers where the members were found, and changes nothing.
pub struct Observer {
    pub(in crate::etcd) key: ClusterKey,
    pub(in crate::etcd) inputs: ObserverInputs,
    pub(in crate::etcd) book: AddressBook,
    /// A volume that hangs ties up one thread, and not one for each pass.
    reads: SerialBlocking,
    credentials: Option<Credentials>,
    /// Made from `credentials`.
    peer_tls: Option<PeerTls>,
    history: History,
    /// For a member that another program runs: the record that it would have.
    assumed: Option<(LocalMember, Record)>,
    /// How a cluster that was adopted from kubeadm is addressed, while we hold no member of it.
    learned: Option<Addressing>,
    /// The same from pass to pass, so that a failed write is retried and not planned anew.
    spare_token: Option<String>,
    /// The members that a real etcd-manager was last seen to run.
    managers: BTreeSet<MemberName>,
}

impl Observer {
    pub fn new(key: ClusterKey, inputs: ObserverInputs) -> Self {
        Self {
            key,
            inputs,
            book: AddressBook::default(),
            reads: SerialBlocking::default(),
            credentials: None,
            peer_tls: None,
            history: History::default(),
            assumed: None,
            learned: None,
            spare_token: None,
            managers: BTreeSet::new(),
        }
    }

    /// Looks as if this node had that member, with that record.
    pub(in crate::etcd) fn assume(&mut self, member: LocalMember, record: Record) {
        self.assumed = Some((member, record));
    }

    pub(in crate::etcd) fn is_assuming(&self) -> bool {
        self.assumed.is_some()
    }

    pub fn host(&self) -> &Host {
        &self.inputs.host
    }

    /// Every stage in turn, for a command. The inner error is why the member must be left alone.
    pub async fn observe(&mut self) -> Result<Result<Observation, Objection>> {
        let local = self.read_local().await?;
        let expected = self.expected(&local)?;
        let checked = check_cluster_name(&local.stored.disk, &expected.desired)
            .and(local.check_trust(self.inputs.settings.plain_http))
            .and(local.check_peer_addresses());
        if let Err(objection) = checked {
            return Ok(Err(objection));
        }
        let client = self.peer_client(&local, &expected.addressing)?;
        self.ask(local, expected, client, Caller::Onlooker)
            .await
            .map(Ok)
    }

    /// The first stage: our own disks.
    pub async fn read_local(&mut self) -> Result<Local> {
        let inputs = &mut self.inputs;
        let member = inputs
            .local_members
            .borrow_and_update()
            .get(&self.key)
            .cloned();
        let (assumed_member, assumed) = self.assumed.clone().unzip();
        let member = assumed_member.or(member).context("its volume is gone")?;
        let trust = inputs.trusts.borrow_and_update().get(&self.key).cloned();
        let peer_addresses = inputs.peer_addresses.borrow_and_update().clone();
        inputs.published.mark_unchanged();
        inputs.tried_pods.mark_unchanged();
        inputs.kops_spec.mark_unchanged();
        let host = inputs.host.clone();
        let layout = match inputs.settings.kops {
            Some(_) => Layout::in_kops_pod(&member.mount, &self.key),
            None => Layout::new(&member.mount, &self.key),
        };
        let read = move || Stored::read(&host, layout, assumed.as_ref());
        let stored = self.reads.blocking(read).await?;
        let mut addresses = peer_addresses.clone().unwrap_or_default();
        if let Some(record) = &stored.disk.record {
            addresses.add_missing(
                &self.key,
                record
                    .addressing
                    .members
                    .iter()
                    .map(|(name, it)| (name, it.address)),
            );
        }
        self.book.consult(&addresses, &self.key);
        Ok(Local::new(member, trust, peer_addresses, stored).await)
    }

    /// The second stage: whom to ask.
    pub fn expected(&self, local: &Local) -> Result<Expected> {
        let desired = desired(&self.inputs, &self.key, &local.member, local.trust.as_ref())?;
        Ok(Expected::new(local, desired, self.learned.as_ref()))
    }

    /// The third stage: the certificates with which to ask.
    pub fn peer_client(&mut self, local: &Local, addressing: &Addressing) -> Result<PeerClient> {
        match &local.trust {
            Some(trust) if addressing.tls => self.review_credentials(trust, local, addressing)?,
            _ => {
                self.credentials = None;
                self.peer_tls = None;
            }
        }
        Ok(PeerClient {
            addressing: addressing.clone(),
            port: self.inputs.settings.peer_port,
            tls: self.peer_tls.clone(),
        })
    }

    fn review_credentials(
        &mut self,
        trust: &Trust,
        local: &Local,
        addressing: &Addressing,
    ) -> Result<()> {
        let holder = Holder {
            addressing,
            member: &local.member.spec.member,
            address: self.inputs.address,
            extra_names: extra_names(&self.inputs, &self.key),
            lifetime: self.inputs.certificate_lifetime,
        };
        let old = self.credentials.as_ref();
        let new = Credentials::review(trust, &holder, &local.stored.files, old, Timestamp::now())?;
        if old.is_none_or(|old| old.peers.credential != new.peers.credential) {
            self.peer_tls = Some(PeerTls::new(&new.peers.credential)?);
        }
        self.credentials = Some(new);
        Ok(())
    }

    /// When a certificate from the last call of `peer_client` is due for renewal.
    pub fn renew_at(&self) -> Option<Timestamp> {
        self.credentials.as_ref()?.renew_at()
    }

    async fn spec_during_restart(&self, stored: &Stored) -> SpecInUse {
        let restart = stored
            .disk
            .record
            .as_ref()
            .and_then(|it| it.restart.as_ref());
        match (restart, &stored.files.manifest) {
            (Some(Restart::Applied { .. } | Restart::GoingBack), Some(manifest))
                if stored.layout.runner() == Runner::Kubelet =>
            {
                spec_in_use(&self.inputs.host, manifest).await
            }
            _ => SpecInUse::Current,
        }
    }

    /// The last stage: every etcd, and then every agent.
    pub async fn ask(
        &mut self,
        local: Local,
        expected: Expected,
        peer_client: PeerClient,
        caller: Caller,
    ) -> Result<Observation> {
        let (own, request) = introduce(&self.inputs, &self.key, &local, &expected, caller);
        // Asked first, so that an etcd that is then seen to serve is of that spec or a later one.
        let spec_in_use = self.spec_during_restart(&local.stored).await;
        let asked_at = SystemTime::now();
        let survey = self
            .survey(
                &own,
                request,
                &local.stored,
                &peer_client,
                &expected.members,
            )
            .await;

        let Stored {
            layout,
            disk,
            files,
            state_is_wrong,
            ..
        } = local.stored;
        let pod_is_linked = files.may_start(&layout);
        let pod_is_current = match (&files.manifest, &disk.record) {
            (Some(manifest), Some(record)) => {
                pod_is_linked && is_current(manifest, record, &layout)
            }
            _ => false,
        };
        let mut view = View {
            sides: survey.sides,
            is_waking: local.is_waking,
            pod_is_linked,
            pod_is_current,
            spec_in_use,
            now: Timestamp::now(),
            spare_token: self.spare_token()?,
            ..View::new(
                expected.desired,
                disk,
                own,
                &survey.members,
                survey.placement,
            )
        };
        if let Some(pod) = view.pod_to_try() {
            let tried = self.inputs.tried_pods.borrow().get(&self.key).cloned();
            view.awaits_trial = tried.is_none_or(|tried| tried.needs_trial_of(&pod));
        }
        if let Some(leader) = view.quorum.as_ref().and_then(|quorum| quorum.leader_name()) {
            view.expected_address = survey.expected_by.get(leader).copied();
        }
        if pod_is_current && view.is_stopped(view.me()) {
            let host = self.inputs.host.clone();
            let layout = layout.clone();
            let read = move || Ok(exit_reason(&host, &layout, asked_at));
            view.exit_reason = self.reads.blocking(read).await?;
        }
        let mut on_tags = local.peer_addresses.unwrap_or_default().earlier_clusters;
        let store = self.inputs.backup_store.as_ref();
        view.earlier_cluster = match on_tags.remove(&self.key) {
            Some(sign) => Observed::Present(sign),
            None => self.history.earlier_cluster(&view, store).await,
        };
        view.connected = connected(&view, &survey.endpoints).await;
        if let Some(kops) = &self.inputs.settings.kops {
            // A master that has fallen silent still has its manager.
            self.managers.retain(|member| {
                view.own.members.contains(member) && view.report(member).is_none()
            });
            self.managers
                .extend(managers::find(&view, &survey.endpoints, kops.grpc_port).await);
            view.managers = self.managers.clone();
        }
        self.learned = adopted_addressing(&view).or(self.learned.take());
        Ok(Observation {
            layout,
            view,
            files,
            state_is_wrong,
            credentials: self.credentials.clone(),
            endpoints: survey.endpoints,
            peer_client,
            silent: survey.silent,
        })
    }

    async fn survey(
        &mut self,
        own: &Report,
        request: ReportRequest,
        stored: &Stored,
        peer_client: &PeerClient,
        members: &BTreeSet<MemberName>,
    ) -> Survey {
        let mut earlier_addresses = Vec::new();
        if let Some(provenance) = &stored.disk.provenance {
            earlier_addresses.push(provenance.address);
            earlier_addresses.extend(provenance.previous_address);
        }
        let mut surveyor = Surveyor {
            own,
            own_revision: stored.revision,
            earlier_addresses,
            peer_client,
            book: &mut self.book,
            credential: self
                .credentials
                .as_ref()
                .map(|both| &both.clients.credential),
            request,
        };
        surveyor.survey(members).await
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
        let token = format!("kubeboot-{}", hex::encode(bytes));
        self.spare_token = Some(token.clone());
        Ok(token)
    }
}

/// A blank replacement has no other way to learn the URLs and ports of a cluster from kubeadm.
fn adopted_addressing(view: &View) -> Option<Addressing> {
    let members = view
        .all_reports()
        .filter(|report| report.data.cluster_id().is_some());
    let addressings = members
        .map(|report| &report.addressing)
        .filter(|it| it.is_by_address());
    // Some may not have recorded our address yet.
    addressings
        .max_by_key(|it| it.leads_to(view.me(), view.own.address))
        .cloned()
}
