//! `kubeboot retire`: every etcd cluster first, and then the Node.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use clap::Args;
use futures::future::join_all;
use tracing::{info, warn};

use super::{
    Context, DONE,
    args::{Confirm, Output},
    etcd::observer,
    output,
};
use crate::{
    app::Survey,
    etcd::{Retire, RetireStep, backup::archive::BackupStoreWriter},
    host::HostWriter,
    kubernetes::{ApiAccess, Forbidden, Unavailable, delete_node, find_node},
    model::{ClusterKey, MemberName, NodeIdentity, join},
    reconcile::{Change, Subject},
};

/// A change of etcd's members restarts the API servers, so they may be away for a while.
const WHILE_API_IS_AWAY: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_secs(3))
    .with_max_times(40);

#[derive(Args)]
pub struct RetireArgs {
    /// The master's member name, as `kubeboot etcd members` shows it
    pub member: MemberName,
    #[command(flatten)]
    pub confirm: Confirm,
}

/// One etcd cluster's part of the command.
struct Part {
    key: ClusterKey,
    retire: Retire,
}

pub async fn retire(context: &Context, arguments: RetireArgs) -> Result<u8> {
    let member = &arguments.member;
    let survey = context.survey().await?;
    context.check(&arguments.confirm, &survey)?;
    let api = ApiAccess::new(context.host.clone(), context.settings.kubeconfigs.clone());
    let planned = plan_clusters(&survey, member).await;
    let mut parts = planned.context("nothing was changed")?;
    let chosen = choose_node(&api, &mut parts).await;
    let node = chosen.context("nothing was changed")?;

    let mut progress = Progress {
        context,
        changes: Vec::new(),
    };
    leave_clusters(&survey, &mut parts, &mut progress).await?;
    let mut left_to_do = format!(
        "the agents drop {member} from DNS and from the API's name; switch it off, and take it out \
         of the member list"
    );
    match &node {
        Some(node) => {
            if !remove_node(&api, node, &mut progress).await? {
                left_to_do += &format!(
                    "; a newer Node has its name, so if that is its own: kubectl delete node {}",
                    node.name
                );
            }
        }
        None => {
            left_to_do += "; no Node of it is known, so if there is one: kubectl delete node NAME"
        }
    }
    progress.finish(left_to_do);
    Ok(DONE)
}

/// The clusters that know the member, `main` last. It fails unless every one can do without it.
async fn plan_clusters(survey: &Survey, member: &MemberName) -> Result<Vec<Part>> {
    if let Some(missing) = survey.missing_member() {
        bail!("this master may have further etcd clusters: {missing}");
    }
    let mut keys = Vec::from_iter(survey.keys());
    keys.sort_by_key(ClusterKey::rank);
    let mut plans = Vec::new();
    for key in &keys {
        plans.push(Retire::plan(observer(survey, key)?, member));
    }
    let plans = join_all(plans).await;
    let mut known = Vec::new();
    let mut others = Vec::new();
    for (key, planned) in keys.into_iter().zip(plans) {
        let retire = planned.with_context(|| Subject::Etcd(key.clone()))?;
        if retire.is_known() {
            known.push(Part { key, retire });
        } else {
            others.push(Part { key, retire });
        }
    }

    let address = known.iter().find_map(|part| part.retire.address());
    for Part { key, retire } in others {
        ensure!(
            !known.is_empty(),
            "{member} is not among the members {}",
            join(retire.listed_members(), ", ")
        );
        if let Some(other) = address.and_then(|address| retire.member_at(address)) {
            bail!("that master is {other} in etcd/{key}; change the member lists instead");
        }
    }
    known.reverse();
    Ok(known)
}

/// The Node that an earlier run chose, or else the one at the member's address.
async fn choose_node(api: &ApiAccess, parts: &mut [Part]) -> Result<Option<NodeIdentity>> {
    if let Err(Unavailable::NoKubeconfig(_)) = api.connect().await {
        return Ok(None);
    }
    let mut node = parts.iter().find_map(|part| part.retire.node()).cloned();
    if node.is_none()
        && let Some(address) = parts.iter().find_map(|part| part.retire.address())
        && !parts
            .iter()
            .any(|part| part.retire.has_other_member_at(address))
    {
        let is_alive = parts.iter().any(|part| part.retire.is_alive_at(address));
        let found = patiently("find its Node", || find_node(api, address, is_alive)).await;
        node = found.context(
            "cannot look for its Node; pass a --kubeconfig that may list and delete Nodes, or \
             --kubeconfig none to leave it",
        )?;
    }
    for part in parts {
        part.retire.set_node(node.clone());
    }
    Ok(node)
}

