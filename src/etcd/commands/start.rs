//! `kubeboot etcd start`. It may be run again if it is cut short.

use anyhow::{Result, bail};

use super::Inspection;
use crate::{
    etcd::{
        decide::check_start,
        disk::{Layout, write},
        state::Id,
    },
    host::HostWriter,
    reconcile::Change,
};

/// Lets this member start without confirmation from the others, until the next boot.
pub struct Start {
    layout: Layout,
    member_id: Id,
    reason: String,
}

impl Start {
    /// Checks that the command may run. It writes nothing.
    pub fn plan(inspection: &Inspection) -> Result<Self> {
        let seen = &inspection.seen;
        let reason = check_start(&seen.view).map_err(anyhow::Error::msg)?;
        let Some(record) = &seen.view.disk.record else {
            bail!("this node holds no member");
        };
        Ok(Self {
            layout: seen.layout.clone(),
            member_id: record.member_id,
            reason,
        })
    }

    /// What [`Self::run`] does, in words.
    pub fn describe(&self) -> Change {
        Change::new(
            "start",
            "let this member start without the others' word",
            &self.reason,
        )
        .then("the agent starts etcd; if the others turn out to serve too, that is a split")
    }

    /// Leaves the confirmation for the agent, which starts etcd.
    pub async fn run(&self, writer: &HostWriter) -> Result<()> {
        let layout = self.layout.clone();
        let id = self.member_id;
        writer
            .blocking(move |writer| write::confirm_start(writer, &layout, id))
            .await
    }
}
