//! Telling which spec a pod's container was made from.
//!
//! kubelet can start a stopped container again before it has read the new manifest, and then
//! replaces it at a time of its own choosing. The runtime shows little of a container's spec, but
//! it does show `terminationMessagePath`. So that path carries a digest of the rest.

use anyhow::Result;
use serde_json::Value;

use super::link::pods_of;
use crate::{
    cri::{PodContainer, Runtime},
    host::Host,
    x509::sha256,
};

const FIELD: &str = "terminationMessagePath";
const PREFIX: &str = "/dev/termination-log-";

/// Puts the digest of the pod's spec on its first container.
pub fn mark_spec(pod: &mut Value) {
    let digest = sha256(pod["spec"].to_string().as_bytes());
    pod["spec"]["containers"][0][FIELD] = format!("{PREFIX}{digest:.16}").into();
}

/// Whether a container of `app` runs that was not made from this manifest. It is false for a
/// manifest with no mark, and without a runtime, where a restart replaces the whole pod.
pub async fn runs_earlier_spec(host: &Host, app: &str, manifest: &str) -> Result<bool> {
    let Some(mark) = mark_of(manifest) else {
        return Ok(false);
    };
    let Ok(runtime) = Runtime::find(host).await else {
        return Ok(false);
    };
    let is_earlier = |container: &PodContainer| {
        container.is_running && container.termination_message_path.as_ref() != Some(&mark)
    };
    let pods = pods_of(&runtime, app).await?;
    Ok(pods.iter().any(|pod| pod.containers.iter().any(is_earlier)))
}

fn mark_of(manifest: &str) -> Option<String> {
    let pod: Value = serde_saphyr::from_str(manifest).ok()?;
    let path = pod["spec"]["containers"][0][FIELD].as_str()?;
    path.starts_with(PREFIX).then(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mark(name: &str, image: &str) -> Option<String> {
        let mut pod =
            json!({"metadata": {"name": name}, "spec": {"containers": [{"image": image}]}});
        mark_spec(&mut pod);
        mark_of(&pod.to_string())
    }

    #[test]
    fn the_mark_changes_with_the_spec_and_with_nothing_else() {
        assert_ne!(mark("etcd", "etcd:3.4.30"), mark("etcd", "etcd:3.5.16"));
        assert_eq!(mark("etcd", "etcd:3.4.30"), mark("other", "etcd:3.4.30"));
    }

    #[test]
    fn a_path_that_is_not_ours_is_no_mark() {
        let pod = json!({"spec": {"containers": [{FIELD: "/dev/termination-log"}]}});
        assert_eq!(mark_of(&pod.to_string()), None);
    }
}
