//! Which volumes to attach and to mark. Nothing here does I/O or reads a clock.
//!
//! A node holds the volumes of one member. Whoever attaches the member's first volume (`main`)
//! has won the member, and attaches the rest; other nodes keep off it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    actions::{AttachAction, AttachCondition, Request},
    candidates::{Candidate, Screened, screen},
    member::{Choice, choose},
    view::AttachView,
};
use crate::{
    cloud::{Attachment, AttachmentState, CloudVolume},
    model::{
        CloudDisk, ClusterKey, History, Inventory, LocalVolume, Marker, MemberName, Source, join,
    },
    reconcile::{Plan, Subject},
};

/// The EBS CSI driver gives up on an attachment after this many seconds.
const ATTACH_TIMEOUT: i64 = 90;

/// What to do, and which volumes belong on this node meanwhile.
#[derive(Default)]
pub struct AttachPlan {
    pub plan: Plan<AttachAction, AttachCondition>,
    pub inventory: Inventory,
}

pub fn plan(view: &AttachView) -> AttachPlan {
    let Screened {
        mut usable,
        rejected,
    } = screen(view);
    usable.retain(|candidate| candidate.volume.is_in_reach);
    usable.sort_by_key(Candidate::order);

    let mut draft = Draft::new(view);
    for (volume, condition) in rejected {
        // Every other master's root disk would only be noise.
        let is_other_root = matches!(
            &condition,
            AttachCondition::RootDisk(instance) if *instance != view.instance.id
        );
        if volume.is_in_reach && !is_other_root {
            draft.note(volume, condition);
        }
    }

    let choice = choose(view, &usable);
    let member = match choice {
        Choice::Member(member) => Some(member),
        Choice::Untagged | Choice::NoneFree => None,
    };
    let has_won = usable
        .iter()
        .any(|candidate| candidate.held && candidate.member() == member);
    for candidate in &usable {
        match (candidate.member(), member) {
            (Some(theirs), Some(ours)) if theirs != ours => {
                draft.leave_to_other_member(candidate, theirs, ours);
            }
            (Some(_), None) => {}
            _ => draft.take(candidate, has_won),
        }
    }
    if matches!(choice, Choice::NoneFree) {
        let condition = none_free(view, &usable);
        draft.planned.plan.note(Subject::Volumes, condition);
    }
    draft.keep_mounted();
    draft.planned
}

/// A plan that is being made, one volume after another.
struct Draft<'a> {
    view: &'a AttachView,
    planned: AttachPlan,
    /// What the next attach is to try.
    slots: Vec<String>,
    /// The etcd clusters for which an attach is planned already.
    keys_taken: BTreeSet<&'a ClusterKey>,
}

impl<'a> Draft<'a> {
    fn new(view: &'a AttachView) -> Self {
        Self {
            view,
            planned: AttachPlan::default(),
            slots: view.free_slots.clone(),
            keys_taken: BTreeSet::new(),
        }
    }

    fn note(&mut self, volume: &CloudVolume, condition: AttachCondition) {
        let subject = Subject::Volume(volume.id.clone());
        self.planned.plan.note(subject, condition);
    }

    fn act(&mut self, volume: &CloudVolume, request: Request) {
        let subject = Subject::Volume(volume.id.clone());
        let action = AttachAction {
            volume: volume.id.clone(),
            handle: volume.handle.clone(),
            request,
            wording: self.view.wording,
        };
        self.planned.plan.act(subject, action);
    }

    fn leave_to_other_member(
        &mut self,
        candidate: &Candidate,
        theirs: &MemberName,
        ours: &MemberName,
    ) {
        if !candidate.held {
            return;
        }
        let view = self.view;
        let volume = candidate.volume;
        let condition = AttachCondition::OtherMember {
            theirs: theirs.clone(),
            ours: ours.clone(),
            detach: view.wording.detach_command(&volume.id, &view.instance),
        };
        self.note(volume, condition);
    }

    /// For a volume of this node's member, or one with no tag that is attached here.
    fn take(&mut self, candidate: &Candidate<'a>, has_won: bool) {
        self.note_missing_lists(candidate);
        if candidate.held {
            return self.hold(candidate);
        }
        self.attach_or_wait(candidate, has_won);
        let id = candidate.volume.id.clone();
        self.planned.inventory.awaited.push(id);
    }

    /// Such a volume is attached all the same, since a member that exists needs no list to start.
    fn note_missing_lists(&mut self, candidate: &Candidate) {
        for (key, claim) in candidate.claims {
            if claim.members.is_some() {
                continue;
            }
            let left_out = format!("etcdMembers does not name member {}", claim.member);
            let why = self.view.unknown_lists.get(key).cloned();
            let why = why.unwrap_or(left_out);
            let condition = if self.view.founded.contains(key) {
                AttachCondition::MemberListKept(key.clone(), why)
            } else {
                AttachCondition::NoMemberList(key.clone(), why)
            };
            self.note(candidate.volume, condition);
        }
    }

    fn attach_or_wait(&mut self, candidate: &Candidate<'a>, has_won: bool) {
        let volume = candidate.volume;
        if let Some(other) = candidate.elsewhere() {
            let holder = other.instance.clone();
            return self.note(volume, AttachCondition::HeldElsewhere(holder));
        }
        if !volume.is_ready {
            let service = self.view.wording.service();
            return self.note(volume, AttachCondition::NotReady { service });
        }
        // Until the member is won, only its first volume is raced for.
        let is_first = self.planned.inventory.awaited.is_empty();
        if let Some(member) = candidate.member()
            && (has_won || is_first)
            && self.reserve_keys(candidate)
        {
            let request = Request::Attach {
                member: member.clone(),
                holds: candidate.describe_claims(),
                slots: self.next_slots(),
            };
            return self.act(volume, request);
        }
        self.note(volume, AttachCondition::Queued);
    }

