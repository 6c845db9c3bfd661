//! Changes and failures as Kubernetes Events on this machine's Node.

use std::time::Duration;

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Node};
use kube::{Api, Client, api::PostParams};
use serde_json::json;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use crate::{
    kubernetes::ApiAccess,
    reconcile::{ActionRecord, Ending, Finding, StatusRegistry},
};

/// These are in the log and the journal. As Events they would bury the rest.
const MINOR: [&str; 3] = ["write", "mkdir", "backup"];
const TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
const MESSAGE_LIMIT: usize = 1000;

/// Turns action records and blocks into Events. It listens from its creation, so that nothing is
/// missed while the node finds out who it is.
pub struct Recorder {
    records: Receiver<ActionRecord>,
    blocks: Receiver<(Finding, Timestamp)>,
}

/// An Event that has yet to be sent.
struct PendingEvent {
    time: Timestamp,
    reason: String,
    message: String,
    is_warning: bool,
}

impl PendingEvent {
    /// `None` for a minor action that has not failed.
    fn of_action(record: ActionRecord) -> Option<Self> {
        let ActionRecord {
            subject,
            action,
            summary,
            reason,
            ..
        } = &record;
        let (suffix, message) = match (&record.error, record.ending) {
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
            time: record.time,
            reason: pascal_case(action) + suffix,
            message,
            is_warning: record.error.is_some(),
        })
    }

    fn of_block((finding, time): (Finding, Timestamp)) -> Option<Self> {
        let mut message = format!("{}: {}", finding.subject, finding.detail);
        if let Some(remedy) = finding.remedy() {
            message += &format!("; {remedy}");
        }
        Some(Self {
            time,
            reason: if finding.is_advisory {
                "Unhealthy"
            } else {
                "Blocked"
            }
            .to_owned(),
            message,
            is_warning: true,
        })
    }
}

/// `add-learner` becomes `AddLearner`.
fn pascal_case(action: &str) -> String {
    let mut result = String::new();
    for word in action.split('-') {
        let mut letters = word.chars();
        if let Some(first) = letters.next() {
            result.push(first.to_ascii_uppercase());
        }
        result.extend(letters);
    }
    result
}

impl Recorder {
    pub fn new(registry: &StatusRegistry) -> Self {
        Self {
            records: registry.records(),
            blocks: registry.blocks(),
        }
    }

    /// What happens before there is an API server, or a role that allows Events, is sent once there
    /// is one.
    pub async fn send(mut self, api: ApiAccess, node_names: Vec<String>) {
        let mut sender = EventSender {
            api,
            node_names,
            registered_name: None,
            has_warned: false,
        };
        loop {
            let next = tokio::select! {
                record = self.records.recv() => record.map(PendingEvent::of_action),
                block = self.blocks.recv() => block.map(PendingEvent::of_block),
            };
            match next {
                Ok(Some(pending)) => sender.deliver(&pending).await,
                Ok(None) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }
}

/// Sends Events to the API server, one at a time.
struct EventSender {
    api: ApiAccess,
    /// The names that our Node may have.
    node_names: Vec<String>,
    /// The one of several names under which the Node was found.
    registered_name: Option<String>,
    /// A missing permission is logged only once.
    has_warned: bool,
}

impl EventSender {
    /// Tries until the Event is stored, or is refused for a reason that will not pass.
    async fn deliver(&mut self, pending: &PendingEvent) {
        for pause in BACKOFF.build() {
            let posted = timeout(TIMEOUT, self.post(pending)).await;
            let Err(error) = posted.context("no answer").flatten() else {
                return;
            };
            match error.downcast_ref() {
                Some(kube::Error::Api(status)) if [401, 403].contains(&status.code) => {
                    if !self.has_warned {
                        warn!(
                            "Events wait for the permission to create events: {}",
                            status.message
                        );
                    }
                    self.has_warned = true;
                }
                // A 404 is retried: an API server that is starting has no namespaces yet.
                Some(kube::Error::Api(status))
                    if status.code < 500 && ![404, 429].contains(&status.code) =>
                {
                    return;
                }
                _ => debug!("an Event has to wait: {error:#}"),
            }
            sleep(pause).await;
        }
    }

    /// The name under which the Node is registered, or else the first that it may have.
    async fn node_name(&mut self, client: &Client) -> Result<&String> {
        if self.registered_name.is_none() && self.node_names.len() > 1 {
            let nodes = Api::<Node>::all(client.clone());
            for name in &self.node_names {
                if nodes.get_metadata(name).await.is_ok() {
                    self.registered_name = Some(name.clone());
                    break;
                }
            }
        }
        let name = self.registered_name.as_ref().or(self.node_names.first());
        name.context("the node has no name")
    }

    async fn post(&mut self, pending: &PendingEvent) -> Result<()> {
        let client = self.api.connect().await?.client;
        let node = self.node_name(&client).await?;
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::{Change, Outcome, Subject};

    #[test]
    fn an_event_says_how_the_action_ended() {
        let event = |action, result: Result<Outcome>| {
            let change = Change::new(action, "do it", "it is due");
            let record = ActionRecord::of(&Subject::Other("x".into()), &change, &result);
            let pending = PendingEvent::of_action(record)?;
            let kind = if pending.is_warning {
                "Warning"
            } else {
                "Normal"
            };
            Some(format!("{} {kind}", pending.reason))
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
