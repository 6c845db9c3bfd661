//! Which of the cluster's volumes can be used at all.

use std::collections::BTreeMap;

use super::{actions::AttachCondition, view::AttachView};
use crate::{
    cloud::{Attachment, AttachmentState, CloudVolume},
    model::{ClusterKey, MemberClaim, MemberName, join},
    peers::Placement,
};

/// A volume that may hold a member.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub volume: &'a CloudVolume,
    pub claims: &'a BTreeMap<ClusterKey, MemberClaim>,
    /// Its attachment to this instance.
    pub ours: Option<&'a Attachment>,
    /// Its device is here, or the cloud says that it is attached here.
    pub held: bool,
}

impl Candidate<'_> {
    /// The member whose data it holds: that of its first cluster key.
    pub fn member(&self) -> Option<&MemberName> {
        let (_, claim) = self.claims.iter().min_by_key(|(key, _)| key.rank())?;
        Some(&claim.member)
    }

    /// Sorts a volume with no claim first, then `main`'s, then the others by key.
    pub fn order(&self) -> Option<impl Ord + use<>> {
        self.claims.keys().map(ClusterKey::rank).min()
    }

    pub fn describe_claims(&self) -> String {
        let claims = self.claims.iter();
        let each =
            claims.map(|(key, claim)| format!("member {} of etcd cluster {key}", claim.member));
        join(each, " and ")
    }

    /// Its attachment to another instance.
    pub fn elsewhere(&self) -> Option<&Attachment> {
        if self.held {
            return None;
        }
        self.volume.attachments.first()
    }

    /// Whether both claim the same member of some etcd cluster.
    fn rivals(&self, other: &Self) -> bool {
        self.claims.iter().any(|(key, ours)| {
            let theirs = other.claims.get(key);
            theirs.is_some_and(|theirs| theirs.member == ours.member)
        })
    }
}

/// The cluster's volumes, of every zone.
#[derive(Default)]
pub struct Screened<'a> {
    pub usable: Vec<Candidate<'a>>,
    /// The others, each with the reason.
    pub rejected: Vec<(&'a CloudVolume, AttachCondition)>,
}

pub fn screen(view: &AttachView) -> Screened<'_> {
    let mut screened = Screened::default();
    let mut candidates = Vec::new();
    for volume in &view.volumes {
        match examine(view, volume) {
            Ok(candidate) => candidates.push(candidate),
            Err(condition) => screened.rejected.push((volume, condition)),
        }
    }
    for candidate in &candidates {
        match contest(view, candidate, &candidates) {
            Some(condition) => screened.rejected.push((candidate.volume, condition)),
            None => screened.usable.push(candidate.clone()),
        }
    }
    screened
}

/// The instance that holds each usable volume. One that is letting go of it does not count.
pub fn placements(view: &AttachView) -> Vec<Placement<'_>> {
    let mut placements = Vec::new();
    for candidate in screen(view).usable {
        let instance = match candidate.elsewhere() {
            Some(other) if other.state != AttachmentState::Detaching => &other.instance,
            None if candidate.held => &view.instance.id,
            _ => continue,
        };
        placements.push(Placement {
            instance: instance.clone(),
            claims: candidate.claims,
        });
    }
    placements
}

/// Judges one volume by itself.
fn examine<'a>(
    view: &AttachView,
    volume: &'a CloudVolume,
) -> Result<Candidate<'a>, AttachCondition> {
    let wording = view.wording;
    if let Some(root) = volume.attachments.iter().find(|each| each.is_root) {
        return Err(AttachCondition::RootDisk(root.instance.clone()));
    }
    if volume.is_shareable {
        let feature = wording.sharing_feature();
        return Err(AttachCondition::Shareable { feature });
    }
    let claims = match &volume.claims {
        Ok(claims) => claims,
        Err(problem) => {
            return Err(AttachCondition::BadTag {
                problem: problem.clone(),
                remedy: wording.bad_claim_remedy(),
            });
        }
    };

    let ours = volume.attachment_to(&view.instance.id);
    let is_mounted = view.mounted.contains(&volume.id);
    // The cloud's list can lag, but a device that is here cannot be wrong.
    let mut hints = volume.device_hints.iter();
    let has_device = hints.any(|hint| view.local_hints.contains(hint));
    let held = ours.is_some() || has_device || is_mounted;
    let is_disposable = ours.is_some_and(|attachment| attachment.dies_with_instance);
    let may_hold_a_spec = is_mounted || (held && !is_disposable);
    if claims.is_empty() && !may_hold_a_spec {
        let label = wording.claim_label();
        return Err(AttachCondition::Untagged { label });
    }
    // One that is in use may still be a member, until the others have removed it.
    let is_left_out = |(key, claim): &(&ClusterKey, &MemberClaim)| {
        claim.members.is_none() && !view.unknown_lists.contains_key(key)
    };
    if let Some((_, claim)) = claims.iter().find(is_left_out)
        && !held
        && volume.attachments.is_empty()
    {
        return Err(AttachCondition::NotListed(claim.member.clone()));
    }
    Ok(Candidate {
        volume,
        claims,
        ours,
        held,
    })
}

/// The signs that a volume is the live one and not a copy. Each outweighs all that follow it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Precedence {
    is_mounted_here: bool,
    is_pinned: bool,
    is_held_here: bool,
    is_attached_anywhere: bool,
}

impl Precedence {
    fn of(view: &AttachView, candidate: &Candidate) -> Self {
        let volume = candidate.volume;
        Self {
            is_mounted_here: view.mounted.contains(&volume.id),
            is_pinned: view.pinned.contains(&volume.id),
            is_held_here: candidate.held,
            is_attached_anywhere: !volume.attachments.is_empty(),
        }
    }
}

/// Why `candidate` cannot be used, if other volumes claim its member too.
fn contest(view: &AttachView, candidate: &Candidate, all: &[Candidate]) -> Option<AttachCondition> {
    let rivals: Vec<_> = all.iter().filter(|other| candidate.rivals(other)).collect();
    if rivals.len() < 2 {
        return None;
    }
    let best = rivals.iter().map(|each| Precedence::of(view, each)).max()?;
    let mut winners = rivals.clone();
    winners.retain(|rival| Precedence::of(view, rival) == best);
    let claim = candidate.describe_claims();
    match winners[..] {
        [winner] if winner.volume.id == candidate.volume.id => None,
        [winner] => Some(AttachCondition::Outranked {
            claim,
            chosen: winner.volume.id.clone(),
        }),
        _ => Some(AttachCondition::Contested {
            claim,
            rivals: rivals.iter().map(|rival| rival.volume.id.clone()).collect(),
            label: view.wording.claim_label(),
        }),
    }
}
