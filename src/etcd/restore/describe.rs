//! A restore in words, before it is run.

use super::{
    journal::Source,
    plan::{RestoreAction, RestorePlan, RestoreSource, revision_of},
};
use crate::{
    etcd::{
        backup::archive::{BackupStore, Summary},
        disk::Layout,
        state::View,
    },
    model::join,
    reconcile::Change,
};

/// What each member holds, and at which revision.
pub fn members(view: &View) -> Vec<String> {
    let line = |member| {
        let revision = revision_of(view, member)
            .map(|revision| format!("; revision {revision}"))
            .unwrap_or_default();
        format!("{}{revision}", view.describe([member]))
    };
    view.etcds.keys().map(line).collect()
}

/// Its name, and whatever should make the operator think twice.
fn describe_backup(backup_store: &BackupStore, backup: &Summary) -> String {
    let mut words = format!("backup {}", backup.name);
    match backup
        .details
        .as_ref()
        .and_then(|details| details.origin.cluster_name.as_deref())
    {
        None => words += " (which names no cluster)",
        Some(cluster) if backup_store.owner().is_none() => {
            words += &format!(" of cluster {cluster}")
        }
        Some(_) => {}
    }
    if let Some(damage) = backup.damage() {
        words += &format!(" (DAMAGED: {damage})");
    }
    words
}

pub fn changes(
    view: &View,
    layout: &Layout,
    RestorePlan { journal, action }: &RestorePlan,
) -> Vec<Change> {
    let purpose = &journal.fence.purpose;
    let rebuild = match action {
        RestoreAction::Finish => {
            return vec![Change::new(
                "finish-restore",
                format!("finish {purpose}"),
                "it was interrupted, and its data is already in place; this rolls nothing back, so run the command once more to restore afresh",
            )];
        }
        RestoreAction::Withdraw => {
            return vec![Change::new(
                "withdraw-restore",
                format!("call off {purpose}, and let the members start again"),
                "it had not touched any data",
            )];
        }
        RestoreAction::Rebuild(rebuild) => rebuild,
    };
    let (source, since) = match &rebuild.source {
        RestoreSource::Backup(backup_store, backup) => (
            describe_backup(backup_store, backup),
            format!("every write since {}", backup.name.time),
        ),
        RestoreSource::Database(path) => (path.to_string(), "every write that it lacks".to_owned()),
    };
    let window = match rebuild.revision {
        Some(revision) if revision < rebuild.highest_revision => {
            format!(
                ": it ends at revision {revision}, and the cluster has reached {}",
                rebuild.highest_revision
            )
        }
        Some(revision) => format!(": any after revision {revision}"),
        None => String::new(),
    };
    let lag = match (&journal.source, rebuild.revision.zip(journal.old_revision)) {
        (Source::Undo { .. }, Some((ours, highest))) if ours < highest => {
            format!(
                "; this master was behind, and the data that another moved aside goes on to revision {highest}"
            )
        }
        _ => String::new(),
    };
    let (answering, silent): (Vec<_>, Vec<_>) = view
        .etcds
        .keys()
        .partition(|member| view.report(member).is_some());
    let late = if silent.is_empty() {
        String::new()
    } else {
        format!("; {} will join on returning", join(silent, " and "))
    };
    vec![
        Change::new(
            "restore",
            format!("restore {source} with {}", rebuild.image),
            format!("this loses {since}{window}{lag}"),
        ),
        Change::new(
            "fence",
            format!("stop etcd on {}", join(answering, ", ")),
            "the old cluster must have no quorum",
        ),
        Change::new(
            "replace-data",
            format!(
                "move {} aside, and start cluster {} from the restored data",
                layout.data(),
                view.own.addressing.key
            ),
            format!("no data is deleted{late}"),
        )
        .then(if view.etcds.len() > 1 {
            "the other members move their data aside and join"
        } else {
            "the cluster serves again"
        }),
    ]
}
