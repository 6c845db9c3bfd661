//! Switching a member between kubeadm's pod and ours. Each switch can start from wherever a kill
//! has left either.
//!
//! The pod keeps its file's name and its UID, so kubelet sees an update. Were the pod to go, kubelet
//! would wait for an API server that cannot answer without it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use tracing::info;

use super::{
    data,
    foreign::read_kubeadm_manifest,
    kubeadm_pod::{CA, KubeadmPod},
};
use crate::{
    etcd::{
        discover::spec_text,
        disk::{AdoptionNote, DATABASE, Layout, RECORDS, SPECS, kubeadm_manifest, write},
        pod::{self, CONFIG, Credentials, FILES_IN_POD, PAUSED, RestartPod},
        scratch::wait_until_released,
    },
    host::{FileEdit, HostWriter, PRIVATE, PUBLIC, blocking},
    model::{DIRECTORY_MARKER, HostPath, MemberSpec},
    static_pod::RunningPod,
    x509::{Authority, LeafSpec},
};

/// kubeadm renews no certificate of an etcd that it takes for external.
const LEAST_VALIDITY: SignedDuration = SignedDuration::from_hours(30 * 24);
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// One member, with both of its homes.
#[derive(Clone)]
pub struct Switch {
    pub writer: HostWriter,
    pub layout: Layout,
    pub note: AdoptionNote,
}

impl Switch {
    async fn on_host(&self, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) -> Result<()> {
        let switch = self.clone();
        blocking(move || work(&switch)).await
    }

    pub async fn pod(&self) -> Result<RunningPod> {
        let found = RunningPod::find(&self.writer, &self.layout.key.cluster_name()).await;
        found.context("etcd's pod cannot be found; are kubelet and the container runtime running?")
    }

    /// Returns once kubelet has been asked to start our etcd.
    pub async fn to_kubeboot(&self, credentials: Credentials) -> Result<()> {
        let Self {
            writer,
            layout,
            note,
        } = self;
        let record = &note.record;
        let running = self.pod().await?;
        self.on_host(move |switch| switch.write_our_files(&credentials))
            .await?;
        let edit =
            |path, text| FileEdit::undiffed(path, text, "the member is adopted").on(&layout.mount);
        let manifest = edit(layout.manifest(), pod::manifest(record, layout));
        // Our pod comes first in its paused form, so that no etcd runs while the data moves.
        running.write(writer, &manifest).await?;
        self.on_host(|switch| switch.layout.pod().link(&switch.writer))
            .await?;
        self.move_data(&running, note.data_directory.clone(), layout.data())
            .await?;
        let restart = RestartPod {
            manifest,
            config: Some(edit(
                layout.pod_files().join(CONFIG),
                pod::config(record, true),
            )),
            in_place: true,
            client_port: record.addressing.client_port,
        };
        pod::restart(writer, layout, restart).await
    }

    /// Fails unless the container is of the manifest that is meant to run, and has kubelet make another.
    /// kubelet may start one from the earlier manifest, and replaces it only for another name or image.
    pub async fn check_container(&self, is_ours: bool) -> Result<()> {
        let running = self.pod().await?;
        let has_our_files = running.has_mount(FILES_IN_POD).await?;
        if has_our_files.context("kubelet has not started etcd; see its log")? == is_ours {
            return Ok(());
        }
        info!("stopping an etcd that kubelet started from the earlier manifest");
        running.stop().await?;
        bail!("kubelet keeps starting etcd from the earlier manifest")
    }

    fn write_our_files(&self, credentials: &Credentials) -> Result<()> {
        let Self { layout, note, .. } = self;
        let volume = self.writer.on(&layout.mount);
        let spec = MemberSpec {
            member: note.record.member.clone(),
            members: note.record.agreed_members.clone(),
        };
        if layout.mount.volume.is_unlisted() {
            volume.write(&layout.mount.path.join(DIRECTORY_MARKER), b"", PUBLIC)?;
        }
        write::adopt(&volume, layout, &note.record)?;
        volume.write(&layout.spec(), spec_text(&spec)?.as_bytes(), PUBLIC)?;
        volume.create_directory(&layout.data(), 0o700)?;
        credentials.write(&volume, &layout.pod_files())?;
        self.pause()
    }

    fn pause(&self) -> Result<()> {
        let path = self.layout.pod_files().join(CONFIG);
        self.writer
            .on(&self.layout.mount)
            .write(&path, PAUSED.as_bytes(), PUBLIC)
    }

