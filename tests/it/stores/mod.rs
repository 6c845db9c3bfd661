//! What must hold on every object store.

mod azure;
mod google;
mod look_alikes;
mod scenario;

pub use scenario::everything_works;
