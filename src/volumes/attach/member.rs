//! Which member this node is to be.

use std::collections::BTreeMap;

use super::{candidates::Candidate, view::AttachView};
use crate::{cloud::AttachmentState, model::MemberName};

/// The result of [`choose`].
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    Member(&'a MemberName),
    /// etcd already runs here from a volume with no tag, so no further member is taken.
    Untagged,
    NoneFree,
}

/// `usable` is the volumes within reach, sorted by [`Candidate::order`].
pub fn choose<'a>(view: &AttachView, usable: &'a [Candidate]) -> Choice<'a> {
    if let Some(member) = held_member(view, usable).or_else(|| requested_member(view, usable)) {
        return Choice::Member(member);
    }
    // A volume with no tag is a member's only if it turns out to hold one.
    let has_untagged = usable.iter().any(|candidate| candidate.member().is_none());
    if has_untagged && !view.founded.is_empty() {
        return Choice::Untagged;
    }
    free_member(usable).map_or(Choice::NoneFree, Choice::Member)
}

/// If volumes of several members are attached here, a mounted one decides.
fn held_member<'a>(view: &AttachView, usable: &'a [Candidate]) -> Option<&'a MemberName> {
    let held: Vec<_> = usable
        .iter()
        .filter(|candidate| candidate.held && candidate.member().is_some())
        .collect();
    let mounted = held
        .iter()
        .find(|candidate| view.mounted.contains(&candidate.volume.id));
    mounted.or(held.first()).copied()?.member()
}

/// The member of an attach whose result the cloud's list may not show yet.
fn requested_member<'a>(view: &AttachView, usable: &'a [Candidate]) -> Option<&'a MemberName> {
    let requested = view.requested.as_ref()?;
    let mut members = usable.iter().filter_map(Candidate::member);
    members.find(|member| *member == requested)
}

fn free_member<'a>(usable: &'a [Candidate]) -> Option<&'a MemberName> {
    let mut by_member: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for candidate in usable {
        if let Some(member) = candidate.member() {
            by_member.entry(member).or_default().push(candidate);
        }
    }
    by_member.retain(|_, volumes| is_free(volumes));
    // A member that has a `main` volume comes before one that lacks it.
    let (member, _) = by_member
        .into_iter()
        .min_by_key(|(_, volumes)| volumes[0].order())?;
    Some(member)
}

/// Whether a member's first volume can be attached now, and no other node keeps any of the rest.
fn is_free(volumes: &[&Candidate]) -> bool {
    let Some(first) = volumes.first() else {
        return false;
    };
    let mut elsewhere = volumes.iter().filter_map(|candidate| candidate.elsewhere());
    first.volume.is_ready
        && first.elsewhere().is_none()
        && elsewhere.all(|attachment| attachment.state == AttachmentState::Detaching)
}
