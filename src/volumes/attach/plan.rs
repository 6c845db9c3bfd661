//! Which volumes to attach.
//!
//! A node holds the volumes of one member. Whoever attaches the member's first volume (`main`)
//! has won the member, and attaches the rest; other nodes keep off it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    actions::{AttachAction, AttachCondition},
    candidates::{Candidate, screen},
    tags,
    view::AttachView,
};
use crate::{
    cloud::aws::{AttachmentState, EbsVolume},
    model::{Inventory, LocalVolume, MemberName, Source, join},
    reconcile::{Plan, Subject},
    volumes::device::slot,
};

/// kops' names first. The rest are valid on every HVM instance, and rarely used by others.
const DEVICE_SLOTS: [&str; 12] = [
    "u", "v", "w", "x", "y", "z", "cu", "cv", "cw", "cx", "cy", "cz",
];
/// The EBS CSI driver gives up on an attachment after this many seconds.
const ATTACH_TIMEOUT: i64 = 90;

pub struct Outcome {
    pub plan: Plan<AttachAction, AttachCondition>,
    pub inventory: Inventory,
}

pub fn plan(view: &AttachView) -> Outcome {
    let (mut usable, rejected) = screen(view);
    usable.retain(|candidate| candidate.ebs.zone == view.zone);
    usable.sort_by_key(Candidate::rank);
    let mut outcome = Outcome {
        plan: Plan::default(),
        inventory: Inventory::default(),
    };
    for (ebs, condition) in rejected
        .into_iter()
        .filter(|(ebs, _)| ebs.zone == view.zone)
    {
        // Every other master's root disk would only be noise.
        if !matches!(&condition, AttachCondition::RootDisk(instance) if *instance != view.instance)
        {
            outcome
                .plan
                .note(Subject::Volume(ebs.id.clone()), condition);
        }
    }

    // A volume with no tag is a member's only if it turns out to hold one.
    let runs_untagged =
        !view.founded.is_empty() && usable.iter().any(|candidate| candidate.member().is_none());
    let member = held_member(view, &usable)
        .or_else(|| claimed_member(view, &usable))
        .or_else(|| free_member(&usable).filter(|_| !runs_untagged));
    let has_won = usable
        .iter()
        .any(|candidate| candidate.held && candidate.member() == member);
    let mut slots = free_slots(view);
    let mut keys_taken = BTreeSet::new();
    let mut first = true;
    for candidate in &usable {
        let id = &candidate.ebs.id;
        match (candidate.member(), member) {
            (Some(theirs), Some(ours)) if theirs != ours => {
                if candidate.held {
                    let detach = view.detach_command(id);
                    let condition = AttachCondition::OtherMember {
                        theirs: theirs.clone(),
                        ours: ours.clone(),
                        detach,
                    };
                    outcome.plan.note(Subject::Volume(id.clone()), condition);
                }
            }
            (Some(_), None) => {}
            _ if candidate.held => hold(view, candidate, &mut outcome),
            _ => {
                outcome.inventory.awaited.push(id.clone());
                match (candidate.elsewhere(), member) {
                    (Some(other), _) => outcome.plan.note(
                        Subject::Volume(id.clone()),
                        AttachCondition::HeldElsewhere(other.instance.clone()),
                    ),
                    _ if !candidate.ebs.ready => outcome
                        .plan
                        .note(Subject::Volume(id.clone()), AttachCondition::NotReady),
                    (None, Some(member))
                        if (has_won || first)
                            && candidate.claims.keys().all(|key| keys_taken.insert(key)) =>
                    {
                        let device_names = slots
                            .iter()
                            .map(|letters| format!("/dev/xvd{letters}"))
                            .collect();
                        // Attaches that run side by side start from different names.
                        let step = slots.len().min(1);
                        slots.rotate_left(step);
                        let (volume, member, holds) =
                            (id.clone(), member.clone(), candidate.holds());
                        outcome.plan.act(
                            Subject::Volume(id.clone()),
                            AttachAction::Attach {
                                volume,
                                member,
                                holds,
                                device_names,
                            },
                        );
                    }
                    _ => outcome
                        .plan
                        .note(Subject::Volume(id.clone()), AttachCondition::Queued),
                }
                first = false;
            }
        }
    }
    if member.is_none() && !runs_untagged {
        outcome
            .plan
            .note(Subject::Volumes, none_free(view, &usable));
    }
    outcome
}

fn held_member<'a>(view: &AttachView, usable: &'a [Candidate]) -> Option<&'a MemberName> {
    let held = usable
        .iter()
        .filter(|candidate| candidate.held && candidate.member().is_some());
    held.min_by_key(|candidate| !view.mounted.contains(&candidate.ebs.id))?
        .member()
}

