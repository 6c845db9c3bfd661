//! The founder's own note of its last restore. Only the command reads it, so nothing ever resumes by itself.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    etcd::{disk::Layout, state::Fence},
    host::{Host, HostWriter, PUBLIC},
    model::yaml,
};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Source {
    Backup {
        name: String,
    },
    /// A data directory that an earlier restore moved aside, by its name.
    Undo {
        directory: String,
    },
    /// The member's own data.
    Recover,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The fence may be up on any member, and nothing else has changed.
    Fencing,
    /// The old data may have been moved aside.
    Installing,
    Done,
    /// Called off. It is kept, so that members which missed that can be told again.
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Journal {
    pub format_version: u32,
    pub source: Source,
    pub stage: Stage,
    /// When it reached that stage.
    pub since: Timestamp,
    pub fence: Fence,
    /// The name of the directory that an undo goes back to.
    pub old_data: Option<String>,
    /// The highest revision that any member had when that was moved aside.
    pub old_revision: Option<i64>,
}

impl Journal {
    pub fn read(host: &Host, layout: &Layout) -> Result<Option<Self>> {
        let path = layout.restore_journal();
        host.read_text(&path)?
            .map(|text| yaml::parse_versioned(&path, &text, FORMAT_VERSION))
            .transpose()
    }

    pub fn write(&self, writer: &HostWriter, layout: &Layout) -> Result<()> {
        writer.on(&layout.mount).write(
            &layout.restore_journal(),
            serde_yaml::to_string(self)?.as_bytes(),
            PUBLIC,
        )
    }
}
