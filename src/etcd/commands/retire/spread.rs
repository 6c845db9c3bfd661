//! Telling the agents how far a retirement has come.

use std::{net::IpAddr, time::Duration};

use anyhow::{Result, ensure};
use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::{POLL, Retire};
use crate::{
    etcd::{
        disk::write,
        peer::ReportRequest,
        state::{Retirement, RetirementStage},
    },
    host::HostWriter,
    model::{MemberName, join},
};

/// After this, the command looks again at who is there to be told.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(20);

impl Retire {
    /// Stores the stage on our volume, and waits until the other agents have taken it from there.
    pub(super) async fn spread(&self, stage: RetirementStage, writer: &HostWriter) -> Result<()> {
        let layout = self.seen.layout.clone();
        let reached = Retirement {
            stage,
            ..self.retirement.clone()
        };
        let store = move |writer: &HostWriter| {
            write::edit_departures(writer, &layout, |stored| stored.merge(&[reached]))
        };
        writer.blocking(store).await?;

        // A master that is down hears of it when it is back, before it does anything else.
        let mut behind = self.seen.addresses();
        behind.retain(|member, _| self.seen.view.report(member).is_some());
        if self.was_answering
            && let Some(address) = self.retirement.address
        {
            behind.insert(self.retirement.member.clone(), address);
        }
        let deadline = Instant::now() + SPREAD_TIMEOUT;
        let key = &self.observer.key;
        info!(
            "etcd/{key}: waiting for the agents of {}",
            join(behind.keys(), ", ")
        );
        loop {
            let asked = behind
                .iter()
                .map(|(member, address)| self.has_heard(member, *address, stage));
            let mut answers = join_all(asked).await.into_iter();
            behind.retain(|_, _| answers.next() != Some(true));
            if behind.is_empty() {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "these agents have not stored it, so see `kubeboot status` there: {}",
                join(behind.keys(), ", ")
            );
            sleep(POLL).await;
        }
    }

    /// Whether that agent has stored the stage. The question makes it look at once.
    async fn has_heard(
        &self,
        member: &MemberName,
        address: IpAddr,
        stage: RetirementStage,
    ) -> bool {
        let request = ReportRequest {
            report: None,
            claim: Some(self.seen.view.own.clone()),
            waiting: true,
        };
        let Ok(reply) = self.seen.peer_client.ask(member, address, &request).await else {
            // The master that is leaving may be switched off at any time.
            return *member == self.retirement.member;
        };
        let theirs = reply.report.retirements.unwrap_or_default();
        let mut known = theirs.known.iter();
        theirs.is_retired || known.any(|it| it.is_same_as(&self.retirement) && it.stage >= stage)
    }
}
