//! Attaching and tagging, and the node's note of which member it has asked for.

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use tracing::info;

use super::{actions::AttachAction, tags::MARK_VALUE};
use crate::{
    cloud::aws::{AttachOutcome, Ec2Writer},
    host::{Host, HostWriter, PUBLIC, blocking},
    model::{HostPath, MemberName, VolumeId},
    reconcile::{Executor, Outcome},
};

/// In /run, so that it outlives the agent but not the boot.
const CLAIM_FILE: &str = "/run/kubeboot/attaching";
/// EC2's descriptions catch up well within this.
const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_secs(30);

/// The member for which an attach was lately sent and not refused.
pub fn read_claim(host: &Host, now: Timestamp) -> Result<Option<MemberName>> {
    let text = host
        .read_text(&HostPath::new(CLAIM_FILE))?
        .unwrap_or_default();
    let claim = text
        .split_once(' ')
        .and_then(|(member, time)| Some((member.parse().ok()?, time.trim().parse().ok()?)));
    Ok(claim
        .filter(|(_, time)| now.duration_since(*time).abs() < CLAIM_LIFETIME)
        .map(|(member, _)| member))
}

pub struct AttachExecutor {
    pub ec2: Ec2Writer,
    pub writer: HostWriter,
    pub instance: String,
}

impl Executor<AttachAction> for AttachExecutor {
    async fn execute(&self, action: &AttachAction) -> Result<Outcome> {
        match action {
            AttachAction::Attach {
                volume,
                member,
                device_names,
                ..
            } => self.attach(volume, member, device_names).await,
            AttachAction::Tag { volume, key, .. } => self.ec2.tag(volume, key, MARK_VALUE).await,
        }?;
        Ok(Outcome::Done)
    }
}

impl AttachExecutor {
    async fn attach(
        &self,
        volume: &VolumeId,
        member: &MemberName,
        device_names: &[String],
    ) -> Result<()> {
        let (writer, claim) = (self.writer.clone(), HostPath::new(CLAIM_FILE));
        let earlier = blocking({
            let (writer, claim, member) = (writer.clone(), claim.clone(), member.clone());
            move || {
                let now = Timestamp::now();
                let earlier = read_claim(writer.host(), now)?;
                if earlier.as_ref() != Some(&member) {
                    writer.write(&claim, format!("{member} {now}\n").as_bytes(), PUBLIC)?;
                }
                Ok(earlier)
            }
        })
        .await?;
        for name in device_names {
            match self.ec2.attach(volume, &self.instance, name).await? {
                AttachOutcome::Accepted => return Ok(()),
                AttachOutcome::NameTaken => {}
                AttachOutcome::Refused(error) if earlier.is_some() => return Err(error),
                AttachOutcome::Refused(error) => {
                    return blocking(move || writer.remove(&claim))
                        .await
                        .and(Err(error));
                }
                // After an earlier attempt of ours, the user may well be this very node.
                AttachOutcome::InUse if earlier.is_some() => return Ok(()),
                AttachOutcome::InUse => {
                    info!("volume/{volume}: another node attached it first");
                    return blocking(move || writer.remove(&claim)).await;
                }
            }
        }
        bail!(
            "every device name that kubeboot uses is already in use on this instance; detach a volume"
        )
    }
}
