//! This node's note of the member whose volume it has lately asked for.
//!
//! The cloud's list lags behind an attach. Without the note, the node could turn to another member
//! meanwhile, and end up with two.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use crate::{
    host::{Host, HostWriter, PUBLIC},
    model::{ClusterKey, HostPath, MemberName},
};

/// In /run, so that it outlives the agent but not the boot.
const PATH: &str = "/run/kubeboot/attaching";
/// The cloud's list catches up well within this.
const LIFETIME: SignedDuration = SignedDuration::from_secs(30);

/// The note of one agent.
#[derive(Clone)]
pub struct RequestNote(HostPath);

impl RequestNote {
    /// `only` is the cluster of an agent that runs just one.
    pub fn new(only: Option<&ClusterKey>) -> Self {
        Self(HostPath::new(
            &only.map_or(PATH.to_owned(), |key| format!("{PATH}-{key}")),
        ))
    }

    /// `None` if there is no note, or it is damaged or too old.
    pub fn read(&self, host: &Host, now: Timestamp) -> Result<Option<MemberName>> {
        let text = host.read_text(&self.0)?;
        Ok(text.and_then(|text| parse(&text, now)))
    }

    /// Notes `member`, and gives the member that was noted before. A note of the same member keeps its
    /// time, so that retries do not prolong it.
    pub fn write(&self, writer: &HostWriter, member: &MemberName) -> Result<Option<MemberName>> {
        let now = Timestamp::now();
        let earlier = self.read(writer.host(), now)?;
        if earlier.as_ref() != Some(member) {
            let text = format!("{member} {now}\n");
            writer.write(&self.0, text.as_bytes(), PUBLIC)?;
        }
        Ok(earlier)
    }

    pub fn remove(&self, writer: &HostWriter) -> Result<()> {
        writer.remove(&self.0)
    }
}

fn parse(text: &str, now: Timestamp) -> Option<MemberName> {
    let (member, time) = text.split_once(' ')?;
    let age = now.duration_since(time.trim().parse().ok()?);
    if age.abs() >= LIFETIME {
        return None;
    }
    member.parse().ok()
}