    async fn move_data(&self, running: &RunningPod, from: HostPath, to: HostPath) -> Result<()> {
        running.stop().await?;
        let database = from.join(DATABASE);
        wait_until_released(self.writer.host(), database.clone()).await?;
        let moved = move |writer: &HostWriter| {
            // An etcd that a slow kubelet still starts from the old manifest waits for this lock.
            let mut lock = None;
            if writer.host().exists(&database)? {
                lock = Some(
                    writer
                        .try_lock(&database)?
                        .context("etcd has started again")?,
                );
            }
            data::move_member(writer, &from, &to)?;
            Ok(lock)
        };
        let _lock = self.writer.blocking(moved).await?;
        running.stop().await
    }

    /// Returns once kubelet has kubeadm's manifest.
    pub async fn to_kubeadm(&self) -> Result<()> {
        let is_done = self
            .writer
            .blocking(|writer| read_kubeadm_manifest(writer.host()))
            .await?
            .is_some();
        if is_done {
            return Ok(());
        }
        let Self {
            writer,
            layout,
            note,
        } = self;
        let running = self.pod().await?;
        self.on_host(Self::prepare_for_kubeadm).await?;
        self.move_data(&running, layout.data(), note.data_directory.clone())
            .await?;
        // `kubeadm upgrade` waits for the UID to change, so one that it would make itself is not fixed.
        let text = if note.pod_uid.as_deref() == Some(running.uid()) {
            note.manifest.clone()
        } else {
            running.as_update(&note.manifest)?
        };
        writer
            .blocking(move |writer| writer.write(&kubeadm_manifest(), text.as_bytes(), PRIVATE))
            .await
    }

    fn prepare_for_kubeadm(&self) -> Result<()> {
        let pod = KubeadmPod::parse(&kubeadm_manifest(), &self.note.manifest)?;
        for (certificate, key) in [
            ("cert-file", "key-file"),
            ("peer-cert-file", "peer-key-file"),
        ] {
            self.renew(&pod.path(certificate)?, &pod.path(key)?)?;
        }
        self.writer
            .create_directory(&self.note.data_directory, 0o700)?;
        self.pause()
    }

    /// Issues one of kubeadm's certificates for etcd, unless it has some time left.
    fn renew(&self, certificate: &HostPath, key: &HostPath) -> Result<()> {
        let read =
            |path: &HostPath| anyhow::Ok(self.writer.host().read_text(path)?.unwrap_or_default());
        let [ca, ca_key] = ["crt", "key"].map(|ending| HostPath::new(&format!("{CA}.{ending}")));
        let authority = Authority::parse(&read(&ca)?, &read(&ca_key)?).context(CA)?;
        let identity = format!("{}\n{}", read(certificate)?, read(key)?);
        let now = Timestamp::now();
        if authority
            .verify(&identity, now + LEAST_VALIDITY, None)
            .is_ok()
        {
            return Ok(());
        }
        let (addressing, member) = (&self.note.record.addressing, &self.note.record.member);
        let name = addressing.etcd_name(member);
        let mut names = BTreeSet::from(["localhost", "127.0.0.1", "::1"].map(String::from));
        names.extend([name.clone(), addressing.url_host(member)]);
        let spec = LeafSpec {
            common_name: name,
            names,
            lifetime: CERTIFICATE_LIFETIME,
        };
        let (new_certificate, new_key) = authority.issue(&spec, Some(&identity), now)?;
        self.writer.write(key, new_key.as_bytes(), PRIVATE)?;
        self.writer
            .write(certificate, new_certificate.as_bytes(), PUBLIC)
    }

    /// Removes all that would make the agent take the volume for a member's. Old data stays.
    pub async fn remove_our_files(&self) -> Result<()> {
        self.on_host(|Self { writer, layout, .. }| {
            let volume = writer.on(&layout.mount);
            writer.remove(&layout.link_stamp())?;
            volume.remove(&layout.manifest())?;
            volume.remove(&layout.spec())?;
            volume.remove_tree(&layout.home())?;
            data::remove_stopper(&volume, &layout.data())?;
            if layout.mount.volume.is_unlisted() {
                volume.remove(&layout.mount.path.join(DIRECTORY_MARKER))?;
            }
            for directory in [RECORDS, "kubeboot", SPECS, "k8s.io/manifests", "k8s.io"] {
                let path = layout.mount.path.join(directory);
                if writer
                    .host()
                    .list(&path)?
                    .is_some_and(|names| names.is_empty())
                {
                    volume.remove_tree(&path)?;
                }
            }
            Ok(())
        })
        .await
    }
}
