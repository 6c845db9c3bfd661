//! A planned change to one file, which a dry run can show and an executor can make.

use anyhow::Result;

use super::{HostWriter, PRIVATE, PUBLIC, blocking};
use crate::{
    model::{HostPath, Mount},
    reconcile::{Action, Change, Executor, Outcome, diff},
};

#[derive(Clone, Debug)]
pub struct FileEdit {
    path: HostPath,
    /// The volume that the file must be on.
    volume: Option<Mount>,
    content: String,
    /// What the file holds now. Keys and certificates have none: they are never shown.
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
            ..Self::certificate(path, content, reason)
        }
    }

    pub fn certificate(path: HostPath, content: String, reason: impl Into<String>) -> Self {
        Self {
            path,
            volume: None,
            content,
            shown_against: None,
            mode: PUBLIC,
            reason: reason.into(),
        }
    }

    pub fn secret(path: HostPath, content: String, reason: impl Into<String>) -> Self {
        Self {
            mode: PRIVATE,
            ..Self::certificate(path, content, reason)
        }
    }

    pub fn on(self, volume: &Mount) -> Self {
        Self {
            volume: Some(volume.clone()),
            ..self
        }
    }

    pub fn apply(&self, writer: &HostWriter) -> Result<()> {
        let writer = self
            .volume
            .as_ref()
            .map_or_else(|| writer.clone(), |volume| writer.on(volume));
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
        Change {
            diff: self
                .shown_against
                .as_ref()
                .map(|old| diff(old, &self.content)),
            ..change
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
        let (writer, edit) = (self.clone(), edit.clone());
        blocking(move || edit.apply(&writer)).await?;
        Ok(Outcome::Done)
    }
}
