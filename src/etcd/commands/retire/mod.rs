//! One etcd cluster's part of `kubeboot retire`. Each step may be run again.
//!
//! The agents hear of the retirement before the member is removed. So wherever the command is cut
//! short, none of them takes the gap for a member that is to be replaced.

mod spread;

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use crate::{
    etcd::{
        backup::{BackupJob, BackupReason, archive::BackupStoreWriter},
        client::Admin,
        decide::{check_retirement, knows_member, open_retirement},
        observe::{Observation, Observer, look_up},
        state::{Id, Retirement, RetirementStage},
    },
    host::HostWriter,
    model::{MemberName, NodeIdentity, join},
    reconcile::Change,
};

const STEP_TIMEOUT: Duration = Duration::from_secs(90);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(300);

/// What the command does in each cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetireStep {
    Backup,
    Announce,
    MoveLeader,
    Remove,
    Confirm,
}

impl RetireStep {
    pub const IN_ORDER: [Self; 5] = [
        Self::Backup,
        Self::Announce,
        Self::MoveLeader,
        Self::Remove,
        Self::Confirm,
    ];
}

/// Takes one member out of one cluster.
pub struct Retire {
    observer: Observer,
    /// The latest look.
    seen: Observation,
    retirement: Retirement,
    /// Whether the member's agent answered at first. The others stop asking it once it is out.
    was_answering: bool,
}

impl Retire {
    /// Checks that the command may run. It writes nothing.
    pub async fn plan(mut observer: Observer, member: &MemberName) -> Result<Self> {
        let seen = observer.inspect().await?.seen;
        let view = &seen.view;
        let quorum = check_retirement(view, member).map_err(anyhow::Error::msg)?;
        seen.peer_client.check_own_agent(view.me()).await?;
        let retirement = match open_retirement(view, member) {
            Some(retirement) => retirement,
            None => Retirement {
                member: member.clone(),
                begun_at: Timestamp::now(),
                stage: RetirementStage::Begun,
                member_id: quorum.id_of(member),
                address: last_address(&seen, member).await,
                node: None,
            },
        };
        Ok(Self {
            was_answering: view.report(member).is_some(),
            observer,
            seen,
            retirement,
        })
    }

    /// Whether this cluster has, lists or has retired a member of that name.
    pub fn is_known(&self) -> bool {
        knows_member(&self.seen.view, &self.retirement.member)
    }

    pub fn listed_members(&self) -> &BTreeSet<MemberName> {
        &self.seen.view.own.members
    }

    /// This cluster's member on the machine with that address.
    pub fn member_at(&self, address: IpAddr) -> Option<&MemberName> {
        let mut endpoints = self.seen.endpoints.iter();
        let (member, _) = endpoints.find(|(_, it)| it.address.ip() == address)?;
        Some(member)
    }

    /// Where the member was last known to be.
    pub fn address(&self) -> Option<IpAddr> {
        self.retirement.address
    }

    /// Whether the member's etcd or its agent answers, which shows that the address is still its.
    pub fn is_alive_at(&self, address: IpAddr) -> bool {
        let (view, member) = (&self.seen.view, &self.retirement.member);
        match view.report(member) {
            Some(report) => report.address == address,
            None => view.status(member).is_some() && self.member_at(address) == Some(member),
        }
    }

    /// Whether the address has passed to a master that stays.
    pub fn has_other_member_at(&self, address: IpAddr) -> bool {
        let mut reports = self.seen.view.all_reports();
        reports.any(|it| it.address == address && it.member != self.retirement.member)
    }

    /// The Node that an earlier run has chosen.
    pub fn node(&self) -> Option<&NodeIdentity> {
        self.retirement.node.as_ref()
    }

    pub fn set_node(&mut self, node: Option<NodeIdentity>) {
        self.retirement.node = node;
    }

    /// The ID under which etcd still has the member.
    fn member_id(&self) -> Option<Id> {
        let quorum = self.seen.view.quorum.as_ref()?;
        quorum.id_of(&self.retirement.member)
    }

    fn is_leader(&self) -> bool {
        let quorum = self.seen.view.quorum.as_ref();
        quorum.and_then(|it| it.leader_name()) == Some(&self.retirement.member)
    }

