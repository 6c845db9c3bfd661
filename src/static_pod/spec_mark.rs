//! Telling which spec a pod's container was made from.
//!
//! kubelet can start a stopped container again before it has read the new manifest, and then
//! replaces it at a time of its own choosing. The runtime shows little of a container's spec, but
//! it does show `terminationMessagePath`. So that path carries a digest of the rest.

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use crate::{
    cri::{PodContainer, Runtime},
    host::Host,
    x509::sha256,
};

const FIELD: &str = "terminationMessagePath";
const PREFIX: &str = "/dev/termination-log-";
/// A runtime that hangs must leave the pass its time.
const TIMEOUT: Duration = Duration::from_secs(3);

/// What a pod's running container was made from.
#[derive(Clone, Debug, PartialEq)]
pub enum SpecInUse {
    Current,
    Earlier,
    /// Why it could not be seen.
    Unknown(String),
}

/// Puts the digest of the pod's spec on its first container.
pub fn mark_spec(pod: &mut Value) {
    let digest = sha256(pod["spec"].to_string().as_bytes());
    pod["spec"]["containers"][0][FIELD] = format!("{PREFIX}{digest:.16}").into();
}

/// Which spec the pod of `manifest` runs. It is `Current` unless the manifest is an update of ours,
/// since a pod that was replaced has had no other spec.
pub async fn spec_in_use(host: &Host, manifest: &str) -> SpecInUse {
    let Some(update) = Update::of(manifest) else {
        return SpecInUse::Current;
    };
    let containers = async { Runtime::find(host).await?.containers_of(&update.uid).await };
    match timeout(TIMEOUT, containers).await {
        Ok(Ok(containers)) => update.compare(&containers),
        Ok(Err(error)) => SpecInUse::Unknown(format!("{error:#}")),
        Err(_) => SpecInUse::Unknown("the container runtime does not answer".to_owned()),
    }
}

/// A manifest with a mark, under the UID that its pod already had.
struct Update {
    uid: String,
    mark: String,
}

impl Update {
    fn of(manifest: &str) -> Option<Self> {
        let pod: Value = serde_saphyr::from_str(manifest).ok()?;
        let uid = pod["metadata"]["uid"].as_str()?.to_owned();
        let mark = pod["spec"]["containers"][0][FIELD].as_str()?.to_owned();
        mark.starts_with(PREFIX).then_some(Self { uid, mark })
    }

    fn compare(&self, containers: &[PodContainer]) -> SpecInUse {
        let Some(running) = containers.iter().find(|container| container.is_running) else {
            return SpecInUse::Unknown("the runtime shows no running container".to_owned());
        };
        if running.termination_message_path.as_ref() == Some(&self.mark) {
            SpecInUse::Current
        } else {
            SpecInUse::Earlier
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn update(uid: Option<&str>, image: &str) -> Option<Update> {
        let mut pod = json!({"metadata": {"uid": uid}, "spec": {"containers": [{"image": image}]}});
        mark_spec(&mut pod);
        Update::of(&pod.to_string())
    }

    fn container(image: &str, is_running: bool) -> PodContainer {
        PodContainer {
            id: String::new(),
            is_running,
            has_exited: !is_running,
            termination_message_path: Some(update(Some("another"), image).unwrap().mark),
        }
    }

    #[test]
    fn only_a_running_container_shows_which_spec_is_in_use() {
        let update = update(Some("uid"), "new").unwrap();
        let replaced = [container("old", false), container("new", true)];
        assert_eq!(update.compare(&replaced), SpecInUse::Current);
        let stale = [container("old", true)];
        assert_eq!(update.compare(&stale), SpecInUse::Earlier);
        let exited = [container("new", false)];
        assert!(matches!(update.compare(&exited), SpecInUse::Unknown(_)));
    }

    #[test]
    fn a_manifest_that_lacks_the_uid_or_our_mark_is_no_update() {
        assert!(update(None, "new").is_none());
        let spec = json!({"containers": [{FIELD: "/dev/termination-log"}]});
        let pod = json!({"metadata": {"uid": "uid"}, "spec": spec});
        assert!(Update::of(&pod.to_string()).is_none());
    }
}
