//! What a command does, given the journal of the last restore. Nothing here does I/O or reads a
//! clock.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::{
    journal::{FORMAT_VERSION, Journal, Source, Stage},
    rebuild::Rebuild,
};
use crate::etcd::state::{Fence, View};

/// For how long after its data is in place the same command finishes a restore. Later it asks for
/// a new one.
const RESUMABLE: SignedDuration = SignedDuration::from_mins(15);

/// What the operator asks for, once the backup is chosen.
#[derive(Clone, Debug)]
pub enum Goal {
    Backup { name: String },
    Undo,
    Recover,
}

/// How a command goes on from the last restore, and the journal that it goes on with.
#[derive(Debug)]
pub enum Resumption {
    /// Make and install new data. The journal keeps the fence of an unfinished restore.
    Rebuild(Journal),
    /// The restored data is in place already.
    Finish(Journal),
    /// Call off a restore that has not yet touched any data.
    Withdraw(Journal),
}

/// All that is needed to describe a restore and to run it.
pub struct RestorePlan {
    pub journal: Journal,
    pub action: RestoreAction,
    /// Its source is what an interrupted restore had chosen.
    pub is_resumed: bool,
}

/// A [`Resumption`], with the facts that a rebuild needs.
pub enum RestoreAction {
    Rebuild(Box<Rebuild>),
    Finish,
    Withdraw,
}

/// The backup that an interrupted restore had chosen. `latest` goes on meaning that one, even if a
/// newer backup has appeared.
pub fn interrupted_backup(stored: Option<&Journal>, view: &View, now: Timestamp) -> Option<String> {
    let journal = still_open(stored, view, now)?;
    match (&journal.source, journal.stage) {
        (Source::Backup { name }, Stage::Fencing | Stage::Installing) => Some(name.clone()),
        _ => None,
    }
}

/// Decides whether `goal` finishes the stored restore, calls it off, or rebuilds the cluster.
pub fn resume(
    stored: Option<&Journal>,
    goal: Goal,
    view: &View,
    now: Timestamp,
) -> Result<Resumption> {
    let last = not_overtaken(stored, view);
    let open = still_open(stored, view, now);

    let source = match goal {
        Goal::Backup { name } => Source::Backup { name },
        Goal::Recover => Source::Recover,
        Goal::Undo => match open {
            // Go on with an interrupted undo, rather than undo it.
            Some(journal) if matches!(journal.source, Source::Undo { .. }) => {
                journal.source.clone()
            }
            Some(journal) if can_withdraw(view, journal) => {
                return Ok(Resumption::Withdraw(journal.clone()));
            }
            _ => undo_source(last)?,
        },
    };
    if let Some(journal) = open
        && journal.source == source
        && is_installed(view, journal)
    {
        return Ok(Resumption::Finish(journal.clone()));
    }

    // Members may still hold this one's fence, so the rebuild takes it over.
    let unfinished =
        open.filter(|journal| journal.stage != Stage::Withdrawn && !is_installed(view, journal));
    Ok(Resumption::Rebuild(Journal {
        format_version: FORMAT_VERSION,
        fence: fence_for(&source, unfinished, view),
        source,
        stage: unfinished.map_or(Stage::Fencing, |journal| journal.stage),
        since: now,
        old_data: last.and_then(|journal| journal.old_data.clone()),
        old_revision: last.and_then(|journal| journal.old_revision),
    }))
}

/// The moved-aside directory that an undo or a recovery reads. `None` for the member's own data.
pub fn source_directory<'a>(journal: &'a Journal, view: &View) -> Option<&'a str> {
    if let Source::Undo { directory } = &journal.source {
        return Some(directory);
    }
    // An interrupted run may have moved the member's data aside, and put nothing in its place.
    if journal.stage == Stage::Installing && !view.disk.has_files {
        return journal.old_data.as_deref();
    }
    None
}

fn undo_source(last: Option<&Journal>) -> Result<Source> {
    let journal = last.context(
        "this master has no restore to undo; if one ran elsewhere, an undo must run where it did",
    )?;
    let directory = journal.old_data.clone().context(
        "this master held no data before the last restore, so there is nothing to go back to",
    )?;
    Ok(Source::Undo { directory })
}

/// The fence of a cluster that has this master as its only first member.
fn fence_for(source: &Source, unfinished: Option<&Journal>, view: &View) -> Fence {
    let me = view.me();
    let token = unfinished.map_or(&view.spare_token, |journal| &journal.fence.token);
    let epoch = match unfinished {
        Some(journal) => journal.fence.epoch,
        None => view.highest_epoch().saturating_add(1),
    };
    let purpose = match source {
        Source::Backup { name } => format!("the restore of backup {name}"),
        Source::Undo { .. } => "the undoing of a restore".to_owned(),
        Source::Recover => format!("the recovery from the disk of {me}"),
    };
    Fence {
        token: token.clone(),
        epoch,
        cluster_id: view.own.addressing.cluster_id(&[me.clone()].into(), token),
        founder: me.clone(),
        purpose,
    }
}

/// The stored journal, unless a later restore has overtaken it, finished or not.
fn not_overtaken<'a>(stored: Option<&'a Journal>, view: &View) -> Option<&'a Journal> {
    stored.filter(|journal| {
        journal.fence.epoch >= view.highest_epoch()
            || (journal.stage != Stage::Fencing && is_installed(view, journal))
    })
}

/// The stored journal, if its restore still has something left to do.
fn still_open<'a>(stored: Option<&'a Journal>, view: &View, now: Timestamp) -> Option<&'a Journal> {
    not_overtaken(stored, view).filter(|journal| !is_over(view, journal, now))
}

fn is_over(view: &View, journal: &Journal, now: Timestamp) -> bool {
    match journal.stage {
        Stage::Fencing => false,
        Stage::Installing => {
            is_installed(view, journal) && now.duration_since(journal.since).abs() > RESUMABLE
        }
        // Every agent must say that it has dropped the fence. A silent one may still hold it.
        Stage::Withdrawn => view.etcds.keys().all(|member| {
            view.report(member)
                .is_some_and(|report| report.fence.as_ref() != Some(&journal.fence))
        }),
        Stage::Done => true,
    }
}

/// Whether the old data is still in place.
fn can_withdraw(view: &View, journal: &Journal) -> bool {
    journal.stage != Stage::Installing || (view.disk.has_log && !is_installed(view, journal))
}

/// Whether this member's data is what that restore made.
fn is_installed(view: &View, journal: &Journal) -> bool {
    let record = view.disk.record.as_ref();
    view.disk.has_log && record.is_some_and(|record| record.token == journal.fence.token)
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
