//! What `adopt kubeadm` or `release` would do, and whether it may. Nothing here writes.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Direction, Foreign, HandoverSubject, checks::check_all_well, cluster_note::ClusterNote, data,
    kubeadm_pod::KubeadmPod,
};
use crate::{
    etcd::{
        disk::{AdoptionNote, Custody, Layout, kubeadm_manifest},
        observe::{Observation, Observer},
        state::{DataDirectory, Pod, Record},
    },
    host::{Host, blocking},
    kubernetes::{LocalApiServer, Readiness},
    model::{LocalVolume, Mount, Source},
    reconcile::Change,
};

/// A switch that has passed every check that needs no write.
pub struct Handover {
    pub(super) direction: Direction,
    /// Its `volume` is filled in once that is mounted.
    pub(super) note: AdoptionNote,
    /// An earlier run was cut short.
    pub(super) is_resumed: bool,
    /// The member serves in the old hands, so the cluster must be able to spare it.
    pub(super) takes_member_down: bool,
    pub(super) observer: Observer,
    pub(super) seen: Observation,
    pub(super) api_server: LocalApiServer,
    volume: LocalVolume,
    /// The step that changes kubeadm's ConfigMap, if one does.
    configuration: Option<Change>,
}

impl Handover {
    /// `observer` must have been shown the subject.
    pub async fn plan(
        subject: HandoverSubject,
        mut observer: Observer,
        api_server: LocalApiServer,
    ) -> Result<Self> {
        let seen = observer.inspect().await?.seen;
        let HandoverSubject {
            direction,
            foreign,
            volume,
            note,
            manifest,
            is_paused,
        } = subject;
        let record = &foreign.record;
        ensure!(
            record
                .addressing
                .leads_to(&record.member, seen.view.own.address),
            "the member's URL is {}, and kubeboot takes this machine's address to be {}; set --internal-ip",
            record.addressing.peer_url(&record.member),
            seen.view.own.address
        );
        let pending = note.clone().filter(AdoptionNote::is_pending);
        let is_kubeadms = manifest.is_some() || (is_paused && direction == Direction::Adopt);
        let is_in_old_hands = is_kubeadms == (direction == Direction::Adopt);
        let takes_member_down =
            pending.is_none() || (is_in_old_hands && seen.view.is_healthy(&record.member));
        let mut cluster = None;
        if takes_member_down {
            check_all_well(&seen.view, record)?;
            if let Readiness::NotReady(why) = api_server.readiness().await {
                bail!("this master's API server is not ready: {why}");
            }
            let read = ClusterNote::read(&api_server)
                .await
                .context("kubeadm's configuration cannot be read")?;
            read.check(record)?;
            cluster = Some(read);
        }
        let is_resumed = pending.is_some();
        let note = match (pending, manifest) {
            (Some(pending), _) => pending,
            (None, Some(manifest)) => note_to_adopt(&seen, &foreign, manifest),
            (None, None) => note_to_release(&foreign, note, cluster.as_ref())?,
        };
        let configuration =
            cluster.and_then(|it| describe_configuration(direction, &it, &seen, record));
        Ok(Self {
            direction,
            note,
            is_resumed,
            takes_member_down,
            observer,
            seen,
            api_server,
            volume,
            configuration,
        })
    }

    /// Settles where on `mount` the member goes, and checks that it can. It is the last check.
    pub(super) async fn place(&mut self, host: &Host, mount: &Mount) -> Result<Layout> {
        let note = &mut self.note;
        if self.is_resumed {
            ensure!(
                note.volume == mount.path,
                "it was begun with the volume at {}; name that in the config file again",
                note.volume
            );
        } else if self.direction == Direction::Adopt
            && mount.path != note.data_directory
            && let Some(adoption) = &mut note.record.adoption
        {
            adoption.data_directory = DataDirectory::usual();
        }
        note.volume = mount.path.clone();
        let layout = Layout::new(mount, &note.record.addressing.key).holding(Some(&note.record));
        if self.is_resumed {
            return Ok(layout);
        }
        let (host, ours, theirs, direction) = (
            host.clone(),
            layout.clone(),
            note.data_directory.clone(),
            self.direction,
        );
        blocking(move || match direction {
            Direction::Adopt => {
                ensure!(
                    !host.exists(&ours.record())?,
                    "{} is another member's; use a blank volume",
                    ours.record()
                );
                data::check(&host, &theirs, &ours.data(), &ours.mount.path)
            }
            Direction::Release => {
                let parent = theirs
                    .split()
                    .map(|(parent, _)| parent)
                    .filter(|_| !host.exists(&theirs).unwrap_or(true));
                data::check(
                    &host,
                    &ours.data(),
                    &theirs,
                    &parent.unwrap_or(theirs.clone()),
                )
            }
        })
        .await?;
        Ok(layout)
    }

