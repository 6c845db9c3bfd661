//! Restoring a snapshot beside the live member, to verify a backup or to prepare a restore.
//!
//! The space is on the member's own volume, so that the result can be moved into place and the
//! cluster's secrets touch no other disk.

mod pod;

use std::{
    fs::File,
    net::{Ipv4Addr, TcpListener},
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
pub use pod::{ScratchSpec, check_can_bump};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::{
    backup::archive::{BackupStore, Damaged, Summary},
    client::Endpoint,
    disk::{DATABASE, Layout},
    pod::Credential,
    state::blames_snapshot,
};
use crate::{
    host::{Host, HostWriter, PRIVATE, PUBLIC, blocking},
    model::HostPath,
    static_pod::PodLog,
    x509::{Authority, LeafSpec},
};

/// For the restored member's log, which is preallocated, and for the live member to go on writing.
const MARGIN: u64 = 192 << 20;
const POLL: Duration = Duration::from_millis(100);
/// Time to pull the image. A large database gets more, as if the disk gave `SLOWEST_DISK` bytes a second.
const POD_TIMEOUT: Duration = Duration::from_secs(120);
const SLOWEST_DISK: u64 = 5 << 20;
const STOP_TIMEOUT: Duration = Duration::from_secs(40);

/// The largest database that can be restored here: a snapshot and the copy made from it must both fit.
pub fn room(host: &Host, layout: &Layout, copies: u64) -> Result<u64> {
    Ok(host.space(&layout.mount.path)?.free.saturating_sub(MARGIN) / copies)
}

pub fn check_room(room: u64, needed: u64) -> Result<()> {
    ensure!(
        needed <= room,
        "there is not enough free space: the database has {} MiB, and the volume has room to restore {} MiB",
        needed.div_ceil(1 << 20),
        room >> 20
    );
    Ok(())
}

/// Whether a verification or a restore was cut short, and left its files or its pod.
pub fn is_abandoned(host: &Host, layout: &Layout) -> Result<bool> {
    Ok(
        (host.exists(&layout.scratch())? || host.entry(&layout.scratch_pod().link)?.is_some())
            && !host.is_locked(&layout.scratch_lock())?,
    )
}

/// The one scratch space of a member. Whoever has it must `clear` it; the agent does so for those who could not.
pub struct Scratch {
    writer: HostWriter,
    layout: Layout,
    _lock: File,
}

impl Scratch {
    /// Waits for whoever has it now.
    pub async fn take(writer: &HostWriter, layout: &Layout) -> Result<Self> {
        let mut has_said_so = false;
        let lock = loop {
            let (writer, path) = (writer.clone(), layout.scratch_lock());
            if let Some(lock) = blocking(move || writer.try_lock(&path)).await? {
                break lock;
            } else if !std::mem::replace(&mut has_said_so, true) {
                info!(
                    "waiting for a verification or a restore of {} that is under way",
                    layout.key
                );
            }
            sleep(POLL).await;
        };
        let scratch = Self {
            writer: writer.clone(),
            layout: layout.clone(),
            _lock: lock,
        };
        scratch.clear().await?;
        Ok(scratch)
    }

    async fn on_host<T: Send + 'static>(
        &self,
        work: impl FnOnce(&HostWriter, &Layout) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let layout = self.layout.clone();
        self.writer
            .blocking(move |writer| work(writer, &layout))
            .await
    }

    /// The restored data directory.
    pub fn data(&self) -> HostPath {
        self.layout.scratch().join("data")
    }

    /// Downloads a backup and checks its hashes. Gives the snapshot's path.
    pub async fn fetch(&self, backup_store: &BackupStore, backup: &Summary) -> Result<HostPath> {
        let path = self.layout.scratch().join("snapshot.db");
        let room = self
            .on_host(|writer, layout| room(writer.host(), layout, 2))
            .await?;
        check_room(
            room,
            backup
                .details
                .as_ref()
                .map_or(backup.size_bytes, |details| details.snapshot_bytes),
        )?;
        let created = path.clone();
        let file = self
            .on_host(move |writer, layout| writer.on(&layout.mount).open_private(&created))
            .await?;
        backup_store.fetch(backup, file, room).await.map(|()| path)
    }

    /// Has kubelet restore the snapshot and start an etcd on the result. Returns when that answers.
    pub async fn serve(&self, scratch_spec: &ScratchSpec) -> Result<Endpoint> {
        let authority = Authority::generate(Timestamp::now())?;
        let spec = LeafSpec {
            common_name: "scratch".to_owned(),
            names: ["localhost", "127.0.0.1"].map(String::from).into(),
            lifetime: Duration::from_secs(86_400),
        };
        let (certificate, key) = authority.issue(&spec, None, Timestamp::now())?;
        let credential = Credential {
            authorities: authority.bundle.pem(),
            identity: certificate + &key,
        };
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        // kubelet is slow to start a pod under the name of one that it has just stopped.
        let name = format!(
            "kubeboot-scratch-{}-{:06x}",
            self.layout.key,
            fastrand::u32(..1 << 24)
        );
        let (manifest, files, source) = (
            pod::manifest(scratch_spec, &name, &self.layout.scratch(), address.port()),
            credential.clone(),
            scratch_spec.source.clone(),
        );
        let size = self.on_host(move |writer, layout| {
            let on_volume = writer.on(&layout.mount);
            on_volume.create_directory(&layout.scratch(), 0o700)?;
            on_volume.write(
                &layout.scratch().join(pod::AUTHORITY),
                files.authorities.as_bytes(),
                PUBLIC,
            )?;
            on_volume.write(
                &layout.scratch().join(pod::IDENTITY),
                files.identity.as_bytes(),
                PRIVATE,
            )?;
            writer.write(&layout.scratch_pod().manifest, manifest.as_bytes(), PUBLIC)?;
            layout.scratch_pod().link(writer)?;
            Ok(writer
                .host()
                .metadata(&source)?
                .map_or(0, |found| found.len()))
        });
        let deadline =
            Instant::now() + POD_TIMEOUT + Duration::from_secs(size.await? / SLOWEST_DISK);
        let endpoint = Endpoint {
            address,
            name: "localhost".to_owned(),
            credential: Some(credential),
        };
        while endpoint.status().await.is_err() {
            let (name, is_late) = (name.clone(), Instant::now() > deadline);
            self.on_host(move |writer, _| check_pod(writer.host(), &name, is_late))
                .await?;
            sleep(POLL).await;
        }
        Ok(endpoint)
    }

    /// Returns once the scratch etcd has let go of its database.
    pub async fn stop(&self) -> Result<()> {
        self.on_host(|writer, layout| layout.scratch_pod().unlink(writer))
            .await?;
        wait_until_released(self.writer.host(), self.data().join(DATABASE)).await
    }

    pub async fn clear(&self) -> Result<()> {
        self.stop().await?;
        self.on_host(|writer, layout| writer.on(&layout.mount).remove_tree(&layout.scratch()))
            .await
    }
}

/// Waits until no etcd has this database open.
pub async fn wait_until_released(host: &Host, database: HostPath) -> Result<()> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    loop {
        let (host, path) = (host.clone(), database.clone());
        if !blocking(move || host.is_locked(&path)).await? {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "an etcd still has {database} open; is kubelet running?"
        );
        sleep(POLL).await;
    }
}

fn check_pod(host: &Host, name: &str, is_late: bool) -> Result<()> {
    let logs = [pod::ETCD_CONTAINER, pod::RESTORE_CONTAINER]
        .map(|container| PodLog::read(host, name, container));
    if let Some(line) = logs.iter().flatten().find_map(PodLog::fatal_line) {
        let is_damage = blames_snapshot(&line);
        return Err(if is_damage {
            Damaged(line).into()
        } else {
            anyhow!("the scratch pod failed: {line}")
        });
    } else if is_late {
        match logs.iter().flatten().find_map(PodLog::last_line) {
            Some(line) => bail!("the scratch pod did not come up; its last words were: {line}"),
            None => bail!(
                "kubelet did not run the pod {name}; is it running, can it pull etcd's image, and does that hold etcdctl (from 3.6, etcdutl)?"
            ),
        }
    }
    Ok(())
}
