//! The conclusions that an agent adds to its report.

use super::{Timers, damage, is_held, split};
use crate::etcd::state::{Comparison, Diagnosis, View};

/// What this agent tells its peers, beyond what its disk holds.
pub fn diagnose(view: &View, timers: &Timers) -> Diagnosis {
    let held = is_held(view, timers);
    Diagnosis {
        standby: held,
        held,
        damage: damage::own(view).filter(|_| view.disk.should_run()),
        mismatch: view
            .comparison
            .as_ref()
            .is_some_and(Comparison::has_mismatch),
        split: split::seen(view),
    }
}
