//! This instance's identity, from IMDSv2.

use anyhow::{Context, Result, anyhow};
use aws_config::imds::{Client, client::error::ImdsError};

use crate::cloud::Machine;

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub zone: String,
    pub region: String,
    pub machine: Machine,
}

pub async fn this_instance() -> Result<Instance> {
    let disabled = std::env::var("AWS_EC2_METADATA_DISABLED")
        .is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    anyhow::ensure!(
        !disabled,
        "--cloud aws needs the instance metadata service, but AWS_EC2_METADATA_DISABLED is set"
    );
    let client = Client::builder().max_attempts(1).build();
    let required = async |path: &str| {
        read(&client, path)
            .await?
            .with_context(|| format!("the instance metadata has no {path}"))
    };
    // The first call fetches the token that the others share.
    let id = required("instance-id").await?;
    let (zone, region, hostname, ipv4) = tokio::try_join!(
        required("placement/availability-zone"),
        required("placement/region"),
        read(&client, "local-hostname"),
        read(&client, "local-ipv4"),
    )?;
    let address = match ipv4 {
        Some(address) => address,
        None => required("ipv6").await?,
    };
    let address = address
        .parse()
        .with_context(|| format!("the instance metadata gives the address {address:?}"))?;
    // kubelet registers under the private DNS name or, in newer kops clusters, the instance ID.
    let node_names = hostname.into_iter().chain([id.clone()]).collect();
    Ok(Instance {
        id,
        zone,
        region,
        machine: Machine {
            node_names,
            address,
        },
    })
}

/// The first word of an item: some list several values.
async fn read(client: &Client, path: &str) -> Result<Option<String>> {
    match client.get(format!("/latest/meta-data/{path}")).await {
        Ok(text) => Ok(text.as_ref().split_whitespace().next().map(str::to_owned)),
        Err(ImdsError::ErrorResponse(refusal)) if refusal.response().status().as_u16() == 404 => {
            Ok(None)
        }
        Err(error) => Err(anyhow!(
            "cannot read {path} from the instance metadata service ({}); a container needs the host's network, or a hop limit of 2; \
             with a proxy, set NO_PROXY=169.254.169.254; with no IPv4 address at all, enable its IPv6 endpoint and set AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=IPv6",
            anyhow::Error::new(error).root_cause()
        )),
    }
}
