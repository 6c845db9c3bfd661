//! Changes and failures as Kubernetes Events on this machine's Node.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Node};
use kube::{Api, api::PostParams};
use serde_json::json;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use crate::{kubernetes::ApiAccess, reconcile::Deed};

/// These are in the log and the journal. As Events they would bury the rest.
const MINOR: [&str; 3] = ["write", "mkdir", "backup"];
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const MESSAGE_LIMIT: usize = 1000;

/// What happens before there is an API server, as all of a first boot does, is sent once there is one.
pub async fn send(api: ApiAccess, node_names: Vec<String>, mut deeds: Receiver<Deed>) {
    let (mut node, mut was_refused) = (None, false);
    loop {
        let deed = match deeds.recv().await {
            Ok(deed) if deed.error.is_some() || !MINOR.contains(&deed.action.as_str()) => deed,
            Ok(_) | Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let mut pause = RETRY.0;
        while let Err(error) =
            timeout(PATIENCE, post(&api, &node_names, &mut node, &deed)).await.context("no answer").flatten()
        {
            match error.downcast_ref() {
                // An API server that is starting has no namespaces yet.
                Some(kube::Error::Api(status)) if status.code < 500 && ![404, 429].contains(&status.code) => {
                    if status.code != 409 && !std::mem::replace(&mut was_refused, true) {
                        warn!(
                            "Events are not being recorded; they take the permission to create events: {}",
                            status.message
                        );
                    }
                    break;
                }
                _ => debug!("an Event has to wait: {error:#}"),
            }
            sleep(pause).await;
            pause = (pause * 2).min(RETRY.1);
        }
    }
}

async fn post(api: &ApiAccess, names: &[String], node: &mut Option<String>, deed: &Deed) -> Result<()> {
    let client = api.connect().await?.client;
    for name in names.iter().filter(|_| names.len() > 1) {
        if node.is_none() && Api::<Node>::all(client.clone()).get_metadata(name).await.is_ok() {
            *node = Some(name.clone());
        }
    }
    let node = node.as_ref().or(names.first()).context("the node has no name")?;
    let Deed { time, subject, action, summary, reason, error } = deed;
    let message = error
        .as_ref()
        .map_or(format!("{subject}: {summary} ({reason})"), |error| format!("{subject}: failed to {summary}: {error}"));
    let capitalised = action
        .split('-')
        .flat_map(|word| word.chars().enumerate().map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c }));
    let when = time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let event: Event = serde_json::from_value(json!({
        // Named by its time, so that a retry after a lost reply makes no second one.
        "metadata": {"name": format!("{node}.{:x}", time.as_nanosecond())},
        // kubelet too gives the name as the UID, and `kubectl describe node` looks for that.
        "involvedObject": {"kind": "Node", "name": node, "uid": node},
        "type": if error.is_some() { "Warning" } else { "Normal" },
        "reason": String::from_iter(capitalised) + if error.is_some() { "Failed" } else { "" },
        "message": format!("{message:.MESSAGE_LIMIT$}"),
        "source": {"component": "kubeboot", "host": node},
        "firstTimestamp": when,
        "lastTimestamp": when,
        "count": 1,
    }))?;
    Api::namespaced(client, "default").create(&PostParams::default(), &event).await?;
    Ok(())
}
