//! The adapters for EC2 and Route 53. The clients themselves are in the crate `cloud-aws`.

mod devices;
mod ec2;
mod labels;
mod route53;
mod wording;

use std::sync::Arc;

use anyhow::Result;
use ec2::Ec2Cloud;
use kubeboot_cloud_aws::{Ec2, Route53, Session, this_instance};
use kubeboot_rest::Context;
use kubeboot_store::Connector;
use route53::Route53Zone;

use super::Cloud;
use crate::{dns::Zone, model::DnsName};

/// Asks the metadata service which instance this is. The connector has that instance's role.
pub async fn connect(context: Context) -> Result<(Arc<dyn Cloud>, Connector)> {
    let metadata = this_instance().await?;
    let connector = Connector::on_ec2(&metadata.region, context).at_address(metadata.address);
    let client = Ec2::new(&Session::new(&connector).await);
    Ok((Arc::new(Ec2Cloud::new(client, metadata)), connector))
}

/// With neither a zone's name nor its ID, each record goes in the nearest zone above it.
pub async fn zone(
    connector: &Connector,
    name: Option<DnsName>,
    id: Option<String>,
) -> Result<Arc<dyn Zone>> {
    let client = Route53::new(&Session::new(connector).await);
    Ok(Arc::new(Route53Zone::new(client, name, id)))
}
