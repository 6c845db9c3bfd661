//! What a process that keeps running adds to the planner: the Lease, its version, and watches.

mod election;
mod versions;
mod watches;

use std::sync::Arc;
use std::time::Duration;

pub use election::Membership;
use kube::Client;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
pub(crate) use versions::Members;
use watches::Watches;

use crate::Error;
use crate::observe::Observation;
use crate::plan::{Condition, Verdict};
use crate::shared::Shared;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const ELECTION_TIMEOUT: Duration = Duration::from_secs(15);

/// This process's part in the election.
#[derive(Clone, Debug)]
enum LeaseRole {
    Undecided,
    /// The token is cancelled when this term ends.
    Holder(CancellationToken),
    Standby {
        holder: String,
    },
    /// The Lease could not be read or written.
    Unknown(Error),
}

/// The planner's end of a membership.
pub(crate) struct LeaseHandle {
    client: watch::Sender<Option<Client>>,
    role: watch::Receiver<LeaseRole>,
    /// The role when the current pass began.
    at_start: LeaseRole,
    watches: Watches,
}

/// Makes the planner's handle and the membership that competes for it.
pub(crate) fn join(identity: &str, shared: Arc<Shared>) -> (LeaseHandle, Membership) {
    let (client, clients) = watch::channel(None);
    let (roles, role) = watch::channel(LeaseRole::Undecided);
    let handle = LeaseHandle {
        client,
        role,
        at_start: LeaseRole::Undecided,
        watches: Watches::new(shared.clone()),
    };
    (handle, Membership::new(identity, clients, roles, shared))
}

impl LeaseHandle {
    /// Hands the membership the newest client. If it has no role, it tries again now.
    pub async fn await_election(&mut self, client: &Client) -> Result<(), Error> {
        let undecided = matches!(
            *self.role.borrow_and_update(),
            LeaseRole::Undecided | LeaseRole::Unknown(_)
        );
        self.client.send_if_modified(|current| {
            *current = Some(client.clone());
            undecided
        });
        if undecided {
            tokio::time::timeout(ELECTION_TIMEOUT, self.role.changed())
                .await
                .ok();
        }
        self.at_start = self.role.borrow().clone();
        match &self.at_start {
            LeaseRole::Undecided => Err(Error::new("the election has no result yet".into())),
            LeaseRole::Unknown(error) => Err(error.clone()),
            LeaseRole::Holder(_) | LeaseRole::Standby { .. } => Ok(()),
        }
    }

    pub fn is_watching(&self) -> bool {
        self.watches.are_live()
    }

    /// Watches what was observed. Anyone but the holder leaves the work to the holder.
    pub fn follow(&mut self, client: &Client, observation: &Observation, verdicts: &mut [Verdict]) {
        self.watches.cover(client, observation);
        let LeaseRole::Standby { holder } = &self.at_start else {
            return;
        };
        for verdict in verdicts.iter_mut() {
            // How a release fares is the holder's to note, and nothing to wait for.
            if verdict
                .job
                .take()
                .is_some_and(|job| !job.only_notes_outcome())
            {
                verdict.conditions.push(Condition::Standby {
                    holder: holder.clone(),
                });
            }
        }
    }

    /// Cancelled when the term in which this pass began ends.
    pub fn term(&self) -> CancellationToken {
        match &self.at_start {
            LeaseRole::Holder(term) => term.clone(),
            _ => CancellationToken::new(),
        }
    }
}
