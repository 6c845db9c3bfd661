//! The operator's commands on one cluster, other than a restore.

mod inspect;
mod members;
mod rejoin;
mod safe_to_stop;
mod start;

pub use inspect::Inspection;
pub use members::MemberRow;
pub use rejoin::Rejoin;
pub use start::Start;
