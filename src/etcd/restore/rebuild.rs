//! What a new cluster is made from, and when making it is allowed. Nothing here does I/O.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use crate::{
    etcd::{
        backup::archive::{BackupStore, SnapshotFile, stream::Recipe},
        decide::{has_diverged, known_clusters, stops_every_quorum},
        state::{Id, View},
    },
    model::{HostPath, Image, MemberName, join},
};

/// etcd's advice for Kubernetes: more revisions than a cluster can have made unseen.
const REVISION_LEAP: i64 = 1_000_000_000;

/// Where the data is read from.
pub enum RestoreSource {
    Backup(BackupStore, Box<Recipe>),
    File(SnapshotFile),
    /// The database file of a member that is, or will by then be, stopped.
    Database(HostPath),
}

/// The facts from which a new cluster is made.
pub struct Rebuild {
    pub source: RestoreSource,
    pub image: Image,
    /// The revision at which the snapshot or the database ends, if that is known.
    pub revision: Option<i64>,
    /// The highest revision that any client may have seen.
    pub highest_revision: i64,
    /// The clusters that the new one replaces.
    pub supersedes: BTreeSet<Id>,
    /// The members that the operator says are gone. If given, all the others must be fenced, and
    /// not just a majority.
    pub gone: Option<Vec<MemberName>>,
}

impl Rebuild {
    /// A rebuild that replaces every cluster and revision that the members show.
    pub fn new(view: &View, source: RestoreSource, image: Image, revision: Option<i64>) -> Self {
        Self {
            source,
            image,
            revision,
            highest_revision: highest_revision(view).unwrap_or(0),
            supersedes: known_clusters(view),
            gone: None,
        }
    }

    /// Whether stopping these members leaves the old cluster without a quorum, and bars a rival
    /// restore.
    pub fn is_enough(&self, view: &View, fenced: &BTreeSet<MemberName>) -> bool {
        let Some(gone) = &self.gone else {
            return stops_every_quorum(view, fenced);
        };
        let is_accounted_for = |member| fenced.contains(member) || gone.contains(member);
        view.own.members.iter().all(is_accounted_for)
    }

    /// Refuses before anything is stopped if the agents that answer are too few to fence.
    pub fn check_enough_agents(&self, view: &View) -> Result<()> {
        let answering = view.all_reports().map(|report| report.member.clone());
        ensure!(
            self.is_enough(view, &answering.collect()),
            "a restore needs the agents of a majority of the masters: {}",
            view.describe(view.etcds.keys())
        );
        Ok(())
    }

    /// How far to raise the revision of data that ends at `revision`.
    pub fn revision_bump(&self, revision: i64) -> i64 {
        // Clients may have seen revisions that the data lacks, so jump past all of them.
        let lost_revisions = self.highest_revision.saturating_sub(revision);
        REVISION_LEAP + lost_revisions.clamp(0, i64::MAX / 2)
    }
}

/// Refuses to recover from a database that ends at `revision` if there is a quorum, if `gone` is
/// wrong, or if another member has newer data.
pub fn check_recovery(
    view: &View,
    gone: &[MemberName],
    revision: i64,
    accept_older: bool,
) -> Result<()> {
    // A silent agent may sit beside a healthy member, so etcd itself is asked first. A quorum is
    // no bar in a split, where a recovery keeps the side whose etcd is held back.
    if let Some(quorum) = &view.quorum
        && !has_diverged(view)
    {
        bail!(
            "cluster {} has a quorum, so there is nothing to recover",
            quorum.cluster_id
        );
    }
    ensure!(
        !view.is_denied(),
        "etcd's own authentication is on, so kubeboot cannot tell whether it has a quorum"
    );
    view.check_gone(gone).map_err(anyhow::Error::msg)?;
    if accept_older {
        return Ok(());
    }

    let ours = revision.max(revision_of(view, view.me()).unwrap_or(0));
    let is_ahead = |member: &&MemberName| revision_of(view, member) > Some(ours);
    let ahead: Vec<_> = view.etcds.keys().filter(is_ahead).collect();
    if ahead.is_empty() {
        return Ok(());
    }
    let to_keep_it = if view.quorum.is_some() {
        "run `kubeboot etcd rejoin` here"
    } else {
        "recover there"
    };
    bail!(
        "there is newer data on {}; to keep it, {to_keep_it}; to give it up, pass --accept-older",
        join(ahead, " and ")
    )
}

/// A member's revision, as its etcd reports it, or else as its database file does.
pub fn revision_of(view: &View, member: &MemberName) -> Option<i64> {
    match view.status(member) {
        Some(status) => Some(status.revision),
        None => view.revisions.get(member).copied(),
    }
}

/// The highest revision of any member.
pub fn highest_revision(view: &View) -> Option<i64> {
    let members = view.etcds.keys();
    members.filter_map(|member| revision_of(view, member)).max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::{Database, sample};

    fn members(list: &str) -> BTreeSet<MemberName> {
        list.split(',').map(|name| name.parse().unwrap()).collect()
    }

    fn rebuild(view: &View) -> Rebuild {
        let source = RestoreSource::Database(HostPath::new("/db"));
        Rebuild::new(view, source, view.desired.pod.image.clone(), None)
    }

    #[test]
    fn editing_the_member_list_of_a_master_that_is_cut_off_gives_it_no_majority() {
        let mut view = sample::view(1);
        view.own.members = members("a");
        let rebuild = rebuild(&view);
        assert!(!rebuild.is_enough(&view, &members("a")));
        assert!(rebuild.is_enough(&view, &members("a,b")));
    }

    #[test]
    fn voters_that_kubeboot_did_not_add_count_against_a_restore() {
        let mut view = sample::view(1);
        let two_of_ours = members("a,b");
        assert!(stops_every_quorum(&view, &two_of_ours));
        let voters = members("a,b,c").into_iter().map(|name| (name, Id(1)));
        view.disk.database = Some(Database {
            voters: voters.collect(),
            voter_count: 5,
            ..Default::default()
        });
        assert!(!stops_every_quorum(&view, &two_of_ours));
    }

    #[test]
    fn the_revision_jumps_past_all_that_clients_may_have_seen() {
        let mut view = sample::view(1);
        view.revisions.insert("b".parse().unwrap(), 100);
        for (revision, lost) in [(40, 60), (100, 0), (500, 0)] {
            assert_eq!(rebuild(&view).revision_bump(revision), REVISION_LEAP + lost);
        }
    }

    #[test]
    fn a_recovery_needs_every_silent_member_named_and_leave_to_lose_newer_data() {
        let mut view = sample::view(1);
        view.revisions.insert("b".parse().unwrap(), 100);
        let cases = [
            ("b,c", 100, false, None),
            ("b,c", 99, false, Some("there is newer data on b")),
            ("b,c", 99, true, None),
            ("b", 99, true, Some("name each member that is gone")),
        ];
        for (gone, revision, accept_older, expected) in cases {
            let gone = Vec::from_iter(members(gone));
            let result = check_recovery(&view, &gone, revision, accept_older);
            match expected {
                Some(words) => assert!(result.unwrap_err().to_string().contains(words)),
                None => result.unwrap(),
            }
        }
    }
}
