//! Where the other members of one cluster are.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::cluster::{Etcd, Holding, Report, View};
use crate::model::{ClusterKey, Directory, MemberName};

#[derive(Default)]
pub struct AddressBook {
    /// What the directory last said of each member. One that is leaving may no longer be in it.
    listed: BTreeMap<MemberName, IpAddr>,
    /// Where members that kept their disks say they have moved.
    announced: BTreeMap<MemberName, IpAddr>,
}

impl AddressBook {
    pub fn consult(&mut self, directory: &Directory, key: &ClusterKey) {
        for (member, address) in directory.members(key) {
            if self.listed.insert(member.clone(), address).is_some_and(|earlier| earlier != address) {
                self.announced.remove(member);
            }
        }
    }

    /// A blank node's word is not taken: it could be a second node under the name of a member that is merely cut off.
    pub fn hear(&mut self, report: &Report) {
        if matches!(report.holds, Holding::Member { .. }) {
            self.announced.insert(report.member.clone(), report.address);
        }
    }

    /// Falls back to the directory for members of which nothing answers. Gives their names.
    pub fn doubt_the_silent(&mut self, view: &View) -> BTreeSet<MemberName> {
        let silent = view.reports.iter().filter(|(_, report)| report.is_err()).map(|(member, _)| member);
        let gone: BTreeSet<_> = silent
            .filter(|member| !matches!(view.etcds.get(member), Some(Etcd::Answers(_) | Etcd::Mute(_))))
            .cloned()
            .collect();
        self.announced.retain(|member, _| !gone.contains(member));
        gone
    }

    pub fn get(&self, member: &MemberName) -> Option<IpAddr> {
        self.announced.get(member).or(self.listed.get(member)).copied()
    }

    /// Each member whose announced address differs from the listed one, with both.
    pub fn moved(&self) -> impl Iterator<Item = (&MemberName, IpAddr, IpAddr)> {
        let both = self
            .announced
            .iter()
            .filter_map(|(member, announced)| Some((member, *announced, *self.listed.get(member)?)));
        both.filter(|(_, announced, listed)| announced != listed)
    }
}
