//! A master's note of the last restore that ran on it.
//!
//! Only the command reads it, so nothing ever resumes by itself.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    etcd::{disk::Layout, state::Fence},
    host::{Host, HostWriter, PUBLIC},
    model::yaml,
};

/// Of the journal's file.
pub const FORMAT_VERSION: u32 = 1;

/// Where the new cluster's data comes from.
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

/// How far a restore has come.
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

/// One restore, as it is stored on the volume.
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
    /// `None` if no restore has run here.
    pub fn read(host: &Host, layout: &Layout) -> Result<Option<Self>> {
        let path = layout.restore_journal();
        let Some(text) = host.read_text(&path)? else {
            return Ok(None);
        };
        yaml::parse_versioned(&path, &text, FORMAT_VERSION).map(Some)
    }

    /// Replaces the stored journal.
    pub fn write(&self, writer: &HostWriter, layout: &Layout) -> Result<()> {
        let text = serde_yaml::to_string(self)?;
        let path = layout.restore_journal();
        writer
            .on(&layout.mount)
            .write(&path, text.as_bytes(), PUBLIC)
    }
}
