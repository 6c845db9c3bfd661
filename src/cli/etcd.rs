//! `kubeboot etcd …`. These observe the cluster themselves, so they need no running agent.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail};
use futures::future::{join_all, try_join_all};
use serde_json::json;

use super::{
    Context, DONE, FAILED,
    args::{Confirm, Output},
    backup,
    etcd_args::EtcdCommand,
    output::{self, FORMAT_VERSION, print},
    reader::ReaderArgs,
};
use crate::{
    app::Survey,
    etcd::{
        ClusterMembers, EtcdExecutor, Inspection, MemberList, MemberRow, Observer, Rejoin, Request,
        Start,
    },
    host::HostWriter,
    model::{ClusterKey, MemberName, join},
    reconcile::{Action, Change, Executor, Finding, Subject},
};

/// The heading of `kubeboot etcd members`.
const MEMBER_COLUMNS: [&str; 9] = [
    "CLUSTER", "MEMBER", "ID", "ROLE", "VERSION", "LAG", "SIZE", "ALARMS", "HEALTH",
];

/// Runs the command, and gives its exit code.
pub async fn dispatch(context: &Context, command: EtcdCommand) -> Result<u8> {
    match command {
        EtcdCommand::Members { key, reader } => members(context, key, &reader).await,
        EtcdCommand::Env { key } => env(context, key).await,
        EtcdCommand::SafeToStop => safe_to_stop(context).await,
        EtcdCommand::Found { key, gone, confirm } => found(context, key, &gone, &confirm).await,
        EtcdCommand::Rejoin { key, confirm } => rejoin(context, key, &confirm).await,
        EtcdCommand::Start { key, confirm } => start(context, key, &confirm).await,
        EtcdCommand::Recover {
            key,
            gone,
            accept_older,
            confirm,
        } => {
            let request = Request::Recover { gone, accept_older };
            backup::rebuild(
                context,
                &context.survey().await?,
                vec![(key, request)],
                &confirm,
            )
            .await
        }
    }
}

/// An observer of this node's member of a cluster. Fails, and says why, if there is none.
pub fn observer(survey: &Survey, key: &ClusterKey) -> Result<Observer> {
    let keys = survey.keys();
    if keys.contains(key) {
        return Ok(survey.observer(key.clone()));
    }
    let is_left_alone =
        |finding: &&Finding| finding.subject == Subject::Etcd(key.clone()) && !finding.is_settled();
    if let Some(finding) = survey.report.conditions.iter().find(is_left_alone) {
        bail!(
            "{} is left alone on this node: {}",
            finding.subject,
            finding.detail
        );
    }
    let others = if keys.is_empty() {
        survey.report.open_points()
    } else {
        format!("it has {}", join(&keys, ", "))
    };
    bail!("this node has no member of etcd cluster {key}: {others}")
}

/// Looks at one cluster once.
pub async fn inspect(survey: &Survey, key: &ClusterKey) -> Result<Inspection> {
    observer(survey, key)?
        .inspect()
        .await
        .with_context(|| Subject::Etcd(key.clone()))
}

/// Looks at the cluster of `key`, or else at all of them, `main` first.
async fn inspect_each(
    survey: &Survey,
    key: Option<ClusterKey>,
) -> Result<Vec<(ClusterKey, Inspection)>> {
    let mut keys = key.map_or_else(|| Vec::from_iter(survey.keys()), |key| vec![key]);
    keys.sort_by_key(ClusterKey::rank);
    if keys.is_empty() {
        bail!(
            "this node has no etcd member: {}",
            survey.report.open_points()
        );
    }
    let inspections = try_join_all(keys.iter().map(|key| inspect(survey, key))).await?;
    Ok(keys.into_iter().zip(inspections).collect())
}

/// Exits 1 if a member does not serve, or a cluster may be missing from the list.
async fn members(context: &Context, key: Option<ClusterKey>, reader: &ReaderArgs) -> Result<u8> {
    let MemberList { clusters, doubt } = match reader.agents(context).await? {
        Some(agents) => agents.members(key.as_ref()).await?,
        None => list_members(context, key).await?,
    };
    if context.output == Output::Json {
        print(json!({"formatVersion": FORMAT_VERSION, "clusters": clusters}));
    } else {
        let mut rows = vec![MEMBER_COLUMNS.map(String::from).to_vec()];
        for ClusterMembers { key, members } in &clusters {
            rows.extend(members.iter().map(|member| cells(key, member)));
        }
        output::table(&rows);
    }
    if let Some(doubt) = doubt {
        bail!("not every member on this node could be looked at: {doubt}");
    }
    let mut members = clusters.iter().flat_map(|cluster| &cluster.members);
    let all_healthy = members.all(|member| member.healthy);
    Ok(if all_healthy { DONE } else { FAILED })
}

/// Looks at the cluster of `key`, or else at all of them, and compares their hashes.
pub async fn list_members(context: &Context, key: Option<ClusterKey>) -> Result<MemberList> {
    let survey = context.survey().await?;
    let doubt = if key.is_none() { survey.doubt() } else { None };
    let inspections = inspect_each(&survey, key).await?;
    let clusters = join_all(inspections.into_iter().map(members_of)).await;
    Ok(MemberList { clusters, doubt })
}

