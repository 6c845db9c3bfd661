//! One look at a cluster: our own volume, then every etcd, then every agent.

mod connections;
mod desired;
mod history;
mod observation;
mod survey;

pub use connections::connected;
pub use desired::desired;
pub use history::History;
pub use observation::{Observation, ObservationReceiver};
pub use survey::{Survey, Surveyor};
