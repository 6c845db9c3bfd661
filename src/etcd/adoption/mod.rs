//! Members that another program runs: seeing them, taking kubeadm's over, and giving it back.
//!
//! etcd-manager's are taken over by discovery, since being started in its pod is the request.
//!
//! | Stage | Modules | Job |
//! |---|---|---|
//! | Find | `foreign`, `kubeadm_pod`, `loops` | The record that such a member would have, and its row in `plan` |
//! | Decide | `subject`, `plan`, `checks` | What `adopt` or `release` would do, and whether it may |
//! | Run | `run` | The order of the steps, and going back |
//! | Steps | `switch`, `data`, `cluster_note` | The pod, the data, and what the API server stores |

mod checks;
mod cluster_note;
mod data;
mod foreign;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod kubeadm_pod;
mod loops;
mod plan;
mod run;
mod subject;
mod switch;

pub use foreign::{Foreign, Surroundings};
pub use loops::{InPlacePlanner, OfferPlanner};
pub use plan::Handover;
pub use subject::{Direction, HandoverSubject};
