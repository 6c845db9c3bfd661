//! Which of the cluster's volumes can be used at all.

use std::collections::BTreeMap;

use super::{actions::AttachCondition, view::AttachView};
use crate::{
    cloud::aws::{Attachment, EbsVolume},
    model::{ClusterKey, MemberName, MemberSpec, claims_from_tags, join},
    volumes::device::{serial, slot},
};

pub struct Candidate<'a> {
    pub ebs: &'a EbsVolume,
    pub claims: BTreeMap<ClusterKey, MemberSpec>,
    pub ours: Option<&'a Attachment>,
    /// Its device is here, or EC2 says that it is attached here.
    pub held: bool,
}

impl Candidate<'_> {
    /// The member whose data it holds: that of its first cluster key.
    pub fn member(&self) -> Option<&MemberName> {
        self.claims
            .iter()
            .min_by_key(|(key, _)| key.rank())
            .map(|(_, spec)| &spec.member)
    }

    pub fn rank(&self) -> Option<(bool, ClusterKey)> {
        self.claims.keys().map(ClusterKey::rank).min()
    }

    pub fn holds(&self) -> String {
        join(
            self.claims
                .iter()
                .map(|(key, spec)| format!("member {} of etcd cluster {key}", spec.member)),
            " and ",
        )
    }

    /// Its attachment to another instance.
    pub fn elsewhere(&self) -> Option<&Attachment> {
        self.ebs.attachments.first().filter(|_| !self.held)
    }

    fn rivals(&self, other: &Self) -> bool {
        self.claims.iter().any(|(key, spec)| {
            other
                .claims
                .get(key)
                .is_some_and(|theirs| theirs.member == spec.member)
        })
    }
}

/// Splits the cluster's volumes, of every zone, into usable ones and the rest with their reasons.
pub fn screen(view: &AttachView) -> (Vec<Candidate<'_>>, Vec<(&EbsVolume, AttachCondition)>) {
    let (mut candidates, mut rejected) = (Vec::new(), Vec::new());
    for ebs in &view.volumes {
        let ours = ebs
            .attachments
            .iter()
            .find(|attachment| attachment.instance == view.instance);
        // Descriptions can lag, but a device that is here cannot be wrong.
        let held = ours.is_some()
            || view.local_serials.contains(&serial(&ebs.id))
            || view.mounted.contains(&ebs.id);
        let is_disposable = ours.is_some_and(|attachment| attachment.dies_with_instance);
        let may_hold_a_spec = view.mounted.contains(&ebs.id) || (held && !is_disposable);
        let root_of = ebs
            .attachments
            .iter()
            .find(|attachment| matches!(slot(&attachment.device), "a" | "a1"));
        match (root_of, claims_from_tags(&ebs.tags)) {
            (Some(attachment), _) => {
                rejected.push((ebs, AttachCondition::RootDisk(attachment.instance.clone())))
            }
            _ if ebs.multi_attach => rejected.push((ebs, AttachCondition::MultiAttach)),
            (_, Err(problem)) => rejected.push((ebs, AttachCondition::BadTag(problem))),
            (_, Ok(claims)) if claims.is_empty() && !may_hold_a_spec => {
                rejected.push((ebs, AttachCondition::Untagged))
            }
            (_, Ok(claims)) => candidates.push(Candidate {
                ebs,
                claims,
                ours,
                held,
            }),
        }
    }
    let verdicts: Vec<_> = candidates
        .iter()
        .map(|candidate| contest(view, candidate, &candidates))
        .collect();
    let mut usable = Vec::new();
    for (candidate, verdict) in candidates.into_iter().zip(verdicts) {
        match verdict {
            Some(condition) => rejected.push((candidate.ebs, condition)),
            None => usable.push(candidate),
        }
    }
    (usable, rejected)
}

/// Among volumes that claim one member, only being in use or pinned tells the live one from a copy.
fn contest(view: &AttachView, candidate: &Candidate, all: &[Candidate]) -> Option<AttachCondition> {
    let rivals: Vec<_> = all.iter().filter(|other| candidate.rivals(other)).collect();
    if rivals.len() < 2 {
        return None;
    }
    let standing = |rival: &Candidate| {
        let id = &rival.ebs.id;
        (
            view.mounted.contains(id),
            view.pinned.contains(id),
            rival.held,
            !rival.ebs.attachments.is_empty(),
        )
    };
    let best = rivals.iter().map(|rival| standing(rival)).max()?;
    let claim = candidate.holds();
    match rivals
        .iter()
        .filter(|rival| standing(rival) == best)
        .collect::<Vec<_>>()[..]
    {
        [winner] if winner.ebs.id == candidate.ebs.id => None,
        [winner] => Some(AttachCondition::Outranked {
            claim,
            chosen: winner.ebs.id.clone(),
        }),
        _ => Some(AttachCondition::Contested {
            claim,
            rivals: rivals.iter().map(|rival| rival.ebs.id.clone()).collect(),
        }),
    }
}
