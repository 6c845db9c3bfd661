//! Attaching volumes and marking them.

use anyhow::Result;
use tracing::info;

use super::{
    actions::{AttachAction, Request},
    request_note::RequestNote,
};
use crate::{
    cloud::{AttachOutcome, CloudWriter},
    host::{HostWriter, blocking},
    model::MemberName,
    reconcile::{Executor, Outcome},
};

/// The writing side of the attach loop.
pub struct AttachExecutor {
    pub cloud: Box<dyn CloudWriter>,
    pub writer: HostWriter,
    pub note: RequestNote,
}

impl Executor<AttachAction> for AttachExecutor {
    async fn execute(&self, action: &AttachAction) -> Result<Outcome> {
        match &action.request {
            Request::Attach { member, slots, .. } => self.attach(action, member, slots).await?,
            Request::Mark(marker) => {
                // etcd runs all the same, and some roles may not tag.
                if let Err(error) = self.cloud.mark(&action.handle, marker).await {
                    return Ok(Outcome::Warning(format!("{error:#}")));
                }
            }
        }
        Ok(Outcome::Done)
    }
}

impl AttachExecutor {
    /// The note is written first, and removed only once no request of ours can have taken effect.
    async fn attach(
        &self,
        action: &AttachAction,
        member: &MemberName,
        slots: &[String],
    ) -> Result<()> {
        let writer = self.writer.clone();
        let member = member.clone();
        let note = self.note.clone();
        let earlier = blocking(move || note.write(&writer, &member)).await?;
        let is_first_request = earlier.is_none();
        match self.cloud.attach(&action.handle, slots).await? {
            AttachOutcome::Accepted => Ok(()),
            AttachOutcome::InUse if is_first_request => {
                info!("volume/{}: another node attached it first", action.volume);
                self.remove_note().await
            }
            // After an earlier request of ours, the holder may well be this very node.
            AttachOutcome::InUse => Ok(()),
            AttachOutcome::Refused(error) => {
                if is_first_request {
                    self.remove_note().await?;
                }
                Err(error)
            }
        }
    }

    async fn remove_note(&self) -> Result<()> {
        let writer = self.writer.clone();
        let note = self.note.clone();
        blocking(move || note.remove(&writer)).await
    }
}
