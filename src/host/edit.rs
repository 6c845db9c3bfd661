//! A planned change to one file, which a dry run can show and an executor can make.

use anyhow::Result;

use super::{HostWriter, PRIVATE, PUBLIC};
use crate::{
    model::{HostPath, Mount},
    reconcile::{Action, Change, Executor, Outcome, diff},
};

/// The atomic replacement of one file.
#[derive(Clone, Debug)]
pub struct FileEdit {
    path: HostPath,
    /// The volume that the file must be on.
    volume: Option<Mount>,
    content: String,
    /// What the file holds at present. `None` if no diff is to be shown.
    shown_against: Option<String>,
    mode: u32,
    reason: String,
}

impl FileEdit {
    /// A file that is shown as a diff.
    pub fn text(
        path: HostPath,
        old: Option<&str>,
        content: String,
        reason: impl Into<String>,
    ) -> Self {
        let shown_against = Some(old.unwrap_or_default().to_owned());
        Self {
            shown_against,
            ..Self::undiffed(path, content, reason)
        }
    }

    /// A file whose content is not shown.
    pub fn undiffed(path: HostPath, content: String, reason: impl Into<String>) -> Self {
        Self {
            path,
            volume: None,
            content,
            shown_against: None,
            mode: PUBLIC,
            reason: reason.into(),
        }
    }

    /// A certificate, whose diff would tell a reader nothing.
    pub fn certificate(path: HostPath, content: String, reason: impl Into<String>) -> Self {
        Self::undiffed(path, content, reason)
    }

    /// A file that only its owner may read. Its content is never shown.
    pub fn secret(path: HostPath, content: String, reason: impl Into<String>) -> Self {
        Self {
            mode: PRIVATE,
            ..Self::undiffed(path, content, reason)
        }
    }

    /// Makes the write fail unless the file is on this volume.
    pub fn on(self, volume: &Mount) -> Self {
        Self {
            volume: Some(volume.clone()),
            ..self
        }
    }

    pub fn content(&self) -> &str {
        &self.content
    }

    /// The same edit, with other content.
    pub fn with_content(&self, content: String) -> Self {
        Self {
            content,
            ..self.clone()
        }
    }

    /// Writes the file. It blocks.
    pub fn apply(&self, writer: &HostWriter) -> Result<()> {
        let writer = match &self.volume {
            Some(volume) => writer.on(volume),
            None => writer.clone(),
        };
        writer.write(&self.path, self.content.as_bytes(), self.mode)
    }
}

impl Action for FileEdit {
    fn describe(&self) -> Change {
        let hidden = if self.mode == PRIVATE {
            " (secret, not shown)"
        } else {
            ""
        };
        let change = Change::new(
            "write",
            format!("write {}{hidden}", self.path),
            &self.reason,
        );
        match &self.shown_against {
            Some(old) => change.with_diff(diff(old, &self.content)),
            None => change,
        }
    }

    fn remedy(&self) -> String {
        format!(
            "check that the filesystem of {} is writable and has room",
            self.path
        )
    }
}

impl Executor<FileEdit> for HostWriter {
    async fn execute(&self, edit: &FileEdit) -> Result<Outcome> {
        let edit = edit.clone();
        self.blocking(move |writer| edit.apply(writer)).await?;
        Ok(Outcome::Done)
    }
}
