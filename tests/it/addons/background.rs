//! What keeps running during a scene: appliers, and relays that misbehave.

use serde_json::Value;

use super::fixture::Scene;
use crate::lab::Process;

pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

impl Scene {
    /// Starts `channels --interval` as `name`, with an interval so long that only a watch can
    /// prompt a pass.
    pub fn daemon(&self, name: &str, arguments: &str) -> Process {
        let command = format!(
            "env KUBECONFIG=/root/agent.conf channels apply channel /srv/NS/channel.yaml --yes --node-name NS-{name} \
             {arguments} {}",
            if arguments.contains("--interval") {
                ""
            } else {
                "--interval 1h"
            }
        );
        self.node.spawn(&self.fill(&command))
    }

    /// Registers the Nodes `NS-<name>`, and forgets the appliers of earlier scenes.
    pub fn with_nodes(names: &[&str]) -> Self {
        let scene = Self::new();
        scene.send("DELETE", LEASES, "");
        for name in names {
            scene.send(
                "POST",
                "/api/v1/nodes",
                &format!(r#"{{"metadata": {{"name": "NS-{name}"}}}}"#),
            );
        }
        scene
    }

    /// Starts relay.py on `port`. The kubeconfig `/root/<port>.conf` goes through it.
    pub fn relay(&self, port: u16, options: &str) -> Process {
        self.node.write("/root/relay.py", include_str!("relay.py"));
        let direct = self.node.read("/root/agent.conf");
        let relayed = direct.replace(
            &format!("https://{}:6443", self.node.ip()),
            &format!("http://127.0.0.1:{port}"),
        );
        self.node.write(&format!("/root/{port}.conf"), relayed);
        let relay = self
            .node
            .spawn(&self.fill(&format!("python3 /root/relay.py {port} {options}")));
        relay.wait_for_log(&["listening"]);
        relay
    }

    pub fn lease_holder(&self) -> Option<String> {
        Some(
            self.get(&format!("{LEASES}/channels"))?["spec"]["holderIdentity"]
                .as_str()?
                .to_owned(),
        )
    }
}

/// The requests that a relay has seen.
pub fn relayed(relay: &Process) -> Vec<Value> {
    relay
        .logs()
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}
