//! Working out what a restore would do, and whether it may. Nothing here writes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::journal::{FORMAT_VERSION, Journal, Source, Stage};
use crate::{
    etcd::{
        backup::{
            archive::{BackupName, BackupStore, Choice, Summary},
            lineage,
        },
        decide::{has_diverged, image_for_restore, known_clusters, stops_every_quorum},
        disk::{DATA_PARENT, DATABASE, Layout, read_revision},
        observe::Observation,
        scratch::{check_can_bump, check_room, room},
        state::{Fence, Id, View, check_can_read},
    },
    host::{Host, blocking},
    model::{HostPath, Image, MemberName, join},
};

/// For how long after its data is in place the same command finishes a restore. Later it asks for a new one.
const RESUMABLE: SignedDuration = SignedDuration::from_mins(15);

pub enum Request {
    Backup(BackupStore, Choice),
    Undo,
    Recover {
        gone: Vec<MemberName>,
        accept_older: bool,
    },
}

pub enum RestoreSource {
    Backup(BackupStore, Box<Summary>),
    /// The database file of a member that is, or will by then be, stopped.
    Database(HostPath),
}

pub enum RestoreAction {
    Rebuild(Box<Rebuild>),
    /// The restored data is in place already.
    Finish,
    /// Undoes a restore that had not yet touched any data.
    Withdraw,
}

pub struct Rebuild {
    pub source: RestoreSource,
    pub image: Image,
    pub revision: Option<i64>,
    /// The highest revision that any client may have seen.
    pub highest_revision: i64,
    pub supersedes: BTreeSet<Id>,
    /// The members that the operator says are gone. If given, all the others must be fenced, and not just a majority.
    pub gone: Option<Vec<MemberName>>,
}

pub struct RestorePlan {
    pub journal: Journal,
    pub action: RestoreAction,
}

impl Rebuild {
    /// Whether stopping these members leaves the old cluster without a quorum, and bars a rival restore.
    pub fn is_enough(&self, view: &View, fenced: &BTreeSet<MemberName>) -> bool {
        match &self.gone {
            Some(gone) => view
                .own
                .members
                .iter()
                .all(|member| fenced.contains(member) || gone.contains(member)),
            None => stops_every_quorum(view, fenced),
        }
    }
}

