//! Proving the stream of changes: a replay must give what the running cluster held.

use anyhow::{Context, Result, bail};

use super::archive::{
    BackupName, BackupStore,
    stream::{Replay, Span},
};
use crate::etcd::{
    client::{Endpoint, Entry, Session},
    scratch::{NoRoomToReplay, Scratch},
};

/// What a page of keys should take.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 4096;

/// How a check ended that found nothing wrong.
#[derive(Debug, thiserror::Error)]
pub enum StreamCheck {
    #[error("a replay of {changes} changes gives what the cluster held at revision {revision}")]
    Matches { changes: usize, revision: i64 },
    #[error("the stream of changes is not checked, since {0}")]
    Skipped(String),
}

/// Marks a failure to read the running cluster. It may be restarting, or have compacted the revision.
#[derive(Debug, thiserror::Error)]
#[error("the running cluster cannot be compared")]
struct NotComparable;

/// Replays the stream onto `restored`, which holds `backup`, and compares the result with `live`.
/// `None` if no stream of the running cluster leads on from that backup.
pub async fn check_stream(
    scratch: &Scratch,
    restored: &Session,
    store: &BackupStore,
    backup: BackupName,
    live: &Endpoint,
) -> Result<Option<StreamCheck>> {
    let check = async {
        let live = live.session().await.context(NotComparable)?;
        let cluster_id = live.progress().await.context(NotComparable)?.cluster_id;
        // It is listed only now, so that its end is recent enough not to be compacted.
        let history = store.history(&store.catalog().await?).await?;
        let span = history
            .tail(cluster_id)
            .and_then(|tail| history.span_up_to(&tail));
        let Some((span, replay)) =
            span.and_then(|span| Some((span, replay_through(span, backup)?)))
        else {
            return Ok(None);
        };
        let replayed = scratch.replay(restored, store, &replay).await;
        let changes = replayed.map_err(|error| span.explain(error))?;
        let revision = replay.end.revision;
        compare(restored, &live, revision).await?;
        anyhow::Ok(Some(StreamCheck::Matches { changes, revision }))
    };
    match check.await {
        // Neither says anything about the stream or the backup.
        Err(error) if error.is::<NotComparable>() || error.is::<NoRoomToReplay>() => {
            Ok(Some(StreamCheck::Skipped(format!("{error:#}"))))
        }
        checked => checked,
    }
}

/// From the backup before this one. A backup is verified when it is new, and little follows it yet.
fn replay_through(span: &Span, backup: BackupName) -> Option<Replay> {
    let index = span.bases.iter().position(|base| base.name == backup)?;
    let base = span.bases.get(index.saturating_sub(1))?;
    Some(span.replay_from(*base, span.end))
}

/// The copy sets the bounds of each page, since etcd walks through the whole range that it is asked for.
async fn compare(restored: &Session, live: &Session, revision: i64) -> Result<()> {
    let mut start = vec![0];
    let mut limit = FIRST_PAGE;
    loop {
        let Some(ours) = restored.page(&start, None, limit, 0).await? else {
            anyhow::ensure!(limit > 1, "a value is too large to compare");
            limit = limit.div_ceil(8);
            continue;
        };
        let last = ours.last().filter(|_| ours.len() == limit);
        let end = last.map(|entry| [&entry.key[..], &[0]].concat());
        let theirs = live
            .page(&start, end.as_deref(), limit + 1, revision)
            .await
            .context(NotComparable)?;
        let theirs = theirs.context("the running cluster holds far more than the replay gives")?;
        if let Some(key) = first_difference(&ours, &theirs) {
            bail!(
                "the replay differs from the running cluster at revision {revision}, in the key {}",
                key.escape_ascii()
            );
        }
        let Some(end) = end else {
            return Ok(());
        };
        start = end;
        let bytes: usize = ours.iter().map(|it| it.key.len() + it.value.len()).sum();
        limit = (limit * PAGE_BYTES / bytes.max(1)).clamp(1, LARGEST_PAGE.min(limit * 4));
    }
}

fn first_difference<'a>(ours: &'a [Entry], theirs: &'a [Entry]) -> Option<&'a [u8]> {
    let same = ours
        .iter()
        .zip(theirs)
        .take_while(|(one, other)| one == other)
        .count();
    let differing = ours.get(same).into_iter().chain(theirs.get(same));
    differing.map(|entry| &entry.key[..]).min()
}
