//! The operator's commands on one cluster, other than a restore.

mod inspect;
mod members;
mod rejoin;
mod retire;
mod safe_to_stop;
mod start;

pub use inspect::Inspection;
pub use members::{ClusterMembers, MemberList, MemberRow};
pub use rejoin::Rejoin;
pub use retire::{Retire, RetireStep};
pub use start::Start;
