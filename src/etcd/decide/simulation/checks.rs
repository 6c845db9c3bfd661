//! What an agent must never do. Each check goes by the state of the world, and says what excuses
//! it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use super::{
    machine::{Machine, MachineId, is_unmanaged, machine_at},
    world::{CheckResult, World},
};
use crate::{
    etcd::{
        decide::{MembershipChange, Timers},
        state::{Id, Record, View},
    },
    model::MemberName,
};

/// How long agents promise to wait for the member with the newest data.
const NEWEST_FIRST_TIMEOUT: Duration = Duration::from_secs(60);

/// The state of the world when a pass began.
pub struct PassStart {
    pub faults: u32,
    pub changes: u32,
    pub has_lost_a_reply: bool,
    peer_addresses: BTreeMap<MemberName, IpAddr>,
    /// The machines that its settings named for its members.
    listed: Vec<MachineId>,
    /// The leaders of the quorums that serve on machines which the agent is told of, and reaches.
    leaders_in_sight: BTreeSet<MachineId>,
}

/// What an agent knew when it let its etcd start.
#[derive(Clone)]
pub struct Admission {
    pub faults: u32,
    pub listed: BTreeSet<MemberName>,
    /// Every agent had answered, and the wait for newer data had not run out.
    pub is_informed: bool,
}

impl Admission {
    /// For an etcd that kubelet starts from a link that is older than the boot.
    pub fn unasked(faults: u32, machine: &Machine) -> Self {
        Self {
            faults,
            listed: machine.members.clone(),
            is_informed: false,
        }
    }

    /// `None` if an operator allowed the start.
    pub fn after_asking(view: &View, timers: &Timers, start: &PassStart) -> Option<Self> {
        let has_heard_all = !start.has_lost_a_reply && view.reports.values().all(Result::is_ok);
        let is_informed = has_heard_all && timers.waking < NEWEST_FIRST_TIMEOUT;
        let admission = Self {
            faults: start.faults,
            listed: view.own.members.clone(),
            is_informed,
        };
        (!view.disk.start_is_confirmed).then_some(admission)
    }
}

impl World {
    pub fn pass_start(&self, id: MachineId) -> PassStart {
        PassStart {
            faults: self.faults,
            changes: self.changes,
            has_lost_a_reply: false,
            peer_addresses: self[id].peer_addresses.peers.clone(),
            listed: self.listed_by(id).collect(),
            leaders_in_sight: self.leaders_in_sight(id),
        }
    }

    /// The machines that this one's settings name for its members.
    pub fn listed_by(&self, id: MachineId) -> impl Iterator<Item = MachineId> {
        let others = self[id]
            .members
            .iter()
            .filter(move |member| **member != self[id].name);
        others
            .map(move |member| machine_at(self[id].peer_addresses.peers[member]))
            .chain([id])
    }

    fn leaders_in_sight(&self, id: MachineId) -> BTreeSet<MachineId> {
        let serving = self
            .listed_by(id)
            .filter(|other| self.reaches(id, *other) && self[*other].serves());
        serving.filter_map(|other| self[other].leader()).collect()
    }

    /// No agent can foresee a fault that strikes between its look and its action, or act on a reply
    /// that it never got.
    fn is_undisturbed(&self, start: &PassStart) -> bool {
        start.faults == self.faults && !start.has_lost_a_reply
    }

    /// The machines on which this member has served since before the pass began.
    fn serving_throughout(
        &self,
        member_id: Id,
        start: &PassStart,
    ) -> impl Iterator<Item = MachineId> {
        self.ids().filter(move |id| {
            let is_steady = self[*id]
                .etcd
                .as_ref()
                .is_some_and(|etcd| etcd.following_since <= start.changes);
            is_steady && self[*id].serves() && self.data(*id).member_id == member_id
        })
    }

    /// Runs `action`, and fails if that costs the quorum. `looked_at` is the count of faults when
    /// the action was decided. With fewer than three voters, a restart is an outage by design.
    pub fn keeping_quorum(
        &mut self,
        looked_at: u32,
        what: &str,
        action: impl FnOnce(&mut Self),
    ) -> CheckResult {
        let is_protected = match self.leaders()[..] {
            [leader] => self.data(leader).log.membership.voter_count() >= 3,
            _ => false,
        };
        let is_foreseeable = looked_at == self.faults;
        action(self);
        self.changes += 1;
        self.settle()?;
        if is_protected && is_foreseeable && self.leaders().is_empty() {
            return Err(format!("the quorum is lost by {what}"));
        }
        Ok(())
    }

    /// No cluster may be bootstrapped while data of another exists. Data on an unmanaged member, on
    /// a machine that was replaced, or from a snapshot is excused, since it could not be asked
    /// about.
    pub fn check_founding(&self, id: MachineId, record: &Record, start: &PassStart) -> CheckResult {
        let asked = if self.has_copies {
            start.listed.clone()
        } else {
            self.ids().collect()
        };
        let managed = asked
            .iter()
            .filter(|other| !is_unmanaged(&self[**other].name));
        let mut held = managed.filter_map(|other| self[*other].volume.data.as_ref());
        if held.any(|data| {
            data.cluster_id != record.cluster_id && !data.is_altered && data.log.index > 0
        }) {
            return Err(format!(
                "{} founds a cluster while data exists",
                self.label(id)
            ));
        }
        Ok(())
    }

