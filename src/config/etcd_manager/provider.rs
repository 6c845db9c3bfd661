//! What `--volume-provider` and the flags for tags say of the cloud and the cluster.

use anyhow::{Result, bail, ensure};

use super::ManagerFlags;
use crate::{
    config::values::CloudKind,
    model::{ClusterKey, DnsName},
};

/// The tags that have the cluster's name in their key: AWS's and Azure's.
const OWNER_PREFIXES: [&str; 2] = ["kubernetes.io/cluster/", "kubernetes.io_cluster_"];
/// Those that have it as their value. GCE and DigitalOcean put dashes for its dots.
const OWNER_KEYS: [&str; 3] = [
    "KubernetesCluster",
    "k8s-io-cluster-name",
    "kops.k8s.io/cluster",
];

impl ManagerFlags {
    pub(super) fn cloud(&self) -> Result<CloudKind> {
        const WAY_BACK: &str = "nothing was changed, so set the image back";
        ensure!(
            self.static_config.is_none(),
            "kubeboot cannot stand in for etcd-manager with --static-config; {WAY_BACK}"
        );
        Ok(match self.volume_provider.as_deref().unwrap_or_default() {
            "" => CloudKind::Metal,
            "aws" => CloudKind::Aws,
            "azure" => CloudKind::Azure,
            "do" => CloudKind::DigitalOcean,
            "gce" => CloudKind::Gce,
            "hetzner" => CloudKind::Hetzner,
            "openstack" => CloudKind::OpenStack,
            other => bail!(
                "--volume-provider is {other:?}, and kubeboot stands in for etcd-manager only on \
                 aws, azure, do, gce, hetzner and openstack; {WAY_BACK}"
            ),
        })
    }

    /// The adapters know kops' labels by themselves, so any other would be ignored.
    pub(super) fn check_name_tag(&self, cloud: CloudKind, key: &ClusterKey) -> Result<()> {
        let Some(given) = &self.volume_name_tag else {
            return Ok(());
        };
        let expected = match cloud {
            CloudKind::Aws | CloudKind::OpenStack | CloudKind::Metal => {
                format!("k8s.io/etcd/{key}")
            }
            CloudKind::Azure => format!("k8s.io_etcd_{key}"),
            CloudKind::DigitalOcean => format!("etcdCluster-{key}"),
            CloudKind::Gce => format!("k8s-io-etcd-{key}"),
            // Its value is the group, which the server's own label gives too.
            CloudKind::Hetzner => "kops.k8s.io/instance-group".to_owned(),
        };
        ensure!(
            given.split('=').next() == Some(&expected),
            "--volume-name-tag must be {expected}, to agree with --cluster-name and --volume-provider"
        );
        Ok(())
    }

    /// The tag's, or else the one in kops' suffix. That also gives the dots that a tag has lost.
    pub(super) fn cluster_id(&self) -> DnsName {
        let in_tag = self.volume_tag.iter().find_map(|tag| owner(tag));
        let in_suffix = self.dns_suffix.as_str().strip_prefix("internal.");
        let name = match (in_tag, in_suffix) {
            (Some(dashed), Some(whole)) if whole.replace('.', "-") == dashed => in_suffix,
            _ => in_tag.or(in_suffix),
        };
        let parsed = name.and_then(|name| name.parse().ok());
        parsed.unwrap_or(self.dns_suffix.clone())
    }
}

fn owner(tag: &str) -> Option<&str> {
    let (key, value) = tag.split_once('=').unwrap_or((tag, ""));
    if OWNER_KEYS.contains(&key) {
        return Some(value);
    }
    OWNER_PREFIXES.iter().find_map(|it| key.strip_prefix(it))
}
