//! Reading why a container exited, from the log that kubelet keeps. There may be no API server to
//! ask.

use std::time::SystemTime;

use serde::Deserialize;

use crate::{host::Host, model::HostPath};

/// Where kubelet keeps the logs, unless its `podLogsDir` says otherwise.
pub const POD_LOGS: &str = "/var/log/pods";
/// kubelet links each log from here, wherever it is kept.
pub const LOG_LINKS: &str = "/var/log/containers";

/// Enough for a log that does not end in a stack trace.
const TAIL: u64 = 64 << 10;
/// A dump of every goroutine can run to megabytes. kubelet rotates a log at 10 MiB.
const TAIL_OF_DUMP: u64 = 16 << 20;
/// Each frame of a Go stack trace ends in an offset such as ` +0x1a`.
const STACK_FRAME: &str = " +0x";

/// How zap logs an exit.
const FATAL_LEVELS: [&str; 2] = [r#""level":"fatal""#, r#""level":"panic""#];
/// How etcd's tools and Go's runtime announce one.
const FATAL_STARTS: [&str; 3] = ["Error: ", "panic: ", "fatal error: "];

/// The end of one container's log.
pub struct PodLog {
    pub written: SystemTime,
    /// What the container printed, without the runtime's framing.
    text: String,
}

impl PodLog {
    /// The newest log of this container of a static pod.
    pub fn read(host: &Host, namespace: &str, pod: &str, container: &str) -> Option<Self> {
        let mut logs = in_pod_directories(host, namespace, pod, container);
        logs.extend(linked_logs(host, namespace, pod, container));
        let (written, log) = logs
            .into_iter()
            .filter_map(|log| Some((host.modified(&log)?, log)))
            .max()?;
        let mut tail = host.read_end(&log, TAIL).ok()?;
        if tail.contains(STACK_FRAME) {
            tail = host.read_end(&log, TAIL_OF_DUMP).ok()?;
        }
        Some(Self {
            written,
            text: tail.lines().filter_map(unframe).collect(),
        })
    }

    /// The first, since what follows it is its consequence.
    pub fn fatal_line(&self) -> Option<String> {
        self.text.lines().find(|line| is_fatal(line)).map(message)
    }

    pub fn contains(&self, words: &str) -> bool {
        self.text.contains(words)
    }

    pub fn last_line(&self) -> Option<String> {
        self.text
            .lines()
            .rfind(|line| !line.trim().is_empty())
            .map(message)
    }
}

fn names_in(host: &Host, directory: &HostPath) -> Vec<String> {
    host.list(directory).ok().flatten().unwrap_or_default()
}

/// Each is `NAMESPACE_POD-NODE_UID/CONTAINER/RESTARTS.log`.
fn in_pod_directories(host: &Host, namespace: &str, pod: &str, container: &str) -> Vec<HostPath> {
    let pods = HostPath::new(POD_LOGS);
    let prefix = format!("{namespace}_{pod}-");
    let mut logs = Vec::new();
    for name in names_in(host, &pods)
        .iter()
        .filter(|name| name.starts_with(&prefix))
    {
        let directory = pods.join(name).join(container);
        for file in names_in(host, &directory)
            .iter()
            .filter(|file| file.ends_with(".log"))
        {
            logs.push(directory.join(file));
        }
    }
    logs
}

/// Each is `POD-NODE_NAMESPACE_CONTAINER-ID.log`.
fn linked_logs(host: &Host, namespace: &str, pod: &str, container: &str) -> Vec<HostPath> {
    let links = HostPath::new(LOG_LINKS);
    let is_ours = |name: &&String| {
        let Some((pod_and_node, rest)) = name.split_once(&format!("_{namespace}_")) else {
            return false;
        };
        let Some((found, _id)) = rest.rsplit_once('-') else {
            return false;
        };
        pod_and_node.starts_with(&format!("{pod}-")) && found == container
    };
    names_in(host, &links)
        .iter()
        .filter(is_ours)
        .map(|name| links.join(name))
        .collect()
}

/// The output in one entry of a log. Runtimes split long lines, and only the last part ends in a
/// newline.
fn unframe(entry: &str) -> Option<String> {
    /// Docker's form, which cri-dockerd keeps.
    #[derive(Deserialize)]
    struct DockerEntry {
        log: String,
    }

    if entry.starts_with('{') {
        return serde_json::from_str::<DockerEntry>(entry)
            .ok()
            .map(|entry| entry.log);
    }
    // The CRI's form is `TIME STREAM FLAG TEXT`.
    match entry.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [_, "stdout" | "stderr", "P", part] => Some(part.to_owned()),
        [_, "stdout" | "stderr", _, line] => Some(format!("{line}\n")),
        _ => None,
    }
}

