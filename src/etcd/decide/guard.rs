//! The safety checks that the simulation can switch off.

/// A safety check. The simulation disables each in turn, to show that it would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    /// A bootstrap needs an answer from every founder: a silent one may hold data.
    SilenceIsNotBlank,
    /// A member restarts only when no other has claimed the turn or is ahead in the queue.
    OneRestartAtATime,
    /// A member is removed only if the healthy voters that stay are a quorum.
    KeepQuorumWhenRemoving,
    /// Voters that kubeboot did not add count towards the size of a quorum.
    CountUnmanaged,
    /// A machine counts as running a member only if it has the ID that the quorum lists.
    OnlyTheListedId,
    /// A member that is reported wiped is not removed while the quorum is connected to it.
    NeverRemoveTheConnected,
    /// etcd does not start while another machine has the same member ID.
    OneMachinePerMember,
    /// Data from a smaller cluster starts only after the other listed members have been asked.
    AskBeforeServing,
    /// Members with old data wait for the one with the newest to form the quorum.
    NewestDataFirst,
    /// Data that may hold writes which the cluster lacks is set aside only by an operator.
    KeepDivergedData,
    /// Nothing is changed during a split.
    FreezeOnSplit,
    /// Damaged data is given up only if the others are a quorum and agree by hash.
    HealthyMajority,
}

impl Guard {
    /// Always true outside the simulation.
    pub fn applies(self) -> bool {
        #[cfg(test)]
        if super::simulation::is_disabled(self) {
            return false;
        }
        true
    }

    /// `condition`, or true if the simulation has disabled this guard.
    pub fn holds(self, condition: bool) -> bool {
        condition || !self.applies()
    }
}