    /// Unless disks were copied, the masters never hold two bootstrapped clusters.
    pub fn check_one_cluster(&self) -> CheckResult {
        if self.has_copies || self.founded.len() < 2 {
            return Ok(());
        }
        let managed = self
            .machines
            .iter()
            .filter(|machine| !is_unmanaged(&machine.name));
        let held = managed.filter_map(|machine| Some(machine.volume.data.as_ref()?.cluster_id));
        let founded: BTreeSet<_> = held
            .filter(|cluster_id| self.founded.contains_key(cluster_id))
            .collect();
        if founded.len() > 1 {
            Err("there are two clusters".to_owned())
        } else {
            Ok(())
        }
    }

    /// A copy must not start while its original serves in a quorum that is in sight.
    pub fn check_start(&self, id: MachineId, view: &View, start: &PassStart) -> CheckResult {
        let Some(record) = &view.disk.record else {
            return Ok(());
        };
        if !self.is_undisturbed(start) {
            return Ok(());
        }
        for twin in self.serving_throughout(record.member_id, start) {
            let is_in_sight = self[twin]
                .leader()
                .is_some_and(|leader| start.leaders_in_sight == [leader].into());
            if twin != id && is_in_sight {
                return Err(format!(
                    "{} starts a second etcd beside {}",
                    self.label(id),
                    self.label(twin)
                ));
            }
        }
        Ok(())
    }

    /// A member's name must not be turned from where it is listed to a machine whose ID the cluster
    /// has removed.
    pub fn check_addresses(
        &self,
        id: MachineId,
        view: &View,
        addresses: &BTreeMap<MemberName, IpAddr>,
        start: &PassStart,
    ) -> CheckResult {
        let Some(quorum) = &view.quorum else {
            return Ok(());
        };
        if !self.is_undisturbed(start) {
            return Ok(());
        }
        for (member, address) in addresses {
            let listed = start.peer_addresses.get(member);
            let has_turned = listed != Some(address) && self[id].hosts.get(member) == listed;
            if !has_turned {
                continue;
            }
            let Some(data) = &self[machine_at(*address)].volume.data else {
                continue;
            };
            if self[id].serves() && !view.sides.is_split() && !quorum.contains(data.member_id) {
                let other = self.label(machine_at(*address));
                return Err(format!(
                    "{} takes a former member, {other}, for the present one",
                    self.label(id)
                ));
            }
        }
        Ok(())
    }

    /// Sound data that etcd's check at start keeps down must be kept, unless the others were seen
    /// to agree without it.
    pub fn check_healing(&self, id: MachineId, view: &View) -> CheckResult {
        let is_blamed = view
            .exit_reason
            .as_ref()
            .is_some_and(|line| line.contains("inconsistency"));
        if !is_blamed {
            return Ok(());
        }
        let Some(ours) = self[id].undamaged_data() else {
            return Ok(());
        };
        let comparison = view
            .comparison
            .as_ref()
            .filter(|comparison| !comparison.hashes.contains_key(view.me()));
        let mut sound: Vec<_> = self
            .ids()
            .filter(|other| *other != id && self[*other].serves())
            .collect();
        sound.retain(|other| self.data(*other).damage.is_none());
        if ours.log.membership.is_quorum(&self.member_ids(&sound))
            || comparison.is_some_and(|one| one.majority_hash().is_some())
        {
            return Ok(());
        }
        Err(format!(
            "{} gives up sound data with no sound majority",
            self.label(id)
        ))
    }

    /// The membership must not change during a split, and a listed member that serves must not be
    /// removed.
    pub fn check_change(
        &self,
        id: MachineId,
        leader: MachineId,
        view: &View,
        step: &MembershipChange,
        start: &PassStart,
    ) -> CheckResult {
        if matches!(
            step,
            MembershipChange::MoveLeader { .. } | MembershipChange::Disarm { .. }
        ) {
            return Ok(());
        }
        let lasting_sides = start
            .leaders_in_sight
            .intersection(&self.leaders_in_sight(id))
            .count();
        if view.sides.is_split() || (lasting_sides > 1 && self.is_undisturbed(start)) {
            return Err(format!(
                "{} changes the membership during a split",
                self.label(id)
            ));
        }
        // A resize removes members that serve, since the operator asked for that.
        if let MembershipChange::Remove {
            member,
            id: member_id,
            ..
        } = step
            && view.own.members.contains(member)
            && let Some(victim) = self
                .serving_throughout(*member_id, start)
                .find(|other| self[*other].leader() == Some(leader))
        {
            return Err(format!(
                "{} removes a member whose etcd serves on {}",
                self.label(id),
                self.label(victim)
            ));
        }
        Ok(())
    }
}