    /// That step in words. `None` if it is not needed.
    pub fn describe(&self, step: RetireStep) -> Option<Change> {
        let member = &self.retirement.member;
        let has_store = self.observer.inputs.backup_store.is_some();
        let change = match (step, self.member_id()) {
            (RetireStep::Backup, Some(_)) if has_store => {
                Change::new("backup", "take a backup", "the members are about to change")
            }
            (RetireStep::Announce, Some(_)) => {
                let summary = format!("tell the agents that {member} is to be retired");
                Change::new("begin-retire", summary, "none of them may add it again")
            }
            (RetireStep::MoveLeader, _) if self.is_leader() => {
                let me = self.seen.view.me();
                let summary = format!("move the leadership from {member} to {me}");
                Change::new("move-leader", summary, "an election would stop writes")
            }
            (RetireStep::Remove, Some(id)) => {
                let summary = format!("remove member {member} ({id})");
                Change::new("remove-member", summary, self.describe_what_stays())
            }
            (RetireStep::Confirm, _) => {
                let summary = format!("have the agents record that {member} is retired");
                Change::new("retire", summary, "member lists may still name it")
            }
            _ => return None,
        };
        Some(change)
    }

    fn describe_what_stays(&self) -> String {
        let view = &self.seen.view;
        let Some(quorum) = &view.quorum else {
            return "the operator says so".to_owned();
        };
        let mut staying = quorum.voters();
        staying.remove(&self.retirement.member);
        let tolerance = match quorum.margin_without(view, &self.retirement.member) {
            0 => "no loss".to_owned(),
            count => format!("the loss of {count}"),
        };
        format!(
            "that leaves {}, which tolerates {tolerance}",
            join(staying, ", ")
        )
    }

    /// Takes none if another change of members has just had one.
    pub async fn back_up(&self, store: &BackupStoreWriter) -> Result<()> {
        let job = BackupJob::new(&self.seen, BackupReason::Membership);
        let job = job.context("this master's member does not serve")?;
        job.run_unless_recent(store).await
    }

    /// Runs any step but the backup, and tries again until it is done.
    pub async fn run(&mut self, step: RetireStep, writer: &HostWriter) -> Result<()> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        let mut last_problem = String::new();
        loop {
            let Err(error) = self.attempt(step, writer).await else {
                return Ok(());
            };
            if Instant::now() > deadline {
                return Err(error);
            }
            let problem = format!("{error:#}");
            if problem != last_problem {
                info!("etcd/{}: trying again: {problem}", self.observer.key);
                last_problem = problem;
            }
            sleep(POLL).await;
        }
    }

    /// Every attempt looks afresh, and makes every check again.
    async fn attempt(&mut self, step: RetireStep, writer: &HostWriter) -> Result<()> {
        self.seen = self.observer.inspect().await?.seen;
        let member = &self.retirement.member;
        let quorum = check_retirement(&self.seen.view, member).map_err(anyhow::Error::msg)?;
        let cluster_id = quorum.cluster_id;
        if step == RetireStep::Announce {
            return self.spread(RetirementStage::Begun, writer).await;
        }
        if self.is_leader() {
            self.take_leadership(cluster_id).await?;
        }
        match (step, self.member_id()) {
            (RetireStep::Remove, Some(_)) => self.remove(cluster_id).await,
            (RetireStep::Confirm, Some(id)) => bail!("etcd still has {member}, as {id}"),
            (RetireStep::Confirm, None) => {
                // An earlier run may have been killed between the removal and its sync.
                self.remove(cluster_id).await?;
                self.spread(RetirementStage::Removed, writer).await
            }
            _ => Ok(()),
        }
    }

    async fn admin(&self, member: &MemberName, cluster_id: Id) -> Result<Admin> {
        let endpoint = self.seen.endpoints.get(member);
        let endpoint = endpoint.with_context(|| format!("the address of {member} is unknown"))?;
        Admin::connect(endpoint, cluster_id).await
    }

    async fn take_leadership(&self, cluster_id: Id) -> Result<()> {
        let view = &self.seen.view;
        let own = view.status(view.me()).context("our member is silent")?;
        let request = async {
            let leader = self.admin(&self.retirement.member, cluster_id).await?;
            leader.move_leader(own.member_id).await
        };
        let answer = timeout(REQUEST_TIMEOUT, request).await;
        answer.map_err(|_| anyhow!("the leader does not answer"))?
    }

    /// Removes the member, if etcd still has it, and makes that outlast a crash.
    async fn remove(&self, cluster_id: Id) -> Result<()> {
        let request = async {
            let own = self.admin(self.seen.view.me(), cluster_id).await?;
            if let Some(id) = self.member_id() {
                own.remove_serving(id).await?;
            }
            own.sync_membership().await
        };
        let answer = timeout(REQUEST_TIMEOUT, request).await;
        answer.map_err(|_| anyhow!("etcd does not answer"))?
    }
}

/// In a cloud, a dead master's address is left only in DNS.
async fn last_address(seen: &Observation, member: &MemberName) -> Option<IpAddr> {
    match seen.addresses().get(member) {
        Some(address) => Some(*address),
        None if knows_member(&seen.view, member) => {
            look_up(&seen.view.own.addressing, member).await
        }
        None => None,
    }
}
