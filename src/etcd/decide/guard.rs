//! The safety checks that the simulation can switch off.

/// A safety check. The simulation takes each out in turn, to show that it would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    SilenceIsNotBlank,
    OneRestartAtATime,
    KeepQuorumWhenRemoving,
    CountUnmanaged,
    OnlyTheListedId,
    NeverRemoveTheConnected,
    OneMachinePerMember,
    AskBeforeServing,
    NewestDataFirst,
    KeepDivergedData,
    FreezeOnSplit,
    HealthyMajority,
}

impl Guard {
    pub fn applies(self) -> bool {
        #[cfg(test)]
        if super::simulation::is_disabled(self) {
            return false;
        }
        true
    }

    pub fn holds(self, condition: bool) -> bool {
        condition || !self.applies()
    }
}
