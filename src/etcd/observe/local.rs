//! What this node knows before it asks anyone.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::Result;

use crate::{
    etcd::{
        decide::{Objection, check_trust, must_ask_first},
        disk::{AdoptionNote, Layout, manager_state, read_disk, read_disk_as, read_revision},
        pod::{Files, read_files},
        state::{Addressing, Desired, DiskState, Record},
    },
    host::Host,
    model::{LocalMember, MemberName, PeerAddresses},
    static_pod::is_listening,
    x509::Trust,
};

/// What is read from the volume and the root disk in one go.
pub struct Stored {
    pub layout: Layout,
    pub disk: DiskState,
    pub files: Files,
    /// From the database file.
    pub revision: Option<i64>,
    /// The volume is not fit to hand back to etcd-manager.
    pub state_is_wrong: bool,
    /// The command that has this member to itself.
    pub handover: Option<&'static str>,
}

impl Stored {
    /// Blocks for as long as the volume does. `assumed` stands in for the volume's record.
    pub fn read(host: &Host, layout: Layout, assumed: Option<&Record>) -> Result<Self> {
        let (layout, disk) = match assumed {
            Some(record) => read_disk_as(host, &layout, record)?,
            None => read_disk(host, &layout)?,
        };
        let correction = match &disk.record {
            Some(record) => manager_state::correction(host, &layout, record)?,
            None => None,
        };
        Ok(Self {
            disk,
            state_is_wrong: correction.is_some(),
            handover: AdoptionNote::pending_command(host, &layout.key)?,
            files: read_files(host, &layout)?,
            revision: read_revision(host, &layout.database()),
            layout,
        })
    }

    fn may_start(&self) -> bool {
        self.files.may_start(&self.layout)
    }

    /// Whether there is a record, and nothing listens on its client port.
    async fn is_stopped(&self) -> bool {
        match &self.disk.record {
            Some(record) => !is_listening(record.addressing.client_port).await,
            None => false,
        }
    }
}

/// This node's member, as its own disks and the other loops show it.
pub struct Local {
    pub member: LocalMember,
    /// `None` until the CA loop has settled the CAs.
    pub trust: Option<Trust>,
    /// `None` until the cloud has answered.
    pub peer_addresses: Option<PeerAddresses>,
    pub stored: Stored,
    /// Its etcd should run and does not, and no agent has let it start since the boot.
    pub is_waking: bool,
    /// A link from before the boot leads to a member that must not run, and has not started yet.
    has_stale_link: bool,
}

impl Local {
    /// Tries etcd's port, where the files leave open whether it runs.
    pub async fn new(
        member: LocalMember,
        trust: Option<Trust>,
        peer_addresses: Option<PeerAddresses>,
        stored: Stored,
    ) -> Self {
        let mut is_waking = false;
        let mut has_stale_link = false;
        if stored.disk.should_run() {
            let was_let_start = stored.may_start() && stored.files.linked_since_boot;
            is_waking = !was_let_start && stored.is_stopped().await;
        } else if stored.may_start() && !stored.files.linked_since_boot {
            has_stale_link = stored.is_stopped().await;
        }
        Self {
            member,
            trust,
            peer_addresses,
            stored,
            is_waking,
            has_stale_link,
        }
    }

    /// Whether kubelet must be kept from starting etcd, even if nobody can be asked.
    pub fn must_unlink_first(&self, address: IpAddr) -> bool {
        let must_ask =
            self.is_waking && must_ask_first(&self.stored.disk, &self.member.spec, address);
        self.stored.may_start() && (must_ask || self.has_stale_link)
    }

    /// Whether kubelet could start etcd from an old link while the peers are being asked.
    pub fn could_start_unasked(&self) -> bool {
        self.is_waking && self.stored.may_start() && self.member.spec.members.len() > 1
    }

    /// Whether the volume has stored that its member is retired.
    pub fn is_retired(&self) -> bool {
        self.stored.disk.is_retired(&self.member.spec.member)
    }

    pub fn check_trust(&self, plain_http: bool) -> Result<(), Objection> {
        check_trust(
            self.stored.disk.record.as_ref(),
            self.trust.as_ref(),
            plain_http,
        )
    }

    /// A member that exists goes on without the cloud. A new one must know where the others are.
    pub fn check_peer_addresses(&self) -> Result<(), Objection> {
        if self.peer_addresses.is_none() && !self.stored.disk.should_run() {
            return Err(Objection::NoPeerAddresses);
        }
        Ok(())
    }
}

/// Whom to ask and how, from the settings and the record together.
pub struct Expected {
    pub desired: Desired,
    /// The record's if there is one, since a cluster keeps what it was bootstrapped with.
    pub addressing: Addressing,
    /// Those of the spec, and those that were last agreed on. A retired member is asked only before
    /// etcd starts.
    pub members: BTreeSet<MemberName>,
}

impl Expected {
    /// `learned` is the addressing of an adopted cluster, as its members have told it.
    pub fn new(local: &Local, mut desired: Desired, learned: Option<&Addressing>) -> Self {
        let mut addressing = learned.unwrap_or(&desired.addressing).clone();
        let spec = &local.member.spec;
        // This disk may be a snapshot from before a retired member's name was used again.
        let mut members = if local.is_waking {
            spec.members.clone()
        } else {
            local.stored.disk.listed_members(spec)
        };
        if let Some(record) = &local.stored.disk.record {
            if learned.is_none() || local.stored.disk.should_run() {
                addressing = record.addressing.clone();
            }
            if let Some(adoption) = &record.adoption {
                adoption.fill(&mut desired.pod);
                desired.inherited = Some(adoption.clone());
            }
            members.extend(record.agreed_members.iter().cloned());
        }
        if addressing.is_by_address() {
            desired.addressing = addressing.clone();
        }
        if !addressing.tls {
            desired.ca = None;
            desired.pod.trust = None;
        }
        Self {
            desired,
            addressing,
            members,
        }
    }
}