pub(super) fn is_fatal(line: &str) -> bool {
    FATAL_STARTS.iter().any(|start| line.starts_with(start))
        || FATAL_LEVELS.iter().any(|level| line.contains(level))
}

/// Without its timestamp, each crash of a loop reads the same and is logged once.
pub(super) fn message(line: &str) -> String {
    let message = serde_json::from_str::<serde_json::Value>(line)
        .ok()
        .and_then(|entry| {
            // From 3.6 on, etcd logs a panic in applying an entry as a field.
            let error = entry["error"]
                .as_str()
                .or(entry["panic"].as_str())
                .map(|error| format!(": {error}"))
                .unwrap_or_default();
            Some(format!("{}{error}", entry["msg"].as_str()?))
        });
    message
        .as_deref()
        .unwrap_or(line)
        .chars()
        .filter(|c| !c.is_control())
        .take(400)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::{HostWriter, PUBLIC};

    const ZAP_FATAL: &str =
        r#"{"level":"fatal","ts":1,"msg":"discovery failed","error":"no peers"}"#;
    const HARMLESS: &str = r#"{"level":"warn","msg":"slow request","key":"/panic: at the disco"}"#;

    fn cri(line: &str) -> String {
        format!("2026-01-02T03:04:05Z stderr F {line}\n")
    }

    fn docker(line: &str) -> String {
        format!(
            "{}\n",
            json!({"log": format!("{line}\n"), "stream": "stderr", "time": "2026-01-02T03:04:05Z"})
        )
    }

    /// As kubelet leaves it with a `podLogsDir` of its own, beside a later log of the events
    /// cluster.
    fn read_back(content: &str) -> PodLog {
        let root = tempfile::tempdir().unwrap();
        let writer = HostWriter::new(Host::new(root.path(), false).unwrap());
        for (name, content) in [
            ("etcd", content),
            ("etcd-events", &cri("panic: another cluster")),
        ] {
            let log = HostPath::new(&format!(
                "/data/logs/kube-system_{name}-n1_uid/{name}/0.log"
            ));
            let link =
                HostPath::new(LOG_LINKS).join(format!("{name}-n1_kube-system_{name}-0abc.log"));
            writer.write(&log, content.as_bytes(), PUBLIC).unwrap();
            writer.link(&link, &log).unwrap();
        }
        PodLog::read(writer.host(), "kube-system", "etcd", "etcd").unwrap()
    }

    #[test]
    fn the_fatal_line_is_found_before_a_long_dump_in_either_form_of_log() {
        for frame in [cri, docker] {
            let dump =
                (frame("goroutine 7 [select]:") + &frame("\t/src/server.go:12 +0x1a")).repeat(5000);
            for (line, expected) in [
                (ZAP_FATAL, "discovery failed: no peers"),
                (
                    "panic: tocommit(9) is out of range",
                    "panic: tocommit(9) is out of range",
                ),
                (
                    r#"{"level":"panic","msg":"execute job failed","panic":"bad entry"}"#,
                    "execute job failed: bad entry",
                ),
                ("fatal error: fault", "fatal error: fault"),
            ] {
                let log = read_back(&format!("{}{}{dump}", frame(HARMLESS), frame(line)));
                assert_eq!(log.fatal_line().unwrap(), expected);
                assert_eq!(log.last_line().unwrap(), "/src/server.go:12 +0x1a");
            }
            assert_eq!(read_back(&frame(HARMLESS)).fatal_line(), None);
        }
    }

    #[test]
    fn a_line_that_the_runtime_split_is_read_whole() {
        let (start, end) = ZAP_FATAL.split_at(35);
        let in_cri = format!("2026-01-02T03:04:05Z stderr P {start}\n{}", cri(end));
        let in_docker = format!("{}\n{}", json!({"log": start}), docker(end));
        for content in [in_cri, in_docker] {
            assert_eq!(
                read_back(&content).fatal_line().unwrap(),
                "discovery failed: no peers"
            );
        }
    }
}
