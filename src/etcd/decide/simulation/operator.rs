//! An operator who reads each master's status once the agents have had their time, and follows its
//! remedy.

use super::{
    ledger::Release,
    machine::{MachineId, address},
    schedule::Schedule,
};
use crate::etcd::decide::{MemberStatus, check_rejoin, check_start, has_diverged};

/// Which of the machines under one name is kept: the greatest. Fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KeepRank {
    is_on_kept_side: bool,
    is_listed: bool,
}

impl Schedule {
    fn status(&self, id: MachineId) -> Option<&MemberStatus> {
        self.world[id].agent.as_ref()?.status.as_ref()
    }

    /// Follows one remedy, the least drastic first.
    pub fn follow_a_remedy(&mut self) {
        let faults = self.world.faults;
        let remedies = [
            Self::switch_off_copies,
            Self::settle_restores,
            Self::remove_unmanaged,
            Self::rejoin_the_wrong,
            Self::start_unheard,
            Self::retry_pod,
            Self::finish_growing,
            Self::rebuild,
            Self::keep_the_diverged,
            Self::try_a_third_pod,
        ];
        for remedy in remedies {
            if self.world.faults == faults {
                remedy(self);
            }
        }
    }

    /// The listed machines whose agents show such a status.
    pub fn masters_with_status(&self, shows: impl Fn(&MemberStatus) -> bool) -> Vec<MachineId> {
        let masters = self.world.ids().filter(|id| self.is_listed(*id));
        masters
            .filter(|id| self.status(*id).is_some_and(&shows))
            .collect()
    }

    /// The leader of the side with the most listed members, and then with the newest data.
    fn side_to_keep(&self) -> Option<MachineId> {
        let members = self.listed();
        self.world.leaders().into_iter().max_by_key(|leader| {
            let listed = self
                .world
                .followers(*leader)
                .into_iter()
                .filter(|id| members.contains(id))
                .count();
            (listed, self.world.data(*leader).log.revision)
        })
    }

    /// Keeps one machine for each name, and points every master at it.
    pub fn switch_off_copies(&mut self) {
        let kept_side = self.side_to_keep();
        let held = self.world.writes_in_use();
        for name in self.names.clone() {
            let mut machines: Vec<_> = self
                .world
                .ids()
                .filter(|id| self.world[*id].name == name && !self.world[*id].is_decommissioned)
                .collect();
            machines.sort_by_key(|id| KeepRank {
                is_on_kept_side: kept_side.is_some() && self.world[*id].leader() == kept_side,
                is_listed: self.is_listed(*id),
            });
            let kept = machines.pop().unwrap();
            self.peer_addresses.insert(name, address(kept));
            self.world[kept].is_in_copied_cluster = false;
            for id in machines {
                self.world[id].power_off();
                self.world[id].is_decommissioned = true;
                self.world.note_fault(id, "the operator switches it off");
            }
        }
        self.world
            .ledger
            .release(held & !self.world.writes_in_use(), Release::SwitchedOff);
        self.mend_all();
    }

    /// Finishes an interrupted restore, or calls it off.
    fn settle_restores(&mut self) {
        if self
            .masters_with_status(|status| matches!(status, MemberStatus::Fenced(_)))
            .is_empty()
        {
            return;
        }
        let journals = self
            .world
            .ids()
            .filter(|id| self.is_listed(*id) && self.world[*id].restore.is_some());
        match self.world.random.choice(Vec::from_iter(journals)) {
            Some(id) if self.world.random.bool() => self.world.call_off_restore(id),
            Some(id) => self.restore_on(id),
            // The master on which it was begun has lost its journal.
            None => self.restore_on(self.listed()[0]),
        }
    }

    fn restore_on(&mut self, id: MachineId) {
        let backup = self.backup();
        self.world.begin_restore(id, backup);
    }

    /// Uses etcdctl to remove an unmanaged member, or an alarm that names no member.
    fn remove_unmanaged(&mut self) {
        use MemberStatus::{Corrupt, CorruptBesideUnmanaged, UnmanagedMember};
        let advised = self.masters_with_status(|status| {
            matches!(
                status,
                UnmanagedMember(..) | CorruptBesideUnmanaged { .. } | Corrupt(None)
            )
        });
        for id in advised {
            let Some(leader) = self.world[id].leader() else {
                continue;
            };
            let status = self.status(id).cloned();
            self.world
                .change_members(leader, |membership| match status {
                    Some(
                        UnmanagedMember(unmanaged, _) | CorruptBesideUnmanaged { unmanaged, .. },
                    ) => membership.remove(unmanaged),
                    _ => membership.corrupt.clear(),
                });
            return self.world.note_fault(
                id,
                "the operator removes the unmanaged member or the alarm with etcdctl",
            );
        }
    }

    /// `rejoin` on each master that is outside the side to keep, or whose data the operator knows
    /// to be wrong.
    fn rejoin_the_wrong(&mut self) {
        let Some(leader) = self.side_to_keep() else {
            return;
        };
        let advised = self.masters_with_status(|status| {
            use MemberStatus::*;
            matches!(
                status,
                Split(_) | ToHeal { .. } | DamagedAgain { .. } | OtherDamaged { .. } | Mismatch(_)
            ) || matches!(
                status,
                Corrupt(Some(_)) | Crashed(_) | Unresponsive(_) | Occupied | NeitherPodStarts(_)
            )
        });
        if advised.is_empty() {
            return;
        }
        for id in self.world.ids() {
            if !self.is_listed(id) {
                continue;
            }
            let machine = &self.world[id];
            let data = machine.volume.data.as_ref();
            // An etcd that crashes before it writes a log still leaves files to move aside.
            if data.is_none() && !matches!(self.status(id), Some(MemberStatus::Crashed(_))) {
                continue;
            }
            let is_wrong = data.is_some_and(|data| {
                data.damage.is_some() || data.log.membership.corrupt.contains(&data.member_id)
            });
            if (machine.leader() != Some(leader) || is_wrong) && self.rejoin(id, leader) {
                return;
            }
        }
    }

