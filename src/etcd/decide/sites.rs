//! Which machine speaks for a member, when several answer under its name.
//!
//! A name and a certificate do not make a member: disks get copied, and dead machines come back.

use super::Guard;
use crate::etcd::state::{AddressSource, Placement, Quorum, Site};

impl Site {
    /// Whether it runs the member that `quorum` lists. Without a quorum to ask, any member will do.
    pub fn runs_listed_member(&self, quorum: Option<&Quorum>) -> bool {
        let is_standby = self.status().is_none()
            && self
                .report
                .as_ref()
                .is_ok_and(|report| report.diagnosis.standby);
        let is_listed = quorum.is_none_or(|quorum| quorum.id_of(&self.member) == self.member_id());
        self.member_id().is_some() && !is_standby && Guard::OnlyTheListedId.holds(is_listed)
    }
}

/// How good a site's case is to speak for its member, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// This machine.
    Local,
    /// It runs the member that the quorum lists. A member stays where it is while it runs there.
    RunsMember,
    /// It is the listed address, and answers.
    Listed,
    /// The member was last found there, and it answers.
    Accepted,
    /// It is the listed address, and does not answer.
    ListedButSilent,
    /// It never speaks for the member.
    Ineligible,
}

impl Rank {
    fn of(site: &Site, quorum: Option<&Quorum>) -> Self {
        match site.source {
            AddressSource::Local => Self::Local,
            _ if site.runs_listed_member(quorum) => Self::RunsMember,
            AddressSource::Listed if site.answers() => Self::Listed,
            AddressSource::Listed => Self::ListedButSilent,
            // Its "blank" would allow a bootstrap, while the silent machine that is listed may hold
            // the disk.
            AddressSource::Accepted if quorum.is_none() && site.is_blank() => Self::Ineligible,
            AddressSource::Accepted if site.answers() => Self::Accepted,
            AddressSource::Accepted | AddressSource::Claimed | AddressSource::Hearsay => {
                Self::Ineligible
            }
        }
    }
}

/// Picks the site that speaks for each member. Other machines that answered are its rivals.
pub fn place(mut sites: Vec<Site>) -> Placement {
    sites.sort_by_key(|site| site.source);
    let mut trusted = sites
        .iter()
        .filter(|site| site.source <= AddressSource::Listed);
    let quorum = trusted.find_map(|site| site.quorum.clone());
    let rank = |site: &Site| Rank::of(site, quorum.as_ref());
    sites.sort_by_key(rank);

    let mut placement = Placement {
        speakers: Vec::new(),
        rivals: Vec::new(),
    };
    for site in sites {
        let mut placed = placement.speakers.iter().chain(&placement.rivals);
        if placed.any(|other| other.member == site.member && other.is_same_machine(&site)) {
            continue;
        }
        let has_speaker = placement
            .speakers
            .iter()
            .any(|speaker| speaker.member == site.member);
        if !has_speaker && rank(&site) != Rank::Ineligible {
            placement.speakers.push(site);
        } else if site.answers() {
            placement.rivals.push(site);
        }
    }
    placement
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::{DataState, Probe, Report, sample};

    #[test]
    fn a_blank_old_address_does_not_speak_for_a_member_that_is_silent_at_its_new_one() {
        let blank = Report {
            data: DataState::Blank,
            ..sample::view(3).own
        };
        let old = Site {
            member: blank.member.clone(),
            address: [10, 0, 0, 1].into(),
            source: AddressSource::Accepted,
            etcd: Probe::Stopped,
            quorum: None,
            report: Ok(blank),
            revision: None,
        };
        let new = Site {
            address: [10, 0, 0, 2].into(),
            source: AddressSource::Listed,
            etcd: Probe::Unreachable("timed out".to_owned()),
            report: Err("timed out".to_owned()),
            ..old.clone()
        };
        let placement = place(vec![old, new]);
        assert!(matches!(
            placement.speakers[..],
            [Site {
                source: AddressSource::Listed,
                ..
            }]
        ));
    }
}
