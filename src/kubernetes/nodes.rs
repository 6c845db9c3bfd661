//! Finding and deleting the Node of a master that is retired.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api,
    api::{DeleteParams, ListParams, Preconditions},
};
use tokio::time::timeout;

use super::{ApiAccess, api_error};
use crate::{model::NodeIdentity, static_pod::APP_LABEL};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const PAGE_SIZE: u32 = 200;

/// A refusal that waiting does not mend.
#[derive(Debug, thiserror::Error)]
#[error("the API server says: {0}")]
pub struct Forbidden(String);

async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let reply = timeout(REQUEST_TIMEOUT, request).await;
    match reply.context("the API server does not answer")? {
        Err(kube::Error::Api(status)) if [401, 403].contains(&status.code) => {
            Err(Forbidden(status.message).into())
        }
        reply => reply.map_err(api_error),
    }
}

/// The Node of the master that was last seen at `address`. `None` if several may be.
///
/// A dead master's address may have passed to another machine, so unless `is_alive` only a Node
/// with a mirror pod of etcd counts.
pub async fn find_node(
    api: &ApiAccess,
    address: IpAddr,
    is_alive: bool,
) -> Result<Option<NodeIdentity>> {
    let client = api.connect().await?.client;
    let nodes = Api::<Node>::all(client.clone());
    let mut found = Vec::new();
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = answer(nodes.list(&params)).await?;
        found.extend(page.items.into_iter().filter(|it| has_address(it, address)));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            break;
        }
    }
    if !is_alive {
        let masters = nodes_with_etcd(Api::namespaced(client, "kube-system")).await?;
        found.retain(|node| masters.contains(&node.metadata.name));
    }
    if found.len() > 1 {
        return Ok(None);
    }
    Ok(found.pop().and_then(identity))
}

async fn nodes_with_etcd(pods: Api<Pod>) -> Result<BTreeSet<Option<String>>> {
    let mut names = BTreeSet::new();
    // A pod that was adopted in place keeps kubeadm's labels.
    for label in [APP_LABEL, "component"] {
        let params = ListParams::default().labels(&format!("{label}=etcd"));
        for pod in answer(pods.list(&params)).await? {
            names.insert(pod.spec.and_then(|spec| spec.node_name));
        }
    }
    Ok(names)
}

fn has_address(node: &Node, address: IpAddr) -> bool {
    let listed = node.status.as_ref().and_then(|it| it.addresses.as_ref());
    let mut addresses = listed.into_iter().flatten();
    addresses.any(|it| it.address.parse() == Ok(address))
}

fn identity(node: Node) -> Option<NodeIdentity> {
    Some(NodeIdentity {
        name: node.metadata.name?,
        uid: node.metadata.uid?,
    })
}

/// Deletes that very Node. False if another has been registered under its name, and stays.
pub async fn delete_node(api: &ApiAccess, node: &NodeIdentity) -> Result<bool> {
    let nodes = Api::<Node>::all(api.connect().await?.client);
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: Some(node.uid.clone()),
        resource_version: None,
    });
    let delete = async {
        match nodes.delete(&node.name, &params).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            reply => reply.map(|_| true),
        }
    };
    answer(delete).await
}