async fn patiently<T, F>(purpose: &str, request: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    request
        .retry(WHILE_API_IS_AWAY)
        .when(|error| !error.is::<Forbidden>())
        .notify(|error, _| info!("node: waiting to {purpose}: {error:#}"))
        .await
}

/// Every cluster is backed up and told before the first loses the member.
async fn leave_clusters(
    survey: &Survey,
    parts: &mut [Part],
    progress: &mut Progress<'_>,
) -> Result<()> {
    for step in RetireStep::IN_ORDER {
        // Each look at a cluster waits for a dead master, so the clusters go side by side. But a
        // master that has left `main` shuts down, so it must have left the others by then.
        let at_once = match step {
            RetireStep::Remove => 1,
            _ => parts.len().max(1),
        };
        for group in parts.chunks_mut(at_once) {
            run_in_each(survey, group, step, progress).await?;
        }
    }
    Ok(())
}

async fn run_in_each(
    survey: &Survey,
    parts: &mut [Part],
    step: RetireStep,
    progress: &mut Progress<'_>,
) -> Result<()> {
    let context = progress.context;
    let mut planned = Vec::new();
    let mut runs = Vec::new();
    for part in parts {
        if let Some(change) = part.retire.describe(step) {
            planned.push((Subject::Etcd(part.key.clone()), change));
            runs.push(run_step(context, survey, part, step));
        }
    }
    let mut outcome = Ok(());
    for ((subject, change), result) in planned.into_iter().zip(join_all(runs).await) {
        match context.journal_failure(&subject, &change, result) {
            Ok(()) => progress.add(&subject, change),
            // As for any change of members, a store that is down must not stop a repair.
            Err(error) if step == RetireStep::Backup => {
                warn!("{subject}: going ahead without a backup: {error:#}");
            }
            Err(error) => outcome = Err(unfinished(error, &subject, &change)),
        }
    }
    outcome
}

async fn run_step(
    context: &Context,
    survey: &Survey,
    part: &mut Part,
    step: RetireStep,
) -> Result<()> {
    if context.dry_run {
        return Ok(());
    }
    let writer = HostWriter::new(context.host.clone());
    match survey.backup_store(&part.key) {
        Some(store) if step == RetireStep::Backup => {
            let store = BackupStoreWriter::new(store, &writer, context.settings.backups.encryption);
            part.retire.back_up(&store).await
        }
        _ => part.retire.run(step, &writer).await,
    }
}

/// False if a newer Node has its name.
async fn remove_node(
    api: &ApiAccess,
    node: &NodeIdentity,
    progress: &mut Progress<'_>,
) -> Result<bool> {
    let context = progress.context;
    let summary = format!("delete the Node {}", node.name);
    let change = Change::new("delete-node", summary, "it has that master's address");
    if !context.dry_run {
        let result = patiently("delete it", || delete_node(api, node)).await;
        let result = context.journal_failure(&Subject::Node, &change, result);
        if !result.map_err(|error| unfinished(error, &Subject::Node, &change))? {
            return Ok(false);
        }
    }
    progress.add(&Subject::Node, change);
    Ok(true)
}

fn unfinished(error: anyhow::Error, subject: &Subject, change: &Change) -> anyhow::Error {
    let summary = &change.summary;
    error.context(format!(
        "{subject}: failed to {summary}; to go on, run this again"
    ))
}

/// Journals each step as it ends. Text is printed at once, and JSON at the end.
struct Progress<'a> {
    context: &'a Context,
    changes: Vec<Change>,
}

impl Progress<'_> {
    fn add(&mut self, subject: &Subject, mut change: Change) {
        let context = self.context;
        context.journal(subject, std::slice::from_ref(&change));
        change.summary = format!("{subject}: {}", change.summary);
        if context.output == Output::Text {
            output::changes(Output::Text, context.dry_run, std::slice::from_ref(&change));
        }
        self.changes.push(change);
    }

    fn finish(mut self, left_to_do: String) {
        if self.context.output == Output::Text {
            return output::print(format_args!("then: {left_to_do}"));
        }
        if let Some(last) = self.changes.last_mut() {
            last.then = Some(left_to_do);
        }
        output::changes(Output::Json, self.context.dry_run, &self.changes);
    }
}
