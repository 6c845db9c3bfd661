//! `kubeboot backup list`. It needs nothing but the store, so it works from a laptop.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{StreamExt, stream};
use serde_json::json;
use tracing::warn;

use super::{args::BackupSource, no_store};
use crate::{
    app::{Identity, backup_backend, backup_store},
    cli::{
        Context, DONE,
        args::Output,
        output::{self, FORMAT_VERSION, print},
    },
    etcd::backup::archive::{
        READS, Scope, Summary,
        stream::{History, Span},
    },
    model::{ClusterKey, size},
    reconcile::row,
};

/// Lists this cluster's complete backups, or another's with `--from-cluster`.
pub async fn list(context: &Context, key: ClusterKey, source: &BackupSource) -> Result<u8> {
    let identity = Identity::find(&context.settings, &context.host).await?;
    let backend =
        backup_backend(&context.settings, &context.host, &identity)?.ok_or_else(no_store)?;
    let scope = match &source.from_cluster {
        Some(cluster) => Scope::Source(cluster.to_string()),
        None => match identity.cluster(&context.settings).await {
            Ok(cluster) => Scope::Own {
                name: cluster.to_string(),
                lineage: None,
            },
            Err(_) => Scope::All,
        },
    };
    let backup_store = backup_store(&context.settings, backend, key, scope);
    let catalog = backup_store.catalog().await?;
    for other in catalog.other_sources() {
        warn!("the backups of {other} are left out; to list them, add --from-cluster {other}");
    }
    let mut listed: BTreeMap<_, _> = catalog.whole().collect();
    for (name, (entry, claim)) in &catalog.others {
        if entry.is_whole() && claim.source().is_none() {
            listed.insert(*name, *entry);
        }
    }
    // One unreadable record must not hide the other backups.
    let summary = async |(name, entry)| {
        backup_store
            .summary(name, entry)
            .await
            .unwrap_or_else(|error| {
                warn!("{error:#}");
                Summary::bare(name, entry)
            })
    };
    let backups: Vec<_> = stream::iter(listed)
        .map(summary)
        .buffered(READS)
        .collect()
        .await;
    if backups.is_empty() {
        warn!("{backup_store} holds no backup, or does not exist");
    }
    let history = backup_store
        .history(&catalog)
        .await
        .unwrap_or_else(|error| {
            warn!("{error:#}");
            History::default()
        });
    // A backup that nothing leads on from is in the first table already.
    let spans = Vec::from_iter(history.spans.iter().filter(|span| !span.pieces.is_empty()));
    let newest = history.spans.iter().max_by_key(|span| span.start.time);
    let is_abandoned =
        |span: &Span| newest.is_some_and(|newest| newest.cluster_id != span.cluster_id);
    match context.output {
        Output::Json => {
            let describe = |span: &&Span| json!({"from": span.start, "to": span.end, "clusterId": span.cluster_id, "abandoned": is_abandoned(span)});
            let spans = Vec::from_iter(spans.iter().map(describe));
            print(json!({"formatVersion": FORMAT_VERSION, "backups": backups, "spans": spans}));
        }
        Output::Text => {
            print_spans(&spans, is_abandoned);
            print_table(&backups);
        }
    }
    Ok(DONE)
}

/// They come first, so that the last line is still the newest backup.
fn print_spans(spans: &[&Span], is_abandoned: impl Fn(&Span) -> bool) {
    if spans.is_empty() {
        return;
    }
    let mut rows = vec![row(["ANY POINT FROM", "TO", "REVISIONS", "ETCD CLUSTER"])];
    for span in spans {
        let note = if is_abandoned(span) {
            " (since replaced)"
        } else {
            ""
        };
        rows.push(vec![
            format!("{:.3}", span.start.time),
            format!("{:.3}", span.end.time),
            format!("{}-{}", span.start.revision, span.end.revision),
            format!("{}{note}", span.cluster_id),
        ]);
    }
    output::table(&rows);
    print("");
}

/// The column of clusters appears only where they differ.
fn print_table(backups: &[Summary]) {
    let clusters: BTreeSet<_> = backups.iter().map(cluster_of).collect();
    let headings = [
        "NAME", "AGE", "SIZE", "REVISION", "KEYS", "ETCD", "VERIFIED", "CLUSTER",
    ];
    let mut rows = vec![row(headings)];
    rows.extend(backups.iter().map(cells));
    if clusters.len() < 2 {
        for row in &mut rows {
            row.pop();
        }
    }
    output::table(&rows);
}

fn cluster_of(backup: &Summary) -> String {
    let Some(details) = &backup.details else {
        return "-".to_owned();
    };
    format!(
        "{} ({})",
        details.origin.cluster_name.as_deref().unwrap_or("-"),
        details.origin.cluster_id
    )
}

fn cells(backup: &Summary) -> Vec<String> {
    let origin = backup.details.as_ref().map(|details| &details.origin);
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let verified = match &backup.verification {
        None => "no".to_owned(),
        Some(verification) => match &verification.damage {
            Some(damage) => format!("DAMAGED: {damage}"),
            None => format!("{} ago", output::age(verification.at)),
        },
    };
    let note = if backup.is_encrypted() {
        "; encrypted"
    } else {
        ""
    };
    vec![
        backup.name.to_string(),
        output::age(backup.name.time),
        size(backup.size_bytes),
        or_dash(origin.map(|origin| origin.revision.to_string())),
        or_dash(origin.map(|origin| origin.keys.to_string())),
        or_dash(backup.etcd_version.clone()),
        verified + note,
        cluster_of(backup),
    ]
}
