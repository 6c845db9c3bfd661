//! Reading why a container exited, from the log that kubelet keeps. There may be no API server to ask.

use std::time::SystemTime;

use crate::{host::Host, model::HostPath};

/// Room for a Go stack trace after the line that matters.
const TAIL: u64 = 32 << 10;
const FATAL_MARKS: [&str; 3] = [r#""level":"fatal""#, r#""level":"panic""#, "panic: "];

pub struct PodLog {
    pub written: SystemTime,
    text: String,
}

impl PodLog {
    /// The newest log of this container of a static pod in kube-system.
    pub fn read(host: &Host, pod: &str, container: &str) -> Option<Self> {
        let pods = HostPath::new("/var/log/pods");
        let list = |directory: &HostPath| host.list(directory).ok().flatten().unwrap_or_default();
        let ours = list(&pods).into_iter().filter(|name| name.starts_with(&format!("kube-system_{pod}-")));
        let logs = ours.map(|name| pods.join(name).join(container)).flat_map(|directory| {
            list(&directory).into_iter().filter(|file| file.ends_with(".log")).map(move |file| directory.join(file))
        });
        let (written, log) = logs.filter_map(|log| Some((host.modified(&log)?, log))).max()?;
        Some(Self { written, text: host.read_end(&log, TAIL).ok()? })
    }

    /// Each line is `TIME STREAM FLAG TEXT`.
    fn lines(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.text.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).filter(|text| !text.trim().is_empty())
    }

    pub fn fatal_line(&self) -> Option<String> {
        self.lines()
            .find(|text| text.starts_with("Error: ") || FATAL_MARKS.iter().any(|mark| text.contains(mark)))
            .map(message)
    }

    pub fn last_line(&self) -> Option<String> {
        self.lines().next_back().map(message)
    }
}

/// Without its timestamp, each crash of a loop reads the same and is logged once.
fn message(line: &str) -> String {
    let message = serde_json::from_str::<serde_json::Value>(line).ok().and_then(|entry| {
        let error = entry["error"].as_str().map(|error| format!(": {error}")).unwrap_or_default();
        Some(format!("{}{error}", entry["msg"].as_str()?))
    });
    message.as_deref().unwrap_or(line).chars().filter(|c| !c.is_control()).take(400).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fatal_line_is_picked_out_of_a_log() {
        let text = "T stderr F {\"level\":\"info\",\"msg\":\"starting\"}\n\
                    T stderr F {\"level\":\"fatal\",\"ts\":1,\"msg\":\"discovery failed\",\"error\":\"no peers\"}\n\
                    T stderr F goroutine 1\n";
        let log = PodLog { written: SystemTime::now(), text: text.to_owned() };
        assert_eq!(log.fatal_line().unwrap(), "discovery failed: no peers");
        assert_eq!(log.last_line().unwrap(), "goroutine 1");
    }
}
