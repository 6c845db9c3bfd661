//! The loop that stands in for a cloud, as etcd-manager does when it is given no volume provider.
//!
//! The volume is mounted already, and its file `myid` names the member. The members find each other
//! through a shared directory with a record for each.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    host::{FileEdit, Host, blocking},
    model::{
        ClusterKey, HostPath, Inventory, KopsSpec, LocalVolume, MemberName, MemberSpec,
        PeerAddresses,
    },
    reconcile::{Assessment, Condition, Plan, Planner, Subject, changed, publish},
};

/// In the container.
const RECORDS: &str = "/tmp/discovery";
/// etcd asks for fresh addresses in every pass that misses a peer.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct PeerRecord {
    id: String,
    endpoints: Vec<PeerEndpoint>,
}

#[derive(Serialize, Deserialize)]
struct PeerEndpoint {
    ip: IpAddr,
    port: u16,
}

/// The reading side of the loop.
#[derive(Clone)]
pub struct DirectoryPlanner {
    pub host: Host,
    pub container: Host,
    pub key: ClusterKey,
    pub volume: HostPath,
    pub address: IpAddr,
    pub grpc_port: u16,
    /// The size in kops' spec. The list of members is looked at often until it has that many.
    pub spec: watch::Receiver<Result<KopsSpec, String>>,
    pub inventory: watch::Sender<Option<Inventory>>,
    pub peer_addresses: watch::Sender<Option<PeerAddresses>>,
    pub refresh: Arc<Notify>,
}

/// Fewer members have announced themselves than kops asks for.
#[derive(Debug, thiserror::Error)]
#[error("for {0} members to have a record in {RECORDS}")]
pub struct TooFew(usize);

impl Condition for TooFew {
    fn assess(&self) -> Assessment {
        Assessment::Waiting(None)
    }
}

impl DirectoryPlanner {
    fn own_member(&self) -> Result<MemberName> {
        let path = self.volume.join("myid");
        let text = self.host.read_text(&path)?;
        let text =
            text.with_context(|| format!("{path} does not exist; is the volume mounted?"))?;
        let member = self.key.member_named(text.trim());
        member.with_context(|| format!("{path} must hold {}-MEMBER", self.key.cluster_name()))
    }

    /// A record that is being written, or is another cluster's, is passed over.
    fn announced(&self) -> Result<BTreeMap<MemberName, IpAddr>> {
        let directory = HostPath::new(RECORDS);
        let mut peers = BTreeMap::new();
        for name in self.container.list(&directory)?.unwrap_or_default() {
            if let Some(member) = self.key.member_named(&name)
                && let Some(text) = self.container.read_text(&directory.join(&name))?
                && let Ok(record) = serde_json::from_str::<PeerRecord>(&text)
                && let Some(endpoint) = record.endpoints.first()
            {
                peers.insert(member, endpoint.ip);
            }
        }
        Ok(peers)
    }

    fn announcement(&self, member: &MemberName) -> Result<FileEdit> {
        let id = self.key.etcd_name(member);
        let path = HostPath::new(RECORDS).join(&id);
        let endpoints = vec![PeerEndpoint {
            ip: self.address,
            port: self.grpc_port,
        }];
        let text = serde_json::to_string(&PeerRecord { id, endpoints })?;
        Ok(FileEdit::undiffed(
            path,
            text,
            "the other members find this one by it",
        ))
    }

    fn observe(&self) -> Result<Plan<FileEdit, TooFew>> {
        let member = self.own_member()?;
        let mut peers = self.announced()?;
        let mut plan = Plan::default();
        if peers.insert(member.clone(), self.address) != Some(self.address) {
            plan.act(Subject::Peers, self.announcement(&member)?);
        }
        if let Ok(spec) = &*self.spec.borrow()
            && peers.len() < spec.member_count
        {
            plan.note(Subject::Peers, TooFew(spec.member_count));
        }
        let spec = MemberSpec::new(member, peers.keys().cloned().collect());
        let volume = LocalVolume {
            claims: [(
                self.key.clone(),
                spec.map_err(|problem| anyhow!("{RECORDS}: {problem}"))?,
            )]
            .into(),
            ..LocalVolume::directory(&self.volume, &self.key)?
        };
        let held = [(volume.id.clone(), volume)].into();
        publish(
            &self.peer_addresses,
            Some(PeerAddresses {
                peers,
                ..PeerAddresses::default()
            }),
        );
        publish(
            &self.inventory,
            Some(Inventory {
                held,
                awaited: Vec::new(),
            }),
        );
        Ok(plan)
    }
}

impl Planner for DirectoryPlanner {
    type Action = FileEdit;
    type Condition = TooFew;

    async fn plan(&mut self) -> Result<Plan<FileEdit, TooFew>> {
        self.spec.mark_unchanged();
        let planner = self.clone();
        blocking(move || planner.observe()).await
    }

    async fn triggered(&mut self) {
        tokio::select! {
            () = self.refresh.notified() => sleep(SHORTEST_PAUSE).await,
            () = changed(&mut self.spec) => {}
        }
    }
}
