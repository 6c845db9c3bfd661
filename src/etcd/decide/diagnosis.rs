//! The conclusions that an agent adds to its report.

use super::{Timers, damage, is_held, split};
use crate::etcd::state::{Diagnosis, View};

/// What this agent tells its peers, beyond what its disk holds.
pub fn diagnose(view: &View, timers: &Timers) -> Diagnosis {
    let held = is_held(view, timers);
    let damage = if view.disk.should_run() {
        damage::own(view)
    } else {
        None
    };
    Diagnosis {
        standby: held,
        held,
        damage,
        mismatch: damage::has_mismatch(view),
        split: split::seen(view),
    }
}