pub async fn plan_restore(
    host: &Host,
    seen: &Observation,
    request: Request,
) -> Result<RestorePlan> {
    let Observation { view, layout, .. } = seen;
    let (reader, examined) = (host.clone(), layout.clone());
    let last = blocking(move || Journal::read(&reader, &examined)).await?;
    let request = match request {
        Request::Backup(backup_store, choice) => {
            Request::Backup(backup_store.with_lineage(lineage(view)), choice)
        }
        other => other,
    };
    let highest_epoch = view.highest_epoch();
    // One that a later restore has overtaken is over, finished or not.
    let last = last.filter(|journal| {
        journal.fence.epoch >= highest_epoch
            || (journal.stage != Stage::Fencing && is_installed(view, journal))
    });
    let open = last.clone().filter(|journal| !is_over(view, journal));

    let source = match (&request, &open) {
        (
            Request::Backup(_, Choice::Latest),
            Some(Journal {
                source: source @ Source::Backup { .. },
                stage: Stage::Fencing | Stage::Installing,
                ..
            }),
        ) => source.clone(),
        (
            Request::Undo,
            Some(Journal {
                source: source @ Source::Undo { .. },
                ..
            }),
        ) => source.clone(),
        (Request::Undo, Some(journal)) if can_withdraw(view, journal) => {
            return Ok(RestorePlan {
                journal: journal.clone(),
                action: RestoreAction::Withdraw,
            });
        }
        (Request::Undo, _) => {
            let journal = last
                .as_ref()
                .context("this master has no restore to undo; if one ran elsewhere, an undo must run where it did")?;
            Source::Undo {
                directory: journal
                    .old_data
                    .clone()
                    .context("this master held no data before the last restore, so there is nothing to go back to")?,
            }
        }
        (Request::Backup(backup_store, choice), _) => Source::Backup {
            name: choose_backup(backup_store, *choice).await?.to_string(),
        },
        (Request::Recover { .. }, _) => Source::Recover,
    };
    if let Some(journal) = open
        .as_ref()
        .filter(|journal| journal.source == source && is_installed(view, journal))
    {
        return Ok(RestorePlan {
            journal: journal.clone(),
            action: RestoreAction::Finish,
        });
    }

    let open =
        open.filter(|journal| journal.stage != Stage::Withdrawn && !is_installed(view, journal));
    let rebuild = rebuild(host, seen, request, &source, open.as_ref()).await?;
    let answering = view
        .all_reports()
        .map(|report| report.member.clone())
        .collect();
    ensure!(
        rebuild.is_enough(view, &answering),
        "a restore needs the agents of a majority of the masters: {}",
        view.describe(view.etcds.keys())
    );

    let purpose = match &source {
        Source::Backup { name } => format!("the restore of backup {name}"),
        Source::Undo { .. } => "the undoing of a restore".to_owned(),
        Source::Recover => format!("the recovery from the disk of {}", view.me()),
    };
    let (token, epoch) = open.as_ref().map_or(
        (view.spare_token.clone(), highest_epoch.saturating_add(1)),
        |journal| (journal.fence.token.clone(), journal.fence.epoch),
    );
    let cluster_id = view
        .own
        .addressing
        .cluster_id(&[view.me().clone()].into(), &token);
    let fence = Fence {
        token,
        epoch,
        cluster_id,
        founder: view.me().clone(),
        purpose,
    };
    let stage = open.map_or(Stage::Fencing, |journal| journal.stage);
    let journal = Journal {
        format_version: FORMAT_VERSION,
        source,
        stage,
        since: Timestamp::now(),
        fence,
        old_revision: last.as_ref().and_then(|journal| journal.old_revision),
        old_data: last.and_then(|journal| journal.old_data),
    };
    Ok(RestorePlan {
        journal,
        action: RestoreAction::Rebuild(rebuild.into()),
    })
}

async fn choose_backup(backup_store: &BackupStore, choice: Choice) -> Result<BackupName> {
    let backup = backup_store
        .find(&backup_store.catalog().await?, choice)
        .await?;
    // Wrong data may well restore, so only its name can ask for it.
    if choice == Choice::Latest
        && let Some(damage) = backup.damage()
    {
        bail!(
            "the latest backup, {}, is damaged: {damage}; name one",
            backup.name
        );
    }
    Ok(backup.name)
}

fn is_over(view: &View, journal: &Journal) -> bool {
    let is_free = |member| {
        view.report(member)
            .is_some_and(|report| report.fence.as_ref() != Some(&journal.fence))
    };
    match journal.stage {
        Stage::Fencing => false,
        Stage::Installing => {
            is_installed(view, journal)
                && Timestamp::now().duration_since(journal.since).abs() > RESUMABLE
        }
        Stage::Withdrawn => view.etcds.keys().all(is_free),
        Stage::Done => true,
    }
}

/// Whether the old data is still where it was.
fn can_withdraw(view: &View, journal: &Journal) -> bool {
    journal.stage != Stage::Installing || (view.disk.has_log && !is_installed(view, journal))
}

fn is_installed(view: &View, journal: &Journal) -> bool {
    view.disk.has_log
        && view
            .disk
            .record
            .as_ref()
            .is_some_and(|record| record.token == journal.fence.token)
}

