//! A restore in words, before it is run.

use super::{
    journal::{Journal, Source},
    plan::{RestoreAction, RestorePlan},
    rebuild::{Rebuild, RestoreSource, revision_of},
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

/// A line for each member: what it holds, and at which revision.
pub fn members(view: &View) -> Vec<String> {
    let mut lines = Vec::new();
    for member in view.etcds.keys() {
        let mut line = view.describe([member]);
        if let Some(revision) = revision_of(view, member) {
            line += &format!("; revision {revision}");
        }
        lines.push(line);
    }
    lines
}

/// The steps of a plan. The first says what the whole of it does.
pub fn changes(view: &View, layout: &Layout, plan: &RestorePlan) -> Vec<Change> {
    let purpose = &plan.journal.fence.purpose;
    match &plan.action {
        RestoreAction::Finish => vec![Change::new(
            "finish-restore",
            format!("finish {purpose}"),
            "it was interrupted, and its data is already in place; this rolls nothing back, so run \
             the command once more to restore afresh",
        )],
        RestoreAction::Withdraw => vec![Change::new(
            "withdraw-restore",
            format!("call off {purpose}, and let the members start again"),
            "it had not touched any data",
        )],
        RestoreAction::Rebuild(rebuild) => vec![
            restore_step(view, rebuild, &plan.journal),
            fence_step(view),
            replace_step(view, layout),
        ],
    }
}

fn restore_step(view: &View, rebuild: &Rebuild, journal: &Journal) -> Change {
    let source = match &rebuild.source {
        RestoreSource::Backup(backup_store, recipe) => {
            let mut text = describe_backup(backup_store, &recipe.backup);
            if let Some(replay) = recipe.replay() {
                text += &format!(" and the changes up to {}", replay.end);
                if view
                    .quorum
                    .as_ref()
                    .is_some_and(|quorum| quorum.cluster_id != replay.base.cluster_id)
                {
                    text += &format!(
                        " (of etcd cluster {}, which is not the one that serves)",
                        replay.base.cluster_id
                    );
                }
                text += ",";
            }
            text
        }
        RestoreSource::File(file) => format!("{} (which names no cluster)", file.path.display()),
        RestoreSource::Database(path) => path.to_string(),
    };
    Change::new(
        "restore",
        format!("restore {source} with {}", rebuild.image),
        format!("this loses {}", describe_loss(rebuild, journal)),
    )
}

/// Its name, and whatever should make the operator think twice.
fn describe_backup(backup_store: &BackupStore, backup: &Summary) -> String {
    let mut text = format!("backup {}", backup.name);
    let origin = backup.details.as_ref().map(|details| &details.origin);
    match origin.and_then(|origin| origin.cluster_name.as_deref()) {
        None => text += " (which names no cluster)",
        Some(cluster) if backup_store.owner().is_none() => {
            text += &format!(" of cluster {cluster}");
        }
        Some(_) => {}
    }
    if let Some(damage) = backup.damage() {
        text += &format!(" (DAMAGED: {damage})");
    }
    text
}

/// The writes that the new cluster will lack.
fn describe_loss(rebuild: &Rebuild, journal: &Journal) -> String {
    let mut revision = rebuild.revision;
    let mut text = match &rebuild.source {
        RestoreSource::Backup(_, recipe) => match recipe.replay() {
            Some(replay) => {
                revision = Some(replay.end.revision);
                format!("every write since {:.3}", replay.end.time)
            }
            None => format!("every write since {}", recipe.backup.name.time),
        },
        RestoreSource::File(_) | RestoreSource::Database(_) => {
            "every write that it lacks".to_owned()
        }
    };
    let Some(revision) = revision else {
        return text;
    };
    let highest = rebuild.highest_revision;
    if revision < highest {
        text += &format!(": it ends at revision {revision}, and the cluster has reached {highest}");
    } else {
        text += &format!(": any after revision {revision}");
    }
    if matches!(journal.source, Source::Undo { .. })
        && let Some(old_revision) = journal.old_revision
        && revision < old_revision
    {
        text += &format!(
            "; this master was behind, and the data that another moved aside goes on to revision \
             {old_revision}"
        );
    }
    text
}

fn fence_step(view: &View) -> Change {
    let members = view.etcds.keys();
    let answering = members.filter(|member| view.report(member).is_some());
    Change::new(
        "fence",
        format!("stop etcd on {}", join(answering, ", ")),
        "the old cluster must have no quorum",
    )
}

fn replace_step(view: &View, layout: &Layout) -> Change {
    let summary = format!(
        "move {} aside, and start cluster {} from the restored data",
        layout.data(),
        view.own.addressing.key
    );
    let mut reason = "no data is deleted".to_owned();
    let members = view.etcds.keys();
    let silent = Vec::from_iter(members.filter(|member| view.report(member).is_none()));
    if !silent.is_empty() {
        reason += &format!("; {} will join on returning", join(silent, " and "));
    }
    let next = if view.etcds.len() > 1 {
        "the other members move their data aside and join"
    } else {
        "the cluster serves again"
    };
    Change::new("replace-data", summary, reason).then(next)
}
