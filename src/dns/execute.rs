//! Writing the hosts files and the zone.

use anyhow::{Context, Result};

use super::{
    actions::DnsAction,
    etcd_hosts::write_copy,
    hosts::{self, HostsFile},
    zone::{ZoneWriter, publish_by_zone},
};
use crate::{
    host::{HostWriter, PUBLIC},
    model::HostPath,
    reconcile::{Executor, Outcome},
};

/// The writing side of the DNS loop.
pub struct DnsExecutor {
    pub writer: HostWriter,
    /// `None` where kubeboot keeps no zone.
    pub zone: Option<Box<dyn ZoneWriter>>,
}

impl Executor<DnsAction> for DnsExecutor {
    async fn execute(&self, action: &DnsAction) -> Result<Outcome> {
        match action.clone() {
            DnsAction::WriteHosts {
                old,
                new,
                with_copy,
            } => {
                self.writer
                    .blocking(move |writer| write_hosts(writer, old.as_ref(), &new, with_copy))
                    .await?;
            }
            DnsAction::CopyHosts(content) => {
                self.writer
                    .blocking(move |writer| write_copy(writer, &content))
                    .await?;
            }
            DnsAction::Publish(changes) | DnsAction::Delete(changes) => {
                let zone = self.zone.as_deref().context("no zone is set")?;
                publish_by_zone(zone, &changes).await?;
            }
        }
        Ok(Outcome::Done)
    }
}

/// Each of the two files is written even if the other cannot be.
fn write_hosts(
    writer: &HostWriter,
    old: Option<&HostsFile>,
    new: &HostsFile,
    with_copy: bool,
) -> Result<()> {
    let copied = if with_copy {
        write_copy(writer, new)
    } else {
        Ok(())
    };
    let path = HostPath::new(hosts::PATH);
    match old {
        Some(old) => writer.rewrite_in_place(&path, &old.0, &new.0)?,
        None => writer.write(&path, &new.0, PUBLIC)?,
    }
    copied
}