async fn members_of((key, inspection): (ClusterKey, Inspection)) -> ClusterMembers {
    let members = inspection.members().await;
    ClusterMembers { key, members }
}

fn cells(key: &ClusterKey, member: &MemberRow) -> Vec<String> {
    let quota = if member.quota_is_known {
        (member.quota_bytes >> 20).to_string()
    } else {
        "?".to_owned()
    };
    let size = member
        .size_bytes
        .map(|bytes| format!("{:.1}/{quota} MiB", bytes as f64 / f64::from(1 << 20)));
    vec![
        key.to_string(),
        member.name.to_string(),
        or_dash(member.id.map(|id| id.to_string())),
        member.role.clone(),
        or_dash(member.version.clone()),
        or_dash(member.lag.map(|lag| lag.to_string())),
        or_dash(size),
        or_dash(Some(member.alarms.join(","))),
        member.problem.clone().unwrap_or("ok".to_owned()),
    ]
}

/// A table shows a dash for a value that is missing or empty.
fn or_dash(text: Option<String>) -> String {
    match text {
        Some(text) if !text.is_empty() => text,
        _ => "-".to_owned(),
    }
}

async fn env(context: &Context, key: ClusterKey) -> Result<u8> {
    let variables = inspect(&context.survey().await?, &key)
        .await?
        .environment(&context.host)
        .with_context(|| Subject::Etcd(key.clone()))?;
    match context.output {
        Output::Json => {
            let variables = BTreeMap::from_iter(variables);
            print(json!({"formatVersion": FORMAT_VERSION, "variables": variables}));
        }
        Output::Text => {
            for (name, value) in variables {
                let escaped = value.replace('\'', r"'\''");
                print(format_args!("export {name}='{escaped}'"));
            }
        }
    }
    Ok(DONE)
}

async fn safe_to_stop(context: &Context) -> Result<u8> {
    let survey = context.survey().await?;
    let mut answers = Vec::new();
    for (key, inspection) in inspect_each(&survey, None).await? {
        answers.push((key, inspection.stop_safety()));
    }
    let is_safe = answers.iter().all(|(_, safety)| safety.is_safe);
    // An etcd may be running from a volume that could not be read, or whose tag is wrong.
    if is_safe && let Some(doubt) = survey.doubt() {
        bail!("cannot tell, since not every member on this node could be looked at: {doubt}");
    }
    if context.output == Output::Json {
        let mut clusters = Vec::new();
        for (key, safety) in answers {
            clusters.push(json!({"key": key, "safe": safety.is_safe, "detail": safety.detail}));
        }
        print(json!({"formatVersion": FORMAT_VERSION, "safe": is_safe, "clusters": clusters}));
    } else {
        for (key, safety) in answers {
            let subject = Subject::Etcd(key);
            let answer = if safety.is_safe { "safe" } else { "not safe" };
            print(format_args!("{subject}: {answer}: {}", safety.detail));
        }
    }
    Ok(if is_safe { DONE } else { FAILED })
}

async fn found(
    context: &Context,
    key: ClusterKey,
    gone: &[MemberName],
    confirm: &Confirm,
) -> Result<u8> {
    let survey = context.survey().await?;
    context.check(confirm, &survey)?;
    let action = inspect(&survey, &key).await?.bootstrap(gone)?;
    if !context.dry_run {
        let executor = EtcdExecutor {
            writer: HostWriter::new(context.host.clone()),
            backups: None,
        };
        executor.execute(&action).await?;
    }
    let change = action.describe().then("the founders' agents start etcd");
    report(context, &key, change)
}

async fn rejoin(context: &Context, key: ClusterKey, confirm: &Confirm) -> Result<u8> {
    let survey = context.survey().await?;
    context.check(confirm, &survey)?;
    let inspection = inspect(&survey, &key).await?;
    if context.output == Output::Text {
        for line in inspection.member_summaries() {
            print(line);
        }
    }
    let rejoin = Rejoin::plan(inspection).context("nothing was changed")?;
    if !context.dry_run {
        rejoin.run(&HostWriter::new(context.host.clone())).await?;
    }
    report(context, &key, rejoin.describe())
}

async fn start(context: &Context, key: ClusterKey, confirm: &Confirm) -> Result<u8> {
    let survey = context.survey().await?;
    context.check(confirm, &survey)?;
    let start = Start::plan(&inspect(&survey, &key).await?).context("nothing was changed")?;
    if !context.dry_run {
        start.run(&HostWriter::new(context.host.clone())).await?;
    }
    report(context, &key, start.describe())
}

/// Writes a change to the journal, and prints it.
fn report(context: &Context, key: &ClusterKey, change: Change) -> Result<u8> {
    let changes = [change];
    context.journal(&Subject::Etcd(key.clone()), &changes);
    output::changes(context.output, context.dry_run, &changes);
    Ok(DONE)
}
