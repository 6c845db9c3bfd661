//! The operator's commands on one cluster, other than a restore.

mod inspect;
mod overrides;

pub use inspect::{Inspection, MemberRow};
pub use overrides::{Rejoin, Start};