    /// Returns false if the command refuses. `kept` is the leader of the side to keep.
    fn rejoin(&mut self, id: MachineId, kept: MachineId) -> bool {
        if check_rejoin(&self.world.inspect(id).view).is_err() {
            return false;
        }
        let mut given_up = self.world[id].writes();
        for other in self.world.followers(kept) {
            if other != id {
                given_up &= !self.world[other].writes();
            }
        }
        self.world.ledger.release(given_up, Release::Rejoin);
        let machine = &mut self.world[id];
        machine.unlink();
        machine.volume.record = machine
            .volume
            .record
            .as_ref()
            .map(|record| record.retired());
        machine.volume.data = None;
        self.world.note_fault(id, "the operator runs rejoin");
        true
    }

    /// `start`, on the master with the newest data.
    fn start_unheard(&mut self) {
        let newest = self
            .listed()
            .into_iter()
            .filter_map(|id| self.world[id].volume.revision())
            .max();
        for id in self.masters_with_status(|status| matches!(status, MemberStatus::ToAsk { .. })) {
            if self.world[id].volume.revision() == newest
                && check_start(&self.world.inspect(id).view).is_ok()
            {
                let machine = &mut self.world[id];
                machine.start_confirmation = machine
                    .volume
                    .record
                    .as_ref()
                    .map(|record| record.member_id);
                return self.world.note_fault(id, "the operator runs start");
            }
        }
    }

    /// A sound pod can be rolled back when its etcd is kept down by something else.
    fn retry_pod(&mut self) {
        if let Some(id) = self
            .masters_with_status(|status| matches!(status, MemberStatus::RolledBack(_)))
            .pop()
        {
            self.change_pod_again(id);
        }
    }

    /// When two pods have failed, the other masters' remedies are the likelier cure, so this one
    /// comes last.
    fn try_a_third_pod(&mut self) {
        if let Some(id) = self
            .masters_with_status(|status| matches!(status, MemberStatus::NeitherPodStarts(_)))
            .pop()
        {
            self.change_pod_again(id);
        }
    }

    fn change_pod_again(&mut self, id: MachineId) {
        self.pod.heartbeat_ms += 1;
        self.mend_all();
        self.world
            .note_fault(id, "the operator changes the pod again");
    }

    /// Gives every master the same list again.
    fn finish_growing(&mut self) {
        let waiting = self
            .masters_with_status(|status| matches!(status, MemberStatus::ToAgree(_)))
            .pop();
        if let Some(id) = waiting
            && self.has_shrunk_too_soon()
        {
            self.members = self.names.iter().cloned().collect();
            self.mend_all();
            self.world
                .note_fault(id, "the operator lists every master again");
        }
    }

    /// `recover` on a master whose data the others lack, once no other side is left to join.
    ///
    /// In a split where no side serves and none is known to be ahead, the operator keeps the newest
    /// sound data.
    fn keep_the_diverged(&mut self) {
        let mut diverged =
            self.masters_with_status(|status| matches!(status, MemberStatus::Split(_)));
        let is_stalled = !diverged.is_empty() && self.world.leaders().is_empty();
        diverged.retain(|id| {
            has_diverged(&self.world.inspect(*id).view) && self.world.data(*id).damage.is_none()
        });
        if let Some(id) = diverged
            .into_iter()
            .max_by_key(|id| self.world[*id].volume.revision())
        {
            self.world
                .begin_restore(id, self.world.data(id).log.clone());
        } else if is_stalled {
            self.recover_or_restore();
        }
    }

    /// Recovers or restores, if a status advises that or the quorum cannot come back.
    fn rebuild(&mut self) {
        let advised = self.masters_with_status(|status| {
            use MemberStatus::*;
            matches!(
                status,
                QuorumLost(_) | DamagedAlone { .. } | EarlierCluster { .. } | Mismatch(_)
            )
        });
        // The wait for a quorum names `recover` too, but agents must not lean on that while a
        // quorum is left.
        let waiting =
            self.masters_with_status(|status| matches!(status, MemberStatus::NoQuorum(_)));
        let is_stuck = self.is_quorum_lost()
            || self.is_stuck_on_a_fork()
            || self.is_stuck_on_damage()
            || self.is_stuck_behind_a_fence();
        let is_lost = !waiting.is_empty() && is_stuck;
        // `start` was tried first, so the others hold newer data.
        let asking =
            self.masters_with_status(|status| matches!(status, MemberStatus::ToAsk { .. }));
        let is_stalled = !asking.is_empty() && self.world.leaders().is_empty();
        if !advised.is_empty() || is_lost || is_stalled {
            self.recover_or_restore();
        }
    }

    /// `recover` on the master with the newest sound data, or else `restore`.
    fn recover_or_restore(&mut self) {
        let mut sound = self.listed();
        sound.retain(|id| self.world[*id].undamaged_data().is_some());
        match sound
            .into_iter()
            .max_by_key(|id| self.world[*id].volume.revision())
        {
            Some(id) if self.world.leaders().is_empty() => self
                .world
                .begin_restore(id, self.world.data(id).log.clone()),
            _ => self.restore_on(self.listed()[0]),
        }
    }
}