    /// Whether `run` needs a store to take a backup to.
    pub fn takes_backup(&self) -> bool {
        !self.is_resumed
    }

    /// What `run` would do, in words. `store` is where the backup goes.
    pub fn changes(&self, store: &str) -> Vec<Change> {
        let record = &self.note.record;
        let theirs = &self.note.data_directory;
        let mut changes = Vec::new();
        if self.takes_backup() {
            changes.push(Change::new(
                "backup",
                format!("take a backup to {store}"),
                "etcd is about to restart",
            ));
        }
        let is_in_place = self.volume.source == Source::Directory(theirs.clone());
        let data = match self.direction {
            _ if is_in_place => format!("its data stays in {theirs}"),
            Direction::Adopt => format!(
                "its data moves from {theirs} to volume {}, which is formatted if it is blank",
                self.volume.id
            ),
            Direction::Release => {
                format!("its data moves from volume {} to {theirs}", self.volume.id)
            }
        };
        let (action, pod, next) = match self.direction {
            Direction::Adopt => (
                "adopt",
                "kubeboot's",
                "the agent keeps the member; start it if it is not running",
            ),
            Direction::Release => ("release", "kubeadm's", "the agent leaves the member alone"),
        };
        let summary = format!(
            "restart member {} ({}) in {pod} pod; {data}",
            record.member, record.member_id
        );
        let reason = if self.is_resumed {
            "an earlier run was interrupted"
        } else if record.agreed_members.len() < 3 {
            "with fewer than three members, that is an outage of some seconds"
        } else {
            "every member is well"
        };
        changes.push(Change::new(action, summary, reason).then(next));
        changes.extend(self.configuration.clone());
        changes
    }
}

/// The other members whose agents say that they hold one.
pub(super) fn members_with_agents(seen: &Observation) -> usize {
    seen.view
        .peer_reports()
        .filter(|report| report.data.cluster_id().is_some())
        .count()
}

fn describe_configuration(
    direction: Direction,
    cluster: &ClusterNote,
    seen: &Observation,
    record: &Record,
) -> Option<Change> {
    let (kind, reason) = match direction {
        Direction::Adopt if !cluster.is_external() => (
            "external",
            "`kubeadm upgrade` must not bring its manifest back",
        ),
        Direction::Release if cluster.is_last(record, members_with_agents(seen)) => {
            ("local", "kubeadm then has every member")
        }
        _ => return None,
    };
    Some(Change::new(
        "configure-kubeadm",
        format!("set etcd.{kind} in the ConfigMap kubeadm-config"),
        reason,
    ))
}

fn note_to_adopt(seen: &Observation, foreign: &Foreign, manifest: String) -> AdoptionNote {
    let desired = &seen.view.desired;
    // Another image is an upgrade, which the agents make in turn once they all run.
    let pod = Pod {
        image: foreign.record.pod.image.clone(),
        ..desired.pod.clone()
    };
    AdoptionNote {
        format_version: AdoptionNote::FORMAT_VERSION,
        custody: Custody::Adopting,
        data_directory: foreign.member.mount.path.clone(),
        volume: foreign.member.mount.path.clone(),
        manifest,
        pod_uid: None,
        record: Record {
            pod,
            ca: desired.ca.clone(),
            ..foreign.record.clone()
        },
    }
}

/// A replacement has no note, and gets a manifest like that of the first member to be adopted.
fn note_to_release(
    own: &Foreign,
    earlier: Option<AdoptionNote>,
    cluster: Option<&ClusterNote>,
) -> Result<AdoptionNote> {
    let (text, pod_uid) = match earlier {
        Some(note) => (note.manifest, note.pod_uid),
        None => {
            let shared = cluster.and_then(ClusterNote::manifest);
            (
                shared
                    .context(
                        "neither this machine nor the cluster has kept a manifest of kubeadm's",
                    )?
                    .to_owned(),
                None,
            )
        }
    };
    let pod = KubeadmPod::parse(&kubeadm_manifest(), &text)?;
    let fitted = pod.fitted_to(&own.record)?;
    Ok(AdoptionNote {
        format_version: AdoptionNote::FORMAT_VERSION,
        custody: Custody::Releasing,
        data_directory: pod.data_directory()?,
        volume: own.member.mount.path.clone(),
        pod_uid: pod_uid.filter(|_| fitted.is_none()),
        manifest: fitted.unwrap_or(text),
        record: own.record.clone(),
    })
}
