//! Static pods: those that kubelet runs from its manifests directory, with or without an API server.

mod log;

pub use log::PodLog;
