//! The states that agents cannot leave without an operator.

use std::collections::BTreeSet;

use super::{
    machine::{Data, Machine},
    schedule::Schedule,
};
use crate::etcd::{
    decide::MemberStatus,
    state::{Exit, Phase, Record},
};

impl Schedule {
    /// Whether the list has shrunk while those that leave were half of the voters, which cannot then agree on it.
    pub fn has_shrunk_too_soon(&self) -> bool {
        self.world.leaders().into_iter().any(|leader| {
            let membership = &self.world.data(leader).log.membership;
            let voters = membership
                .members
                .iter()
                .filter(|(_, member)| !member.learner);
            2 * voters
                .filter(|(name, _)| !self.members.contains(name))
                .count()
                >= membership.voter_count()
        })
    }

    /// Whether too few of the voters that the newest data lists still hold their own.
    pub fn is_quorum_lost(&self) -> bool {
        let machines = || {
            self.world
                .machines
                .iter()
                .filter(|machine| !machine.is_decommissioned)
        };
        let is_intact = |machine: &&Machine| {
            machine
                .volume
                .record
                .as_ref()
                .is_none_or(Record::has_started)
        };
        let sound = || {
            machines()
                .filter(is_intact)
                .filter_map(|one| one.volume.data.as_ref())
                .filter(|data| data.is_readable())
        };
        let Some(newest) = sound()
            .max_by_key(|data| (data.log.revision, data.log.index))
            .filter(|data| data.log.index > 0)
        else {
            let mut records = machines().filter_map(|machine| machine.volume.record.as_ref());
            return records.any(|record| record.phase != Phase::Proposed);
        };
        // An only voter from before the cluster grew must never start, so its vote is lost too.
        let has_grown = newest.log.membership.voter_count() > 1;
        let can_vote = |data: &&Data| {
            newest.log.extends(&data.log) && !(has_grown && data.log.membership.voter_count() == 1)
        };
        let mut left: BTreeSet<_> = sound()
            .filter(can_vote)
            .map(|data| data.member_id)
            .collect();
        // A founder that has yet to start has lost nothing, unless its copy has used the ID.
        let records = machines().filter_map(|machine| machine.volume.record.as_ref());
        let unstarted = records
            .filter(|record| !record.has_log)
            .map(|record| record.member_id);
        left.extend(unstarted.filter(|member_id| !self.world.used_ids.contains(member_id)));
        // A candidate counts the votes by its own list, which a snapshot may have put back.
        let can_win = |data: &Data| {
            data.log.membership.is_voter(data.member_id) && data.log.membership.is_quorum(&left)
        };
        !newest.log.membership.is_quorum(&left) || !sound().filter(can_vote).any(can_win)
    }

    /// The members of one history can keep those of another down, by a conflict or by saying that they were removed.
    pub fn is_stuck_on_a_fork(&self) -> bool {
        let has_conflict =
            |machine: &Machine| machine.exit_reason.and_then(Exit::of) == Some(Exit::Conflict);
        let has_forked =
            self.world.ledger.has_forked || self.world.machines.iter().any(has_conflict);
        has_forked && self.world.leaders().is_empty()
    }

    /// A wrong value keeps down whichever of two etcds starts second, so a vote is lost too.
    pub fn is_stuck_on_damage(&self) -> bool {
        let unstarted =
            self.masters_with_status(|status| matches!(status, MemberStatus::NeitherPodStarts(_)));
        let mut held = self
            .listed()
            .into_iter()
            .filter_map(|id| self.world[id].volume.data.as_ref());
        !unstarted.is_empty()
            && self.world.leaders().is_empty()
            && held.any(|data| data.damage.is_some())
    }

    /// A restored cluster can lose its only voter while the old one is still fenced.
    pub fn is_stuck_behind_a_fence(&self) -> bool {
        let listed = self.listed();
        let has_a_voter = |cluster_id| {
            let mut held = listed
                .iter()
                .filter_map(|id| self.world[*id].volume.data.as_ref());
            held.any(|data| {
                let is_voter = data.log.membership.is_voter(data.member_id);
                data.cluster_id == cluster_id && data.damage.is_none() && is_voter
            })
        };
        let mut fences = listed.iter().filter_map(|id| self.world[*id].disk().fence);
        self.world.leaders().is_empty() && fences.any(|fence| !has_a_voter(fence.cluster_id))
    }
}