    /// False if this pass already attaches a volume for one of the candidate's etcd clusters.
    fn reserve_keys(&mut self, candidate: &Candidate<'a>) -> bool {
        for key in candidate.claims.keys() {
            if !self.keys_taken.insert(key) {
                return false;
            }
        }
        true
    }

    /// Attaches that run side by side start from different slots.
    fn next_slots(&mut self) -> Vec<String> {
        let slots = self.slots.clone();
        if !slots.is_empty() {
            self.slots.rotate_left(1);
        }
        slots
    }

    /// Hands a volume that is attached here to the disk loops.
    fn hold(&mut self, candidate: &Candidate) {
        let view = self.view;
        let volume = candidate.volume;
        let is_mounted = view.mounted.contains(&volume.id);
        if is_mounted {
            self.add_missing_markers(candidate);
        } else if let Some(attachment) = candidate.ours {
            if let Some(condition) = attachment_condition(view, volume, attachment) {
                self.note(volume, condition);
            }
            if attachment.state == AttachmentState::Detaching {
                return;
            }
        }
        let complete = candidate
            .ours
            .filter(|attachment| is_mounted || attachment.state == AttachmentState::Attached);
        let mut claims = BTreeMap::new();
        let mut claims_without_list = BTreeMap::new();
        for (key, claim) in candidate.claims {
            if let Some(spec) = claim.spec() {
                claims.insert(key.clone(), spec);
            } else {
                claims_without_list.insert(key.clone(), claim.member.clone());
            }
        }
        let disk = CloudDisk {
            device_hints: volume.hints_with(complete),
            is_attached: complete.is_some(),
            history: History {
                origin: volume.origin.clone(),
                new_disk_reads_as: volume.new_disk_reads_as,
                marked_formatted: volume.markers.contains(&Marker::Formatted),
            },
            claims_without_list,
            wording: view.wording,
        };
        let local = LocalVolume {
            id: volume.id.clone(),
            source: Source::Cloud(disk),
            filesystem: view.filesystem,
            claims,
        };
        self.planned.inventory.held.insert(volume.id.clone(), local);
    }

    /// Every pass does this, since other tools remove markers.
    fn add_missing_markers(&mut self, candidate: &Candidate) {
        // Any other volume may be someone else's.
        if !candidate
            .claims
            .keys()
            .any(|key| self.view.markable.contains(key))
        {
            return;
        }
        let mut wanted = vec![Marker::Formatted];
        for key in candidate.claims.keys() {
            if self.view.founded.contains(key) {
                wanted.push(Marker::Founded(key.clone()));
            }
        }
        wanted.retain(|marker| !candidate.volume.markers.contains(marker));
        if !wanted.is_empty()
            && let Some(why) = self.view.unmarked.get(&candidate.volume.id)
        {
            let condition = AttachCondition::Unmarked {
                why: why.clone(),
                remedy: self.view.wording.mark_remedy(),
            };
            return self.note(candidate.volume, condition);
        }
        for marker in wanted {
            self.act(candidate.volume, Request::Mark(marker));
        }
    }

    /// A list that lags, or a mistyped tag, must not take away a mounted volume or its device.
    fn keep_mounted(&mut self) {
        let held = &mut self.planned.inventory.held;
        for (id, before) in &self.view.held_before {
            let is_lost = match held.get(id) {
                Some(now) => is_attached(before) && !is_attached(now),
                None => true,
            };
            if is_lost && self.view.mounted.contains(id) {
                held.insert(id.clone(), before.clone());
            }
        }
    }
}

fn is_attached(volume: &LocalVolume) -> bool {
    volume.cloud_disk().is_some_and(|disk| disk.is_attached)
}

/// What keeps a volume that is attached here from being mounted, as far as the cloud shows it.
fn attachment_condition(
    view: &AttachView,
    volume: &CloudVolume,
    attachment: &Attachment,
) -> Option<AttachCondition> {
    let wording = view.wording;
    let service = wording.service();
    let force_detach = wording.force_detach_command(&volume.id, &view.instance);
    match attachment.state {
        AttachmentState::Attaching => {
            let since = attachment.since.unwrap_or(view.now);
            let seconds = view.now.as_second() - since.as_second();
            if seconds <= ATTACH_TIMEOUT {
                return Some(AttachCondition::Attaching { service });
            }
            Some(AttachCondition::StuckAttaching {
                since,
                minutes: seconds / 60,
                force_detach,
            })
        }
        AttachmentState::Detaching => Some(AttachCondition::Detaching { service }),
        AttachmentState::Attached if view.without_device.contains(&volume.id) => {
            Some(AttachCondition::NoDevice {
                service,
                force_detach,
            })
        }
        AttachmentState::Attached => None,
    }
}

fn none_free(view: &AttachView, usable: &[Candidate]) -> AttachCondition {
    let mut taken = Vec::new();
    for candidate in usable {
        if let Some(other) = candidate.elsewhere() {
            taken.push(format!("{} is on {}", candidate.volume.id, other.instance));
        } else if !candidate.volume.is_ready {
            let service = view.wording.service();
            taken.push(format!(
                "{service} does not call {} available",
                candidate.volume.id
            ));
        }
    }
    let found = if taken.is_empty() {
        let labels = view.wording.required_labels(&view.cluster);
        format!("no usable volume has the tags {labels}")
    } else {
        join(taken, ", ")
    };
    AttachCondition::NoneFree {
        cluster: view.cluster.to_string(),
        zone: view.instance.zone.clone(),
        found,
    }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