async fn rebuild(
    host: &Host,
    seen: &Observation,
    request: Request,
    source: &Source,
    open: Option<&Journal>,
) -> Result<Rebuild> {
    let Observation { view, layout, .. } = seen;
    let image = image_for_restore(view);
    check_can_bump(&image)?;
    let mut highest_revision = view
        .etcds
        .keys()
        .filter_map(|member| revision_of(view, member))
        .max()
        .unwrap_or(0);
    let mut supersedes = known_clusters(view);
    let (mut gone, (reader, examined)) = (None, (host.clone(), layout.clone()));
    let (source, revision) = match (request, source) {
        (Request::Backup(backup_store, _), Source::Backup { name }) => {
            let mut catalog = backup_store.catalog().await?;
            let backup = backup_store
                .find(&catalog, name.parse().map_err(anyhow::Error::msg)?)
                .await?;
            check_can_read(&image, backup.etcd_version.as_deref()).map_err(anyhow::Error::msg)?;
            let size = backup
                .details
                .as_ref()
                .map_or(backup.size_bytes, |details| details.snapshot_bytes);
            blocking(move || check_room(room(&reader, &examined, 2)?, size)).await?;
            // With every disk gone, the newest backup is the best word on how far the cluster had come.
            catalog.drop_future(Timestamp::now());
            let newest = backup_store
                .find(&catalog, Choice::Latest)
                .await
                .ok()
                .and_then(|newest| newest.details);
            for origin in newest
                .iter()
                .chain(&backup.details)
                .map(|details| &details.origin)
            {
                highest_revision = highest_revision.max(origin.revision);
                // A cluster whose backup is only borrowed lives on, and keeps its members and its backups.
                if backup_store.owner().is_some() && catalog.entries.contains_key(&backup.name) {
                    supersedes.extend(origin.cluster_id.parse::<Id>());
                }
            }
            let revision = backup
                .details
                .as_ref()
                .map(|details| details.origin.revision);
            (RestoreSource::Backup(backup_store, backup.into()), revision)
        }
        (request, source) => {
            let moved = open
                .filter(|journal| journal.stage == Stage::Installing && !view.disk.has_files)
                .and_then(|journal| journal.old_data.as_ref());
            let name = if let Source::Undo { directory } = source {
                Some(directory)
            } else {
                moved
            };
            let path = name.map_or(layout.database(), |name| {
                layout
                    .mount
                    .path
                    .join(DATA_PARENT)
                    .join(name)
                    .join(DATABASE)
            });
            let revision = {
                let path = path.clone();
                blocking(move || examine_database(&reader, &examined, &path)).await?
            };
            if let Request::Recover {
                gone: named,
                accept_older,
            } = request
            {
                check_recovery(
                    view,
                    &named,
                    if accept_older {
                        i64::MAX
                    } else {
                        revision.max(revision_of(view, view.me()).unwrap_or(0))
                    },
                )?;
                gone = Some(named);
            }
            (RestoreSource::Database(path), Some(revision))
        }
    };
    Ok(Rebuild {
        source,
        image,
        revision,
        highest_revision,
        supersedes,
        gone,
    })
}

fn examine_database(host: &Host, layout: &Layout, path: &HostPath) -> Result<i64> {
    let size = host
        .metadata(path)?
        .with_context(|| {
            format!("this master holds no data to rebuild from: {path} does not exist")
        })?
        .len();
    check_room(room(host, layout, 1)?, size)?;
    read_revision(host, path).ok_or_else(|| anyhow!("{path} is not a readable etcd database"))
}

/// A silent agent may sit beside a healthy member, so etcd itself is asked first.
fn check_recovery(view: &View, gone: &[MemberName], our_revision: i64) -> Result<()> {
    // In a split, this is how the operator keeps the side whose etcd is held back.
    if let Some(quorum) = &view.quorum
        && !has_diverged(view)
    {
        bail!(
            "cluster {} has a quorum, so there is nothing to recover",
            quorum.cluster_id
        );
    }
    ensure!(
        !view.is_denied(),
        "etcd's own authentication is on, so kubeboot cannot tell whether it has a quorum"
    );
    view.check_gone(gone).map_err(anyhow::Error::msg)?;
    let ahead: Vec<_> = view
        .etcds
        .keys()
        .filter(|member| revision_of(view, member).is_some_and(|revision| revision > our_revision))
        .collect();
    if ahead.is_empty() {
        return Ok(());
    }
    let to_keep_it = if view.quorum.is_some() {
        "run `kubeboot etcd rejoin` here"
    } else {
        "recover there"
    };
    bail!(
        "there is newer data on {}; to keep it, {to_keep_it}; to give it up, pass --accept-older",
        join(ahead, " and ")
    )
}

/// By its etcd's word, else by its disk's.
pub fn revision_of(view: &View, member: &MemberName) -> Option<i64> {
    view.status(member)
        .map(|status| status.revision)
        .or_else(|| view.revisions.get(member).copied())
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
