//! The etcds that serve, grouped by the quorum that each belongs to.

use std::collections::BTreeSet;

use super::{Id, Placement, Quorum, Site};
use crate::model::{MemberName, join};

/// The etcds that serve as one quorum.
#[derive(Clone, Debug)]
pub struct Side {
    pub quorum: Quorum,
    /// Its members' names, with their addresses where those are not the usual ones.
    pub places: BTreeSet<String>,
    pub includes_us: bool,
}

/// All the etcds that serve. A cluster that is not split has one side, and no member twice.
#[derive(Clone, Debug, Default)]
pub struct Sides {
    pub sides: Vec<Side>,
    /// A description of each member that serves on two machines.
    twins: Vec<String>,
    /// Two looks in a row gave the same sides, so they are no passing effect of an election or a
    /// change of members.
    pub is_confirmed: bool,
}

/// All that the members of one quorum have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Signature {
    cluster_id: Id,
    leader: Id,
    term: u64,
    members: BTreeSet<Id>,
}

fn signature(quorum: &Quorum) -> Signature {
    Signature {
        cluster_id: quorum.cluster_id,
        leader: quorum.leader,
        term: quorum.term,
        members: quorum.members.values().map(|member| member.id).collect(),
    }
}

/// Whether one member serves on both of these machines.
fn are_twins(one: &Site, other: &Site) -> bool {
    // Unless both agents answer, these could be two addresses of one machine.
    let both_serve = [one, other]
        .iter()
        .all(|site| site.quorum.is_some() && site.report.is_ok());
    both_serve && one.member == other.member && one.member_id() == other.member_id()
}

impl Sides {
    /// Groups the sites that serve. The result is not yet confirmed.
    pub fn of(placement: &Placement, me: &MemberName) -> Self {
        let mut found = Self::default();
        for site in &placement.speakers {
            found.add(site, site.member.to_string(), site.member == *me);
        }
        for rival in &placement.rivals {
            found.add(
                rival,
                format!("{} at {}", rival.member, rival.address),
                false,
            );
            if let Some(twin) = placement
                .speakers
                .iter()
                .find(|speaker| are_twins(speaker, rival))
            {
                found.twins.push(format!(
                    "{} serves both at {} and at {}",
                    rival.member, twin.address, rival.address
                ));
            }
        }
        found
            .sides
            .sort_by(|one, other| one.places.cmp(&other.places));
        found
    }

    fn add(&mut self, site: &Site, place: String, is_ours: bool) {
        let Some(quorum) = &site.quorum else { return };
        match self
            .sides
            .iter_mut()
            .find(|side| signature(&side.quorum) == signature(quorum))
        {
            Some(side) => {
                side.places.insert(place);
                side.includes_us |= is_ours;
            }
            None => self.sides.push(Side {
                quorum: quorum.clone(),
                places: [place].into(),
                includes_us: is_ours,
            }),
        }
    }

    /// Whether several quorums serve, or one member serves twice.
    pub fn is_split(&self) -> bool {
        self.sides.len() > 1 || !self.twins.is_empty()
    }

    /// Confirms a split if `earlier`, the look just before this one, showed the same sides.
    pub fn confirm(&mut self, earlier: &Self) {
        self.is_confirmed = earlier.is_split() && self.signatures() == earlier.signatures();
    }

    fn signatures(&self) -> BTreeSet<Signature> {
        self.sides
            .iter()
            .map(|side| signature(&side.quorum))
            .collect()
    }

    /// Whether this cluster serves on any side.
    pub fn has_quorum(&self, cluster_id: Id) -> bool {
        self.sides
            .iter()
            .any(|side| side.quorum.cluster_id == cluster_id)
    }

    /// Describes a split for the operator.
    pub fn describe(&self) -> String {
        let sides = self.sides.iter().map(|Side { quorum, places, .. }| {
            format!(
                "cluster {} on {} (voters {})",
                quorum.cluster_id,
                join(places, ", "),
                join(quorum.voters(), ",")
            )
        });
        format!(
            "more than one side serves: {}",
            join(sides.chain(self.twins.clone()), "; ")
        )
    }
}
