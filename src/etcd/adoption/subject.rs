//! The member that `adopt kubeadm` or `release` is about, as this machine's files show it.

use std::fmt;

use anyhow::{Result, bail, ensure};

use super::{Foreign, Surroundings, foreign::read_kubeadm_manifest};
use crate::{
    etcd::{
        disk::{AdoptionNote, Layout, kubeadm_manifest, read_disk},
        pod::{CONFIG, PAUSED},
        state::Origin,
    },
    host::Host,
    model::{ClusterKey, HostPath, LocalVolume},
};

/// Who is to have the member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Adopt,
    Release,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Adopt => "adopt",
            Self::Release => "release",
        })
    }
}

/// The member that is to change hands, as this machine's files show it.
pub struct HandoverSubject {
    pub(super) direction: Direction,
    /// For looking at the cluster. Its volume may not be the one that the member is to have.
    pub foreign: Foreign,
    /// Where kubeboot has the member, or is to have it.
    pub volume: LocalVolume,
    pub(super) note: Option<AdoptionNote>,
    /// kubeadm's, if that is in place.
    pub(super) manifest: Option<String>,
    /// Our pod cannot run yet, so an etcd that serves is still kubeadm's.
    pub(super) is_paused: bool,
}

impl HandoverSubject {
    /// `None` if the member is in those hands already. It blocks.
    pub fn find(host: &Host, around: &Surroundings, direction: Direction) -> Result<Option<Self>> {
        let key: ClusterKey = "main".parse().map_err(anyhow::Error::msg)?;
        let note = AdoptionNote::read(host)?;
        let manifest = read_kubeadm_manifest(host)?;
        let foreign = match (note.as_ref().filter(|note| note.is_pending()), direction) {
            (Some(note), _) => {
                // Any directory will do to ask the cluster from, and the volume may not be mounted.
                let root = host.directory_as_volume(&HostPath::new("/"), &key)?;
                Some(Foreign::new(root, note.record.clone()))
            }
            (None, Direction::Adopt) => to_adopt(host, around, &key, manifest.is_some())?,
            (None, Direction::Release) => to_release(host, around, &key, manifest.is_some())?,
        };
        let Some(foreign) = foreign else {
            return Ok(None);
        };
        let volume = match (
            around.local_members.get(&key),
            around.tagged_volume(&key),
            &note,
        ) {
            (Some(member), ..) => member.mount.volume.clone(),
            (None, Some(tagged), _) => tagged.clone(),
            (None, None, Some(note)) if note.is_pending() => {
                LocalVolume::directory(&note.data_directory, &key)?
            }
            (None, None, _) => foreign.member.mount.volume.clone(),
        };
        let mut is_paused = false;
        if let Some(note) = note.as_ref().filter(|note| note.is_pending())
            && let Ok(mount) = host.directory_as_volume(&note.volume, &key)
        {
            let config = host.read_text(&Layout::new(&mount, &key).pod_files().join(CONFIG))?;
            is_paused = config.as_deref() == Some(PAUSED);
        }
        Ok(Some(Self {
            is_paused,
            direction,
            foreign,
            volume,
            note,
            manifest,
        }))
    }
}

/// The member that kubeboot runs here, with its record.
fn own_member(host: &Host, around: &Surroundings, key: &ClusterKey) -> Result<Option<Foreign>> {
    let Some(member) = around.local_members.get(key) else {
        return Ok(None);
    };
    let (_, disk) = read_disk(host, &Layout::new(&member.mount, key))?;
    Ok(disk.active_record().map(|record| Foreign {
        lacks_names: false,
        member: member.clone(),
        record: record.clone(),
    }))
}

fn to_adopt(
    host: &Host,
    around: &Surroundings,
    key: &ClusterKey,
    has_manifest: bool,
) -> Result<Option<Foreign>> {
    if let Some(own) = own_member(host, around, key)? {
        ensure!(
            !has_manifest,
            "kubeboot has member {} already, and {} is back; move that away",
            own.record.member,
            kubeadm_manifest()
        );
        return Ok(None);
    }
    ensure!(
        has_manifest,
        "{} does not exist, so kubeadm runs no etcd on this machine",
        kubeadm_manifest()
    );
    let is_known = around
        .inventory
        .as_ref()
        .is_some_and(|it| it.awaited.is_empty());
    ensure!(
        is_known,
        "this master's volumes are not attached yet; run the agent until they are"
    );
    let around = Surroundings {
        local_members: [].into(),
        ..around.clone()
    };
    Foreign::find(host, &around, key)
}

fn to_release(
    host: &Host,
    around: &Surroundings,
    key: &ClusterKey,
    has_manifest: bool,
) -> Result<Option<Foreign>> {
    match own_member(host, around, key)? {
        None if has_manifest => Ok(None),
        None => bail!("this master runs no member of etcd/main: see kubeboot status"),
        Some(own) => match own.record.origin() {
            Some(Origin::Kubeadm) => {
                ensure!(
                    !has_manifest,
                    "{} is back beside kubeboot's member; move it away first",
                    kubeadm_manifest()
                );
                Ok(Some(own))
            }
            Some(Origin::EtcdManager) => bail!(
                "to give this member back to etcd-manager, set kops' manager.image back, and roll"
            ),
            None => bail!("kubeboot founded this cluster, so there is nobody to give it back to"),
        },
    }
}
