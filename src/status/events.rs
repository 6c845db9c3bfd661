//! Changes and failures as Kubernetes Events on this machine's Node.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Node};
use kube::{Api, api::PostParams};
use serde_json::json;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use crate::{
    kubernetes::ApiAccess,
    model::join,
    reconcile::{ActionRecord, Ending, Finding, StatusRegistry},
};

/// These are in the log and the journal. As Events they would bury the rest.
const MINOR: [&str; 3] = ["write", "mkdir", "backup"];
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const MESSAGE_LIMIT: usize = 1000;

/// Listens from its making, so that nothing is missed while the node finds out who it is.
pub struct Recorder {
    records: Receiver<ActionRecord>,
    blocks: Receiver<(Finding, Timestamp)>,
}

struct PendingEvent {
    time: Timestamp,
    reason: String,
    message: String,
    is_warning: bool,
}

impl PendingEvent {
    fn of_action(
        ActionRecord {
            time,
            subject,
            action,
            summary,
            reason,
            error,
            ending,
        }: ActionRecord,
    ) -> Option<Self> {
        let capitalised = action.split('-').flat_map(|word| {
            word.chars()
                .enumerate()
                .map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c })
        });
        let (suffix, message) = match (&error, ending) {
            (Some(error), Some(Ending::Warned)) => (
                "Warned",
                format!("{subject}: failed to {summary}, and went on: {error}"),
            ),
            (Some(error), _) => ("Failed", format!("{subject}: failed to {summary}: {error}")),
            (None, _) if MINOR.contains(&action.as_str()) => return None,
            (None, Some(Ending::Running)) => (
                "Running",
                format!("{subject}: began to {summary} ({reason}), and left it running"),
            ),
            (None, _) => ("", format!("{subject}: {summary} ({reason})")),
        };
        Some(Self {
            time,
            reason: String::from_iter(capitalised) + suffix,
            message,
            is_warning: error.is_some(),
        })
    }

    fn of_block((finding, time): (Finding, Timestamp)) -> Option<Self> {
        let Finding {
            subject, detail, ..
        } = &finding;
        let remedy = finding.remedy().map(str::to_owned);
        let message = join(
            [format!("{subject}: {detail}")].into_iter().chain(remedy),
            "; ",
        );
        Some(Self {
            time,
            reason: "Blocked".to_owned(),
            message,
            is_warning: true,
        })
    }
}

impl Recorder {
    pub fn new(registry: &StatusRegistry) -> Self {
        Self {
            records: registry.records(),
            blocks: registry.blocks(),
        }
    }

    /// What happens before there is an API server, or a role that allows Events, is sent once there is one.
    pub async fn send(mut self, api: ApiAccess, node_names: Vec<String>) {
        let (mut node, mut was_refused) = (None, false);
        loop {
            let next = tokio::select! {
                record = self.records.recv() => record.map(PendingEvent::of_action),
                block = self.blocks.recv() => block.map(PendingEvent::of_block),
            };
            let pending = match next {
                Ok(Some(pending)) => pending,
                Ok(None) | Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return,
            };
            let mut pause = RETRY.0;
            while let Err(error) = timeout(TIMEOUT, post(&api, &node_names, &mut node, &pending))
                .await
                .context("no answer")
                .flatten()
            {
                match error.downcast_ref() {
                    Some(kube::Error::Api(status)) if [401, 403].contains(&status.code) => {
                        if !std::mem::replace(&mut was_refused, true) {
                            warn!(
                                "Events wait for the permission to create events: {}",
                                status.message
                            );
                        }
                    }
                    // An API server that is starting has no namespaces yet.
                    Some(kube::Error::Api(status))
                        if status.code < 500 && ![404, 429].contains(&status.code) =>
                    {
                        break;
                    }
                    _ => debug!("an Event has to wait: {error:#}"),
                }
                sleep(pause).await;
                pause = (pause * 2).min(RETRY.1);
            }
        }
    }
}

async fn post(
    api: &ApiAccess,
    names: &[String],
    node: &mut Option<String>,
    pending: &PendingEvent,
) -> Result<()> {
    let client = api.connect().await?.client;
    for name in names.iter().filter(|_| names.len() > 1) {
        if node.is_none()
            && Api::<Node>::all(client.clone())
                .get_metadata(name)
                .await
                .is_ok()
        {
            *node = Some(name.clone());
        }
    }
    let node = node
        .as_ref()
        .or(names.first())
        .context("the node has no name")?;
    let PendingEvent {
        time,
        reason,
        message,
        is_warning,
    } = pending;
    let when = time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let event: Event = serde_json::from_value(json!({
        // Named by its time, so that a retry after a lost reply makes no second one.
        "metadata": {"name": format!("{node}.{:x}", time.as_nanosecond())},
        // kubelet too gives the name as the UID, and `kubectl describe node` looks for that.
        "involvedObject": {"kind": "Node", "name": node, "uid": node},
        "type": if *is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": format!("{message:.MESSAGE_LIMIT$}"),
        "source": {"component": "kubeboot", "host": node},
        "firstTimestamp": when,
        "lastTimestamp": when,
        "count": 1,
    }))?;
    Api::namespaced(client, "default")
        .create(&PostParams::default(), &event)
        .await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::Subject;
    use crate::reconcile::{Change, Outcome};

    #[test]
    fn an_event_says_how_the_action_ended() {
        let event = |action, result: Result<Outcome>| {
            let pending = PendingEvent::of_action(ActionRecord::of(
                &Subject::Other("x".into()),
                &Change::new(action, "do it", "it is due"),
                &result,
            ))?;
            Some(format!(
                "{} {}",
                pending.reason,
                if pending.is_warning {
                    "Warning"
                } else {
                    "Normal"
                }
            ))
        };
        assert_eq!(
            event("add-learner", Ok(Outcome::Done)).unwrap(),
            "AddLearner Normal"
        );
        assert_eq!(
            event("install", Ok(Outcome::Running)).unwrap(),
            "InstallRunning Normal"
        );
        assert_eq!(
            event("backup", Ok(Outcome::Warning("no room".into()))).unwrap(),
            "BackupWarned Warning"
        );
        assert_eq!(
            event("backup", Err(anyhow::anyhow!("no room"))).unwrap(),
            "BackupFailed Warning"
        );
        assert_eq!(event("backup", Ok(Outcome::Running)), None);
    }
}
