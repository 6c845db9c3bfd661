//! protokube's flags that kubeboot has no setting for.

use clap::Args;

use super::{
    Fragment,
    values::{List, Switch},
};
use crate::model::join;

#[derive(Args, Clone, Debug, Default)]
pub struct ProtokubeFlags {
    #[arg(long, global = true, hide = true)]
    zone: Vec<List<String>>,
    #[arg(long, global = true, hide = true)]
    manage_etcd: Option<Switch>,
    #[arg(long, global = true, hide = true)]
    initialize_rbac: Option<Switch>,
    #[arg(long, global = true, hide = true)]
    remove_dns_names: Option<String>,
    #[arg(long, global = true, hide = true, aliases = ["gossip-protocol", "gossip-secret", "gossip-seed", "gossip-listen-secondary", "gossip-protocol-secondary", "gossip-secret-secondary"])]
    gossip_listen: Vec<String>,
    #[arg(long, global = true, hide = true)]
    bootstrap_master_node_labels: Option<Switch>,
    #[arg(long, global = true, hide = true)]
    tls_auth: Option<Switch>,
    #[arg(long, global = true, hide = true)]
    dns_update_interval: Option<String>,
    #[arg(long, global = true, hide = true)]
    etcd_backup_image: Option<String>,
    #[arg(long, global = true, hide = true, alias = "alsologtostderr")]
    logtostderr: Option<Switch>,
}

impl ProtokubeFlags {
    /// Carries over what has a counterpart, and gives a warning for each flag that no longer has a job.
    pub fn apply(self, settings: &mut Fragment) -> Result<Vec<String>, String> {
        let is = |switch: Option<Switch>, value| switch.is_some_and(|switch| switch.0 == value);
        let refusals = [
            (
                !self.gossip_listen.is_empty(),
                "kubeboot has no gossip, so the --gossip-* flags cannot work: use --dns hosts, with --dns-api-name for the API's name",
            ),
            (
                is(self.manage_etcd, false) && !is(settings.master, false),
                "--manage-etcd=false: a kubeboot master always manages etcd; to leave that to etcd-manager, run `channels apply channel --interval` instead",
            ),
            (
                self.remove_dns_names
                    .as_ref()
                    .is_some_and(|names| !names.is_empty()),
                "--remove-dns-names: kubeboot deletes no records; delete them from the zone yourself",
            ),
        ];
        let refused = join(
            refusals
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, refusal)| refusal),
            "\n",
        );
        if !refused.is_empty() {
            return Err(refused);
        }
        // Each is NAME, */ID or NAME/ID, and * leaves that part open.
        let zones: Vec<_> = self
            .zone
            .into_iter()
            .flat_map(|list| list.0)
            .filter(|zone| !["*", "*/*"].contains(&zone.as_str()))
            .collect();
        match &zones[..] {
            [] => {}
            [zone] => {
                let (name, id) = zone.split_once('/').unwrap_or((zone, "*"));
                let name = Some(name)
                    .filter(|name| *name != "*")
                    .map(str::parse)
                    .transpose()
                    .map_err(|problem| format!("--zone: {problem}"))?;
                settings.dns_zone_name = settings.dns_zone_name.take().or(name);
                settings.dns_zone_id = settings
                    .dns_zone_id
                    .take()
                    .or(Some(id.to_owned()).filter(|id| id != "*"));
            }
            _ => {
                return Err(
                    "--zone names several zones; name one, or none to use the longest that matches"
                        .to_owned(),
                );
            }
        }
        let idle = [
            (
                self.manage_etcd.is_some(),
                "--manage-etcd",
                "masters, and only they, manage etcd",
            ),
            (
                self.initialize_rbac.is_some(),
                "--initialize-rbac",
                "roles belong in an addon of --channels",
            ),
            (
                self.bootstrap_master_node_labels.is_some(),
                "--bootstrap-master-node-labels",
                "a master gets the labels of --node-labels",
            ),
            (
                self.tls_auth.is_some(),
                "--tls-auth",
                "with TLS, clients always need a certificate",
            ),
            (
                self.dns_update_interval.is_some(),
                "--dns-update-interval",
                "names are written as soon as they differ",
            ),
            (
                self.etcd_backup_image.is_some(),
                "--etcd-backup-image",
                "the agent takes backups itself",
            ),
            (
                self.logtostderr.is_some(),
                "--logtostderr",
                "logs always go to standard error",
            ),
        ];
        Ok(idle
            .into_iter()
            .filter(|(given, ..)| *given)
            .map(|(_, flag, why)| format!("{flag} is ignored: {why}"))
            .collect())
    }
}