/// After an attach whose result no description shows yet, turning to another member could leave this node with two.
fn claimed_member<'a>(view: &AttachView, usable: &'a [Candidate]) -> Option<&'a MemberName> {
    usable
        .iter()
        .filter_map(Candidate::member)
        .find(|member| Some(*member) == view.claimed.as_ref())
}

fn free_member<'a>(usable: &'a [Candidate]) -> Option<&'a MemberName> {
    let mut by_member: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (member, candidate) in usable
        .iter()
        .filter_map(|candidate| Some((candidate.member()?, candidate)))
    {
        by_member.entry(member).or_default().push(candidate);
    }
    let is_free = |volumes: &[&Candidate]| {
        let mut others = volumes.iter().filter_map(|candidate| candidate.elsewhere());
        volumes
            .first()
            .is_some_and(|first| first.ebs.ready && first.elsewhere().is_none())
            && others.all(|attachment| attachment.state == AttachmentState::Detaching)
    };
    // A member that has a `main` volume comes before one that lacks it.
    by_member
        .into_iter()
        .filter(|(_, volumes)| is_free(volumes))
        .min_by_key(|(_, volumes)| volumes[0].rank())
        .map(|(member, _)| member)
}

fn free_slots(view: &AttachView) -> Vec<&'static str> {
    let attachments = view.volumes.iter().flat_map(|volume| &volume.attachments);
    let taken: Vec<_> = attachments
        .filter(|attachment| attachment.instance == view.instance)
        .map(|attachment| slot(&attachment.device))
        .collect();
    DEVICE_SLOTS
        .into_iter()
        .filter(|letters| !taken.contains(letters))
        .collect()
}

fn hold(view: &AttachView, candidate: &Candidate, Outcome { plan, inventory }: &mut Outcome) {
    let EbsVolume {
        id,
        tags: present,
        snapshot,
        ..
    } = candidate.ebs;
    let mounted = view.mounted.contains(id);
    match candidate
        .ours
        .filter(|_| !mounted)
        .map(|attachment| (attachment.state, attachment.since))
    {
        Some((AttachmentState::Attaching, Some(since)))
            if view.now.as_second() - since.as_second() > ATTACH_TIMEOUT =>
        {
            let minutes = (view.now.as_second() - since.as_second()) / 60;
            plan.note(
                Subject::Volume(id.clone()),
                AttachCondition::StuckAttaching {
                    since,
                    minutes,
                    detach: view.detach_command(id),
                },
            );
        }
        Some((AttachmentState::Attaching, _)) => {
            plan.note(Subject::Volume(id.clone()), AttachCondition::Attaching)
        }
        Some((AttachmentState::Detaching, _)) => {
            return plan.note(Subject::Volume(id.clone()), AttachCondition::Detaching);
        }
        Some((AttachmentState::Attached, _)) if view.without_device.contains(id) => {
            plan.note(
                Subject::Volume(id.clone()),
                AttachCondition::NoDevice(view.detach_command(id)),
            );
        }
        _ => {}
    }
    if mounted && !candidate.claims.is_empty() {
        let founded = candidate
            .claims
            .keys()
            .filter(|key| view.founded.contains(key));
        let founded = founded.map(|key| {
            (
                tags::founded(key),
                "so that blank disks never lead to a second cluster",
            )
        });
        let formatted = (
            tags::FORMATTED.to_owned(),
            "so that it is never taken for a new volume",
        );
        for (key, reason) in std::iter::once(formatted)
            .chain(founded)
            .filter(|(key, _)| !present.contains_key(key))
        {
            plan.act(
                Subject::Volume(id.clone()),
                AttachAction::Tag {
                    volume: id.clone(),
                    key,
                    reason,
                },
            );
        }
    }
    let complete = candidate
        .ours
        .filter(|attachment| attachment.state == AttachmentState::Attached || mounted);
    let source = Source::Ebs {
        device_name: complete.map(|attachment| attachment.device.clone()),
        snapshot: snapshot.clone(),
        marked_formatted: present.contains_key(tags::FORMATTED),
    };
    let volume = LocalVolume {
        id: id.clone(),
        source,
        filesystem: view.filesystem,
        claims: candidate.claims.clone(),
    };
    inventory.held.insert(id.clone(), volume);
}

fn none_free(view: &AttachView, usable: &[Candidate]) -> AttachCondition {
    let taken = usable.iter().filter_map(|candidate| {
        Some(format!(
            "{} is on {}",
            candidate.ebs.id,
            candidate.elsewhere()?.instance
        ))
    });
    let mut found = join(taken, ", ");
    if found.is_empty() {
        let cluster = &view.cluster;
        found = format!(
            "no usable volume has the tags kubernetes.io/cluster/{cluster}, k8s.io/role/control-plane and k8s.io/etcd/<key>"
        );
    }
    AttachCondition::NoneFree {
        cluster: view.cluster.to_string(),
        zone: view.zone.clone(),
        found,
    }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
