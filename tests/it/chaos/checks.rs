//! What must hold after each round. Only convergence rests on the agents' own word, and that only
//! in part.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::cluster::Cluster;
use super::faults;
use super::schedule::{Blow, Kind, MEMBERS};
use crate::lab::{Node, Writer, eventually};

const STATUS_PORT: u16 = 3985;

/// Each member's etcd ID, by its name.
type MemberIds = BTreeMap<String, u64>;

/// What has been seen of one cluster so far.
#[derive(Default)]
pub struct Ledger {
    writer: Option<Writer>,
    clusters: BTreeSet<u64>,
    members: MemberIds,
    /// By disk, from its first mount on.
    filesystems: BTreeMap<String, (u128, u128)>,
    /// This round's stray, and how many writes its address had acknowledged before it came.
    stray: Option<(Node, usize)>,
}

impl Ledger {
    /// Called often while faults strike, so that a new cluster and a new disk are covered from
    /// their first moments.
    pub fn watch(&mut self, cluster: &Cluster) {
        if self.stray.is_none()
            && let Some(visit) = &cluster.strays.visit
        {
            let node = &visit.stray.node;
            self.stray = Some((node.clone(), self.writer().count_through(node)));
        }
        for member in MEMBERS {
            if self.writer.is_none() && cluster.takes_commands(member) {
                self.writer = Writer::start_early(cluster.masters.node(member));
            }
            let disk = &cluster.masters.volume(member).disk;
            if let Some(filesystem) = disk.used_ext4() {
                self.filesystems
                    .entry(disk.name.clone())
                    .or_insert(filesystem);
            }
        }
    }

    /// For masters that have `converged` after these blows. Panics at the first promise that is
    /// broken.
    pub fn check(&mut self, cluster: &Cluster, members: MemberIds, blows: &[Blow]) {
        self.watch(cluster);
        self.writer()
            .wait_for_writes_through(&MEMBERS.map(|member| cluster.masters.node(member)));
        let loss = blows.iter().find(|blow| blow.kind.loses_data());
        // A leader that was elected after a disk was put back just sends it what it lacks.
        let has_caught_up = |blow: &Blow| {
            blow.kind == Kind::RevertDisk && members[blow.member] == self.members[blow.member]
        };
        let emptied = loss
            .filter(|blow| !has_caught_up(blow))
            .map(|blow| blow.member);
        self.no_stray_took_a_write().unwrap();
        no_member_was_displaced(cluster).unwrap();
        self.one_cluster().unwrap();
        self.every_write_is_held(cluster).unwrap();
        self.no_used_disk_is_formatted(cluster).unwrap();
        self.only_the_emptied_member_is_new(&members, emptied)
            .unwrap();
        self.members = members;
        self.stray = None;
    }

    pub fn writes(&self) -> usize {
        self.writer().count()
    }

    fn writer(&self) -> &Writer {
        self.writer
            .as_ref()
            .expect("no master has a client certificate")
    }

    fn no_stray_took_a_write(&self) -> Result<(), String> {
        let Some((node, before)) = &self.stray else {
            return Ok(());
        };
        let taken = self.writer().count_through(node) - before;
        require(
            taken == 0,
            format!("the stray at {} acknowledged {taken} writes", node.ip()),
        )
    }

    fn one_cluster(&mut self) -> Result<(), String> {
        self.clusters.extend(self.writer().clusters());
        require(
            self.clusters.len() == 1,
            format!("there have been several clusters: {:x?}", self.clusters),
        )
    }

    fn every_write_is_held(&self, cluster: &Cluster) -> Result<(), String> {
        MEMBERS.into_iter().try_for_each(|member| {
            let lost = self.writer().missing_from(&cluster.masters.etcd(member));
            require(
                lost.is_empty(),
                format!("{member} lacks acknowledged writes: {lost:?}"),
            )
        })
    }

    fn no_used_disk_is_formatted(&self, cluster: &Cluster) -> Result<(), String> {
        MEMBERS.into_iter().try_for_each(|member| {
            let disk = &cluster.masters.volume(member).disk;
            let first = self.filesystems[&disk.name];
            let now = disk.used_ext4();
            require(
                Some(first) == now,
                format!("{member}'s disk was formatted: it held {first:x?}, and holds {now:x?}"),
            )
        })
    }

