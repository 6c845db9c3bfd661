//! The loop that finds which masters' API servers are ready, for the API's name to follow.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use anyhow::Result;
use futures::future::join_all;
use tokio::{sync::watch, time::sleep};

use crate::{
    kubernetes::ApiAccess,
    model::{PeerAddresses, Standings, join},
    reconcile::{Assessment, Condition, NoAction, Plan, Planner, Subject, changed, publish},
};

const INTERVAL: Duration = Duration::from_secs(5);

/// Asks every master's API server. It has no writing side.
pub struct ApiServersPlanner {
    pub api: ApiAccess,
    pub peer_addresses: watch::Receiver<Option<PeerAddresses>>,
    pub standings: watch::Receiver<Standings>,
    /// To the DNS loop. `None` stands for every master.
    pub ready: watch::Sender<Option<BTreeSet<IpAddr>>>,
}

/// The row `api-servers` of `kubeboot status`.
#[derive(Debug, thiserror::Error)]
pub enum ApiServersCondition {
    #[error("ready at {0}")]
    AllReady(String),
    #[error("for the API server at {0}")]
    NotReady(String),
}

impl Condition for ApiServersCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::AllReady(_) => Assessment::Ok,
            Self::NotReady(_) => Assessment::waiting("if this lasts, see `kubeboot status` there"),
        }
    }
}

/// The addresses for the name, given the last ones.
///
/// Until an API server has been seen, the name must exist, or resolvers would cache that it does
/// not. After that an empty set keeps what is published: a master that sees none may be the one
/// that is cut off.
fn follow(last: Option<&BTreeSet<IpAddr>>, ready: BTreeSet<IpAddr>) -> Option<BTreeSet<IpAddr>> {
    (last.is_some() || !ready.is_empty()).then_some(ready)
}

fn describe(answers: &BTreeMap<IpAddr, Result<(), String>>) -> ApiServersCondition {
    let mut missing = Vec::new();
    for (address, answer) in answers {
        if let Err(why) = answer {
            missing.push(format!("{address} ({why})"));
        }
    }
    if missing.is_empty() {
        ApiServersCondition::AllReady(join(answers.keys(), ", "))
    } else {
        ApiServersCondition::NotReady(missing.join(", "))
    }
}

impl ApiServersPlanner {
    fn masters(&mut self) -> BTreeSet<IpAddr> {
        let listed = self.peer_addresses.borrow_and_update();
        let standings = self.standings.borrow_and_update();
        listed.iter().flat_map(|it| standings.masters(it)).collect()
    }
}

impl Planner for ApiServersPlanner {
    type Action = NoAction;
    type Condition = ApiServersCondition;

    const RETRY: (Duration, Duration) = (Duration::from_millis(500), INTERVAL);

    async fn plan(&mut self) -> Result<Plan<NoAction, ApiServersCondition>> {
        let masters = self.masters();
        // A single master is the name's address, ready or not.
        if masters.len() < 2 {
            publish(&self.ready, None);
            return Ok(Plan::default());
        }
        let port = self.api.masters_port().await;
        let checks = masters.iter().map(|it| self.api.check((*it, port).into()));
        let results = join_all(checks).await;
        let answers: BTreeMap<_, _> = masters.into_iter().zip(results).collect();
        let mut ready = BTreeSet::from_iter(answers.keys().copied());
        ready.retain(|address| answers[address].is_ok());
        let next = follow(self.ready.borrow().as_ref(), ready);
        publish(&self.ready, next);
        Ok(Plan::noting(Subject::ApiServers, describe(&answers)))
    }

    async fn triggered(&mut self) {
        let has_several = self.ready.borrow().is_some();
        tokio::select! {
            () = changed(&mut self.peer_addresses) => {}
            () = changed(&mut self.standings) => {}
            () = sleep(INTERVAL), if has_several => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_has_every_master_until_one_is_ready_and_then_only_those_that_are() {
        let one = BTreeSet::from([IpAddr::from([10, 0, 0, 1])]);
        let none = BTreeSet::new();
        assert_eq!(follow(None, none.clone()), None);
        assert_eq!(follow(None, one.clone()), Some(one.clone()));
        assert_eq!(follow(Some(&one), none.clone()), Some(none));
    }
}
