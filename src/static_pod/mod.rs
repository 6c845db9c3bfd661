//! Static pods: those that kubelet runs from its manifests directory, with or without an API
//! server.

mod api_server;
mod child;
mod in_place;
mod link;
mod log;
mod resources;
mod spec_mark;

pub use api_server::ApiServerPod;
pub use child::Child;
pub use in_place::RunningPod;
pub use link::{
    APP_LABEL, KUBELET_CLEAN_UP, MANIFESTS, NO_KUBELET, Runner, SCRATCH_NAMESPACE, StaticPod,
    app_of, has_kubelet, has_stopped_within, is_listening,
};
pub use log::{LOG_LINKS, POD_LOGS, PodLog};
pub use resources::PodResources;
pub use spec_mark::{SpecInUse, mark_spec, spec_in_use};
