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
    /// Whether the list has shrunk while those that leave were half of the voters, which cannot
    /// then agree on it.
    pub fn has_shrunk_too_soon(&self) -> bool {
        self.world.leaders().into_iter().any(|leader| {
            let membership = &self.world.data(leader).log.membership;
            let leaving = membership
                .members
                .iter()
                .filter(|(name, member)| !member.learner && !self.members.contains(name))
                .count();
            2 * leaving >= membership.voter_count()
        })
    }

    /// Whether too few of the voters that the newest data lists still hold their own.
    pub fn is_quorum_lost(&self) -> bool {
        let mut records = Vec::new();
        let mut sound = Vec::new();
        for machine in &self.world.machines {
            if machine.is_decommissioned {
                continue;
            }
            let record = machine.volume.record.as_ref();
            if let Some(record) = record {
                records.push(record);
            }
            if let Some(data) = &machine.volume.data
                && data.is_readable()
                && record.is_none_or(Record::has_started)
            {
                sound.push(data);
            }
        }
        let newest = sound
            .iter()
            .max_by_key(|data| (data.log.revision, data.log.index));
        let newest = match newest {
            Some(data) if data.log.index > 0 => data.log.clone(),
            _ => return records.iter().any(|record| record.phase != Phase::Proposed),
        };
        // An only voter from before the cluster grew must never start, so its vote is lost too.
        let has_grown = newest.membership.voter_count() > 1;
        sound.retain(|data| {
            newest.extends(&data.log) && !(has_grown && data.log.membership.voter_count() == 1)
        });
        let mut votes: BTreeSet<_> = sound.iter().map(|data| data.member_id).collect();
        // A founder that has yet to start has lost nothing, unless its copy has used the ID.
        for record in records {
            if !record.has_log && !self.world.used_ids.contains(&record.member_id) {
                votes.insert(record.member_id);
            }
        }
        // A candidate counts the votes by its own list, which a snapshot may have put back.
        let can_win = |data: &Data| {
            data.log.membership.is_voter(data.member_id) && data.log.membership.is_quorum(&votes)
        };
        !newest.membership.is_quorum(&votes) || !sound.into_iter().any(can_win)
    }

    /// The members of one history can keep those of another down, by a conflict or by saying that
    /// they were removed.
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