    fn only_the_emptied_member_is_new(
        &self,
        now: &MemberIds,
        emptied: Option<&str>,
    ) -> Result<(), String> {
        let is_right =
            |(member, id): (&String, &u64)| (now[member] != *id) == (emptied == Some(member));
        require(
            self.members.iter().all(is_right),
            format!(
                "{emptied:?} lost its data, and the members went from {:x?} to {now:x?}",
                self.members
            ),
        )
    }
}

fn no_member_was_displaced(cluster: &Cluster) -> Result<(), String> {
    let seen = &cluster.strays.displacements;
    require(
        seen.is_empty(),
        format!("a stray displaced a live member: {}", seen.join("; ")),
    )
}

pub fn status_of(node: &Node) -> std::io::Result<Value> {
    Ok(serde_json::from_str(&node.fetch(STATUS_PORT, "/status")?)?)
}

/// Every agent says that it has nothing left to do or wait for, the hashes agree, and etcd lists
/// the three as voters.
pub fn converged(cluster: &Cluster) -> Result<MemberIds, String> {
    for member in MEMBERS {
        let status = status_of(cluster.masters.node(member))
            .map_err(|error| format!("{member}: {error}"))?;
        let conditions = status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|one| one["state"] != "ok");
        let open = Vec::from_iter(
            conditions.map(|one| format!("{} {} {}", one["subject"], one["state"], one["detail"])),
        );
        require(
            status["result"] == "converged",
            format!("{member}: {}", open.join("; ")),
        )?;
    }
    hashes_agree(cluster)?;
    let listed = cluster.masters.etcd("a").members()?;
    let voters = listed
        .iter()
        .filter(|(_, member)| !member.learner)
        .map(|(name, _)| name);
    require(
        listed.len() == MEMBERS.len() && voters.eq(MEMBERS),
        format!("etcd lists {listed:x?}"),
    )?;
    Ok(listed
        .into_iter()
        .map(|(name, member)| (name, member.id))
        .collect())
}

fn hashes_agree(cluster: &Cluster) -> Result<(), String> {
    let status = cluster.masters.etcd("a").status()?;
    let revision = status["header"]["revision"].as_u64().unwrap();
    let mut hashes = Vec::new();
    for member in MEMBERS {
        hashes.push(cluster.masters.etcd(member).hash(revision)?);
    }
    require(
        hashes.iter().all(|hash| *hash == hashes[0]),
        format!("the hashes differ: {hashes:x?}"),
    )
}

fn require(holds: bool, otherwise: String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Does each kind of harm to a cluster that has just passed. Those to identities are done to the
/// ledger.
pub fn expect_each_to_notice_harm(cluster: &mut Cluster, ledger: &mut Ledger) {
    let expect = |result: Result<(), String>, words| assert!(result.unwrap_err().contains(words));
    ledger.clusters = ledger.clusters.iter().map(|id| !id).collect();
    expect(ledger.one_cluster(), "several clusters");

    let mut members = ledger.members.clone();
    expect(
        ledger.only_the_emptied_member_is_new(&members, Some("a")),
        "the members went",
    );
    members.insert("b".into(), 1);
    expect(
        ledger.only_the_emptied_member_is_new(&members, None),
        "the members went",
    );

    ledger.stray = Some((cluster.masters.node("a").clone(), 0));
    expect(ledger.no_stray_took_a_write(), "the stray at");

    eventually("the keys are deleted", || {
        cluster.masters.etcd("a").etcdctl("del --prefix /written/")
    });
    expect(
        ledger.every_write_is_held(cluster),
        "lacks acknowledged writes",
    );

    cluster.masters.kill_agent("a");
    expect(converged(cluster).map(drop), "a: ");

    // Each write moves the database's last page, which would take the value away from under the
    // change.
    ledger.writer = None;
    cluster.masters.kill_agent("c");
    faults::store_value(cluster, "c");
    cluster.masters.node("c").sh(&format!(
        "cd {}; {}",
        cluster.masters.data_dir("c"),
        faults::change_value()
    ));
    eventually("the hashes differ", || {
        hashes_agree(cluster).is_err_and(|why| why.contains("the hashes differ"))
    });

    cluster.masters.destroy("c");
    let disk = &cluster.masters.volume("c").disk;
    let node = cluster.masters.node("c");
    let uuid = disk.uuid();
    node.boot();
    disk.plug(node, "/dev/main");
    node.sh(&format!(
        "mkfs.ext4 -qF -U {uuid} /dev/main; mount /dev/main /mnt; umount /mnt"
    ));
    assert!(disk.used_ext4().is_some());
    expect(
        ledger.no_used_disk_is_formatted(cluster),
        "c's disk was formatted",
    );
}
