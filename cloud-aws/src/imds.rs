//! This instance's identity, from IMDSv2.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use aws_config::imds::{Client, client::error::ImdsError};

/// What the metadata service says of this instance.
#[derive(Clone, Debug)]
pub struct InstanceMetadata {
    /// Such as `i-0123`.
    pub id: String,
    /// Its availability zone.
    pub zone: String,
    /// The region of that zone.
    pub region: String,
    /// Its private DNS name.
    pub hostname: Option<String>,
    /// Its private IPv4 address, or else its IPv6 address.
    pub address: IpAddr,
}

/// Asks the metadata service, unless `AWS_EC2_METADATA_DISABLED` forbids that.
pub async fn this_instance() -> Result<InstanceMetadata> {
    let disabled = std::env::var("AWS_EC2_METADATA_DISABLED")
        .is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    ensure!(
        !disabled,
        "--cloud aws needs the instance metadata service, but AWS_EC2_METADATA_DISABLED is set"
    );
    let client = Client::builder().max_attempts(1).build();
    // The first call fetches the token that the others share.
    let id = require(&client, "instance-id").await?;
    let (zone, region, hostname, ipv4) = tokio::try_join!(
        require(&client, "placement/availability-zone"),
        require(&client, "placement/region"),
        read(&client, "local-hostname"),
        read(&client, "local-ipv4"),
    )?;
    let address = match ipv4 {
        Some(address) => address,
        None => require(&client, "ipv6").await?,
    };
    let address = address
        .parse()
        .with_context(|| format!("the instance metadata gives the address {address:?}"))?;
    Ok(InstanceMetadata {
        id,
        zone,
        region,
        hostname,
        address,
    })
}

async fn require(client: &Client, path: &str) -> Result<String> {
    let value = read(client, path).await?;
    value.with_context(|| format!("the instance metadata has no {path}"))
}

/// The first word of an item: some list several values.
async fn read(client: &Client, path: &str) -> Result<Option<String>> {
    match client.get(format!("/latest/meta-data/{path}")).await {
        Ok(text) => Ok(text.as_ref().split_whitespace().next().map(str::to_owned)),
        Err(ImdsError::ErrorResponse(refusal)) if refusal.response().status().as_u16() == 404 => {
            Ok(None)
        }
        Err(error) => Err(anyhow!(
            "cannot read {path} from the instance metadata service ({}); \
             a container needs the host's network, or a hop limit of 2; \
             with a proxy, set NO_PROXY=169.254.169.254; \
             with no IPv4 address at all, enable its IPv6 endpoint and set \
             AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=IPv6",
            anyhow::Error::new(error).root_cause()
        )),
    }
}
