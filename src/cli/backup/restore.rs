//! `kubeboot backup restore`, and `kubeboot etcd recover`, which is a restore too.

use anyhow::{Context as _, Result, bail, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use tracing::{Instrument, Span, info_span};

use super::{Source, args::RestoreArgs};
use crate::{
    app::Survey,
    cli::{
        Context, DONE, Usage,
        args::{Confirm, Output},
        etcd::observer,
        output::{self, FORMAT_VERSION, print},
    },
    etcd::{Observer, Prepared, Request, Restore, Wanted, backup::archive::Choice},
    host::HostWriter,
    model::{ClusterKey, join},
    reconcile::{Change, Subject},
};

pub async fn restore(context: &Context, arguments: RestoreArgs) -> Result<u8> {
    let source = Source::read(&arguments.source)?;
    let survey = context.survey().await?;
    let wanted = arguments
        .name
        .map(Wanted::Backup)
        .or(arguments.point.wanted(Timestamp::now()));
    let mut requests = Vec::new();
    for key in keys_meant(&survey, &arguments)? {
        let request = match (wanted, &arguments.from_file) {
            (Some(wanted), _) => Request::Backup(source.store(&survey, &key)?, wanted),
            (None, Some(path)) => Request::File(path.clone()),
            (None, None) => Request::Undo,
        };
        requests.push((key, request));
    }
    rebuild(context, &survey, requests, &arguments.confirm).await
}

/// `all` is every cluster of this master, unless one has that very key.
fn keys_meant(survey: &Survey, arguments: &RestoreArgs) -> Result<Vec<ClusterKey>> {
    let keys = survey.keys();
    if arguments.key.as_str() != "all" || keys.contains(&arguments.key) {
        return Ok(vec![arguments.key.clone()]);
    }
    let is_of_one_cluster = matches!(arguments.name, Some(Choice::Named(_)))
        || arguments.point.revision.is_some()
        || arguments.from_file.is_some()
        || arguments.undo;
    ensure!(
        !is_of_one_cluster,
        Usage("a backup's name, a revision, a file or an undo belongs to one etcd cluster; `all` takes --at or latest".to_owned())
    );
    // A cluster whose volume is not there yet would be left out in silence.
    if let Some(missing) = survey.missing_member() {
        bail!("nothing was changed, since this master may have further etcd clusters: {missing}");
    }
    let mut keys = Vec::from_iter(keys);
    keys.sort_by_key(ClusterKey::rank);
    Ok(keys)
}

/// One cluster's part of the command.
struct Part {
    subject: Subject,
    changes: Vec<Change>,
    /// Names the cluster in the log, where there are several.
    span: Span,
}

impl Part {
    /// Notes a failure in the journal, and names the cluster in it where there are several.
    fn note<T>(&self, context: &Context, result: Result<T>, is_alone: bool) -> Result<T> {
        let result = match self.changes.first() {
            Some(first) => context.journal_failure(&self.subject, first, result),
            None => result,
        };
        if is_alone {
            result
        } else {
            result.context(self.subject.clone())
        }
    }
}

/// Plans restores, undos or recoveries, and runs them unless this is a dry run. No cluster is
/// stopped until every one has shown that it restores.
pub async fn rebuild(
    context: &Context,
    survey: &Survey,
    requests: Vec<(ClusterKey, Request)>,
    confirm: &Confirm,
) -> Result<u8> {
    let is_alone = requests.len() == 1;
    let mut members = Vec::new();
    let mut planned = Vec::new();
    for (key, request) in requests {
        let subject = Subject::Etcd(key.clone());
        let label = if is_alone {
            String::new()
        } else {
            format!("{subject}: ")
        };
        let mut observer = observer(survey, &key)?;
        let inspection = observer.inspect().await.with_context(|| subject.clone())?;
        for line in inspection.member_summaries() {
            let line = format!("{label}{line}");
            if context.output == Output::Text {
                print(&line);
            }
            members.push(line);
        }
        context.check(confirm, survey)?;
        let restore = Restore::plan(&observer, inspection, request).await;
        let restore = restore.with_context(|| format!("{label}nothing was changed"))?;
        let span = if is_alone {
            Span::none()
        } else {
            info_span!("etcd", %key)
        };
        planned.push((
            Part {
                subject,
                changes: restore.changes(),
                span,
            },
            restore,
            observer,
        ));
    }

    // An age would now mean another time for the others, and they may have been restored already.
    let resumed = Vec::from_iter(
        planned
            .iter()
            .filter(|(_, restore, _)| restore.is_resumed()),
    );
    ensure!(
        resumed.is_empty() || resumed.len() == planned.len(),
        "nothing was changed: this restore is unfinished only for {}; run it for each etcd cluster by its key",
        join(resumed.iter().map(|(part, ..)| &part.subject), " and ")
    );

    let parts = if context.dry_run {
        planned.into_iter().map(|(part, ..)| part).collect()
    } else {
        run(
            context,
            prepare(context, planned, is_alone).await?,
            is_alone,
        )
        .await?
    };
    let mut changes = Vec::new();
    for part in parts {
        for mut change in part.changes {
            if !is_alone {
                change.summary = format!("{}: {}", part.subject, change.summary);
            }
            changes.push(change);
        }
    }
    match context.output {
        Output::Text => output::changes(Output::Text, context.dry_run, &changes),
        Output::Json => print(json!({
            "formatVersion": FORMAT_VERSION,
            "dryRun": context.dry_run,
            "members": members,
            "actions": changes,
        })),
    }
    Ok(DONE)
}

async fn prepare(
    context: &Context,
    planned: Vec<(Part, Restore, Observer)>,
    is_alone: bool,
) -> Result<Vec<(Part, Prepared)>> {
    let mut ready: Vec<(Part, Prepared)> = Vec::new();
    for (part, restore, observer) in planned {
        // The command may be cut short, and the journal must show that it was begun.
        if let Some(first) = part.changes.first() {
            let summary = format!("begin to {}", first.summary);
            context.journal(
                &part.subject,
                &[Change::new(
                    "begin-restore",
                    summary,
                    "the operator says so",
                )],
            );
        }
        let writer = HostWriter::new(context.host.clone());
        let prepared = restore
            .prepare(observer, writer)
            .instrument(part.span.clone())
            .await;
        match part.note(context, prepared, is_alone) {
            Ok(prepared) => ready.push((part, prepared)),
            Err(error) => {
                join_all(ready.into_iter().map(|(_, prepared)| prepared.abandon())).await;
                return Err(error);
            }
        }
    }
    Ok(ready)
}

/// The clusters go side by side, so that the API server is down only once. No journal is closed
/// unless all are restored, so that running the command again restores none twice.
async fn run(
    context: &Context,
    mut ready: Vec<(Part, Prepared)>,
    is_alone: bool,
) -> Result<Vec<Part>> {
    let run_one = async |(part, prepared): &mut (Part, Prepared)| {
        let result = prepared.run().instrument(part.span.clone()).await;
        part.note(context, result, is_alone)
    };
    let results = join_all(ready.iter_mut().map(run_one)).await;
    let failures = Vec::from_iter(results.into_iter().filter_map(Result::err));
    if !failures.is_empty() {
        bail!(join(
            failures.iter().map(|error| format!("{error:#}")),
            "; "
        ));
    }
    let mut parts = Vec::new();
    for (mut part, prepared) in ready {
        prepared.close().await?;
        // The restore has waited for what follows, so that is no longer news.
        for change in &mut part.changes {
            change.then = None;
        }
        context.journal(&part.subject, &part.changes);
        parts.push(part);
    }
    Ok(parts)
}
