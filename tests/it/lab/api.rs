//! A real API server, and the requests that it has seen.

use std::fs;

use serde_json::Value;

use super::{Node, Output};

/// Whose credentials a kubeconfig holds.
#[derive(Clone, Copy)]
pub enum User {
    /// May do anything. The test itself acts as this user.
    Admin,
    /// May do anything, and is audited. For the program under test.
    Agent,
    /// May only read, and is audited.
    Reader,
    /// May do only what the test grants to the user `limited`, and is audited.
    Limited,
    /// That node's kubelet, under NodeRestriction.
    Kubelet(u8),
}

/// A request by an audited user.
#[derive(Debug, PartialEq)]
pub struct Request {
    pub user: String,
    pub verb: String,
    pub uri: String,
    pub status: u64,
}

/// The API server on one node. No controller manager runs beside it, unless a test starts one.
#[derive(Clone)]
pub struct Api {
    node: Node,
}

impl Api {
    pub(super) fn on(node: &Node) -> Self {
        Self { node: node.clone() }
    }

    /// The text of a kubeconfig that works on every node.
    pub fn kubeconfig(&self, user: User) -> String {
        let user = match user {
            User::Admin => "admin".into(),
            User::Agent => "agent".into(),
            User::Reader => "reader".into(),
            User::Limited => "limited".into(),
            User::Kubelet(number) => format!("kubelet-{number}"),
        };
        let number = self.node.number.to_string();
        self.node.lab.script(&["kubeconfig", &user, &number]) + "\n"
    }

    pub fn start_scheduler(&self) {
        self.node.script("scheduler", &[]);
    }

    pub fn start_controller_manager(&self) {
        self.node.script("controller-manager", &[]);
    }

    /// Runs kubectl as the admin. `arguments` are shell words.
    pub fn kubectl(&self, arguments: &str) -> Output {
        self.kubectl_with_input(arguments, "")
    }

    pub fn kubectl_with_input(&self, arguments: &str, input: &str) -> Output {
        let script = format!("kubectl --kubeconfig /root/lab-admin.conf {arguments}");
        self.node.run_with_input(&script, input)
    }

    /// Applies YAML or JSON on the server, as field manager `lab`.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let arguments =
            "apply --server-side --force-conflicts --validate=false --field-manager lab -f -";
        self.kubectl_with_input(arguments, manifest).expect_code(0);
    }

    /// The object at a path such as `/api/v1/nodes/n1`, if it exists.
    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        // curl starts many times faster than kubectl.
        let reply = self.node.run(&format!(
            "curl -sSg --cacert /share/kube/ca.crt -H 'Authorization: Bearer admin' \
               -w '%{{stderr}}%{{http_code}}' 'https://127.0.0.1:6443{path}'"
        ));
        match reply.stderr.as_str() {
            "200" => Some(reply.json()),
            "404" => None,
            _ => panic!("{reply}"),
        }
    }

    /// Every request so far by an audited user. A watch is listed when it starts and when it ends.
    pub fn requests(&self) -> Vec<Request> {
        let log = fs::read_to_string(self.node.log_dir().join("audit.jsonl")).unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .map(|event| Request {
                user: text(&event["user"]["username"]),
                verb: text(&event["verb"]),
                uri: text(&event["requestURI"]),
                status: event["responseStatus"]["code"].as_u64().unwrap_or(0),
            })
            .collect()
    }

    /// Those of `requests` that try to change something: no reads, dry runs or access reviews.
    pub fn writes(&self) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(|request| {
            !["get", "list", "watch"].contains(&request.verb.as_str())
                && !request.uri.contains("dryRun=")
                && !request.uri.contains("/selfsubject")
        });
        requests
    }
}
