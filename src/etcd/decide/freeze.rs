//! When every master must leave the cluster as it is.

use super::{Guard, MemberStatus, split, supersede};
use crate::etcd::state::View;

/// Why nothing may be changed, on any master.
pub fn freeze(view: &View) -> Option<MemberStatus> {
    if let Some(fenced) = supersede::unfinished_restore(view) {
        return Some(fenced);
    }
    if view.is_denied() {
        return Some(MemberStatus::AuthenticationIsOn);
    }
    if !Guard::FreezeOnSplit.applies() {
        return None;
    }
    if let Some(split) = split::seen(view).or_else(|| split::reported(view)) {
        return Some(MemberStatus::Split(split));
    }
    view.sides.is_split().then_some(MemberStatus::Unsettled)
}
