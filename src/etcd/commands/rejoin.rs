//! `kubeboot etcd rejoin`. It may be run again if it is cut short.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::time::timeout;

use crate::{
    etcd::{
        Inspection,
        client::{Admin, Endpoint},
        decide::{check_not_displaced, check_rejoin},
        disk::{Layout, write},
        observe::Observation,
        peer::PeerClient,
        pod::pause,
        scratch::wait_until_released,
        state::{DataState, Id, Record, Report},
    },
    host::HostWriter,
    reconcile::Change,
    static_pod::has_stopped_within,
};

const DEPARTURE_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// Gives up this member and its data. The agent then joins afresh.
#[derive(Clone)]
pub struct Rejoin {
    layout: Layout,
    record: Option<Record>,
    client_port: u16,
    /// The cluster that the agent will join.
    cluster_id: Id,
    /// The name under which the data is kept.
    old_data: String,
    departure: Option<Departure>,
    peer_client: PeerClient,
    report: Report,
}

/// The removal of a serving voter from the member list, before it stops.
///
/// etcd orders such changes, so running the command on several masters at once cannot cost the
/// quorum.
#[derive(Clone)]
struct Departure {
    cluster_id: Id,
    own_id: Id,
    own_endpoint: Endpoint,
    /// A healthy voter, which takes over as leader and carries out the removal.
    successor_id: Id,
    successor_endpoint: Endpoint,
}

impl Departure {
    /// `None` if the member is to stop while it is still listed.
    fn plan(seen: &Observation) -> Option<Self> {
        let Observation {
            view, endpoints, ..
        } = seen;
        if !view.is_healthy(view.me()) || view.sides.is_split() {
            return None;
        }
        // etcd would refuse the removal. A voter that our wrong data keeps down can start only
        // once we have stopped.
        if !view.can_do_without(view.me()) {
            return None;
        }
        let quorum = view.quorum.as_ref()?;
        let successor = quorum
            .members
            .keys()
            .find(|member| *member != view.me() && view.is_healthy(member))?;
        Some(Self {
            cluster_id: quorum.cluster_id,
            own_id: quorum.id_of(view.me())?,
            own_endpoint: endpoints.get(view.me())?.clone(),
            successor_id: quorum.id_of(successor)?,
            successor_endpoint: endpoints.get(successor)?.clone(),
        })
    }

    async fn run(&self) -> Result<()> {
        // This does nothing unless our member leads.
        Admin::connect(&self.own_endpoint, self.cluster_id)
            .await?
            .move_leader(self.successor_id)
            .await?;
        Admin::connect(&self.successor_endpoint, self.cluster_id)
            .await?
            .remove_serving(self.own_id)
            .await
    }
}

impl Rejoin {
    /// Checks that the command may run. It writes nothing.
    pub fn plan(inspection: Inspection) -> Result<Self> {
        let seen = inspection.seen;
        let departure = Departure::plan(&seen);
        let view = seen.view;
        check_not_displaced(&view).map_err(anyhow::Error::msg)?;
        ensure!(
            view.disk.has_files,
            "this member holds no data, so its agent joins by itself: see kubeboot status"
        );
        Ok(Self {
            cluster_id: check_rejoin(&view).map_err(anyhow::Error::msg)?,
            client_port: view.own.addressing.client_port,
            old_data: seen.layout.name_for_old_data(Timestamp::now()),
            record: view.disk.record,
            layout: seen.layout,
            departure,
            peer_client: seen.peer_client,
            report: view.own,
        })
    }

    /// What [`Self::run`] does, in words.
    pub fn describe(&self) -> Change {
        let summary = format!(
            "stop this member, and move {} to {}",
            self.layout.data(),
            self.old_data
        );
        let effect = match self.departure {
            Some(_) => "it is removed from the member list first",
            None => "writes that only this data holds leave the cluster",
        };
        Change::new("rejoin", summary, format!("the operator says so; {effect}")).then(format!(
            "the agent joins cluster {}; to follow it: kubeboot status --wait",
            self.cluster_id
        ))
    }

    /// Retires the member, waits for its etcd to stop, and moves its data aside.
    pub async fn run(&self, writer: &HostWriter) -> Result<()> {
        if let Some(departure) = &self.departure {
            let departed = timeout(DEPARTURE_TIMEOUT, departure.run())
                .await
                .context("timed out")
                .flatten();
            departed.context(
                "this member could not leave the member list, so its data stays; run this again",
            )?;
        }
        let rejoin = self.clone();
        writer
            .blocking(move |writer| write::retire(writer, &rejoin.layout, rejoin.record.as_ref()))
            .await?;
        // The record goes first, or the agent would start etcd again.
        if self.record.is_some() {
            pause(writer, &self.layout).await?;
        }
        // Wake the agent, or `status` would go on saying `ok` until the next sync.
        let report = Report {
            data: DataState::Other,
            ..self.report.clone()
        };
        self.peer_client.wake_own_agent(report).await;
        ensure!(
            has_stopped_within(STOP_TIMEOUT, self.client_port).await,
            "etcd did not stop; start kubelet, and run this again"
        );
        wait_until_released(writer.host(), self.layout.database()).await?;
        let rejoin = self.clone();
        writer
            .blocking(move |writer| {
                write::move_retired_data(writer, &rejoin.layout, &rejoin.old_data)
            })
            .await
    }
}
