//! The member that one volume offers in one cluster, from its tag and from what it holds.

use super::{
    conditions::DiscoveryCondition,
    observe::{MemberFiles, VolumeContents},
    spec::spec_text,
};
use crate::{
    etcd::{disk::Layout, state::Record},
    host::FileEdit,
    model::{LocalMember, MemberSpec},
};

/// A member that this node could run.
pub struct Offer {
    pub local_member: LocalMember,
    /// What to write on the volume.
    pub edit: Option<FileEdit>,
    /// The edit is the record of another's member, which has no controller until that is written.
    pub is_takeover: bool,
    /// The member exists already.
    pub is_member: bool,
}

/// `None` if the volume has neither a tag, a spec nor a record for this cluster.
pub fn offer(
    layout: &Layout,
    stored: &MemberFiles,
    contents: &VolumeContents,
) -> Result<Option<Offer>, DiscoveryCondition> {
    let Layout { mount, key, .. } = layout;
    let tagged = mount.volume.claims.get(key);
    let on_volume = stored.spec.as_ref().map(|(spec, _)| spec);
    let record = stored.record.as_ref().or(stored.inherited.as_ref());
    let recorded = record.map(spec_of);
    let local_member = |spec: &MemberSpec| LocalMember {
        key: key.clone(),
        mount: mount.clone(),
        spec: spec.clone(),
        is_plain: record.is_some_and(|record| !record.addressing.tls),
    };

    let claimed = mount.volume.claimed_member(key);
    if let Some(claimed) = claimed
        && let Some(held) = recorded.as_ref().or(on_volume)
        && held.member != *claimed
    {
        let volume = Box::new(mount.volume.clone());
        let tagged = claimed.clone();
        return Err(DiscoveryCondition::OtherMember {
            key: key.clone(),
            volume,
            tagged,
            stored: held.clone(),
        });
    }
    if let Some(record) = &stored.inherited {
        let text = record
            .to_yaml()
            .map_err(|error| DiscoveryCondition::Unreadable(format!("{error:#}")))?;
        let earlier = record
            .origin()
            .map_or("protokube".to_owned(), |it| it.to_string());
        let reason = format!("{earlier} ran this member, and kubeboot takes it over as it is");
        let edit = FileEdit::text(layout.record(), None, text, reason).on(mount);
        return Ok(Some(Offer {
            local_member: local_member(&spec_of(record)),
            edit: Some(edit),
            is_takeover: true,
            is_member: true,
        }));
    }
    let Some(spec) = tagged.or(on_volume) else {
        return match recorded {
            // The spec is written once the member list is known. Until then nothing changes.
            Some(recorded) if claimed.is_some() => Ok(Some(Offer {
                local_member: local_member(&recorded),
                edit: None,
                is_takeover: false,
                is_member: true,
            })),
            Some(recorded) => Err(DiscoveryCondition::MissingSpec {
                path: layout.spec(),
                recorded,
            }),
            None => Ok(None),
        };
    };
    match (recorded, on_volume) {
        (Some(recorded), Some(named)) if named.member != recorded.member => {
            return Err(DiscoveryCondition::WrongSpec {
                path: layout.spec(),
                named: named.member.clone(),
                recorded,
            });
        }
        (Some(_), _) => {}
        (None, _) => check_new_member(layout, stored, contents)?,
    }

    let mut edit = None;
    if on_volume != Some(spec) {
        let old = stored.spec.as_ref().map(|(_, text)| text.as_str());
        let new = spec_text(spec)
            .map_err(|error| DiscoveryCondition::Unreadable(format!("{error:#}")))?;
        let reason = format!("its member and the member list of {key} are {spec}");
        edit = Some(FileEdit::text(layout.spec(), old, new, reason).on(mount));
    }
    Ok(Some(Offer {
        local_member: local_member(spec),
        edit,
        is_takeover: false,
        is_member: record.is_some(),
    }))
}

fn check_new_member(
    layout: &Layout,
    stored: &MemberFiles,
    contents: &VolumeContents,
) -> Result<(), DiscoveryCondition> {
    let volume = &layout.mount.volume;
    if let Some((whose, _)) = contents.foreign.first() {
        let paths = contents
            .foreign
            .iter()
            .map(|(_, path)| path.clone())
            .collect();
        return Err(DiscoveryCondition::Foreign {
            volume: volume.id.clone(),
            whose,
            paths,
        });
    }
    // Two swapped devices must not each get an empty cluster of the other's key.
    if stored.spec.is_none()
        && let Some(held) = contents
            .clusters
            .keys()
            .find(|held| volume.claimed_member(held).is_none())
    {
        let volume = Box::new(volume.clone());
        return Err(DiscoveryCondition::OtherCluster {
            key: layout.key.clone(),
            volume,
            held: held.clone(),
        });
    }
    Ok(())
}

/// The spec that asks for no change to this member's cluster.
fn spec_of(record: &Record) -> MemberSpec {
    let mut members = record.agreed_members.clone();
    members.insert(record.member.clone());
    MemberSpec {
        member: record.member.clone(),
        members,
    }
}
