//! The task that keeps one cluster's stream of changes going.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::{info, warn};

use super::{
    feed::{Ending, Feed},
    head::Head,
    lag::Lag,
    state::{Exposure, StreamCondition, StreamState},
};
use crate::{
    etcd::{
        backup::{
            Demand,
            archive::{
                BackupStore, BackupStoreWriter,
                stream::{BadPiece, History, PieceName},
            },
            lineage,
            plan::rank,
        },
        client::{Endpoint, Gap, Progress, Session},
        observe::{Observation, ObservationReceiver},
        state::Id,
    },
    reconcile::{changed, publish, surviving_panic},
};

/// The first pause after a look that did not end well. It grows, up to the interval.
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// A look that takes longer has a store that is slow, or hangs.
const SLOW_LOOK: Duration = Duration::from_secs(5);
/// How often the whole store is listed, which shows a piece that has gone missing.
const RELIST: Duration = Duration::from_secs(900);

/// One agent's part in one cluster's stream.
pub struct Recorder {
    writer: BackupStoreWriter,
    interval: Duration,
    observations: ObservationReceiver,
    /// Asks the backup loop for a snapshot.
    demand: watch::Sender<Option<Demand>>,
    state: watch::Sender<StreamState>,
    session: Option<Session>,
    known: Knowledge,
}

/// What holds for one etcd cluster ID, and is forgotten with a restore.
#[derive(Default)]
struct Knowledge {
    cluster_id: Option<Id>,
    head: Option<Head>,
    listed_at: Option<Instant>,
    lag: Lag,
    /// Set while this agent writes the stream.
    feed: Option<Feed>,
}

impl Recorder {
    pub fn new(
        writer: BackupStoreWriter,
        interval: Duration,
        observations: ObservationReceiver,
        demand: watch::Sender<Option<Demand>>,
    ) -> Self {
        let state = StreamState {
            condition: StreamCondition::NoMember,
            exposure: None,
        };
        Self {
            writer,
            interval,
            observations,
            demand,
            state: watch::Sender::new(state),
            session: None,
            known: Knowledge::default(),
        }
    }

    pub fn state(&self) -> watch::Receiver<StreamState> {
        self.state.subscribe()
    }

    /// Never ends.
    pub async fn run(mut self) {
        let mut retry = FIRST_RETRY;
        let mut last_look = Timestamp::now();
        loop {
            let began = Instant::now();
            let delay = report_delay(self.state.clone(), last_look, SLOW_LOOK);
            last_look = Timestamp::now();
            let looked = tokio::select! {
                looked = surviving_panic(Box::pin(self.look())) => looked,
                never = delay => match never {},
            };
            let condition = match looked {
                Ok(condition) => condition,
                Err(error) => StreamCondition::Failed {
                    error: format!("{error:#}"),
                    loss: self.exposure(),
                },
            };
            self.report(condition.clone());
            match condition {
                StreamCondition::Current { .. } | StreamCondition::Behind(_) => {
                    retry = FIRST_RETRY;
                    self.rest_until(began + self.interval).await;
                }
                StreamCondition::NoMember | StreamCondition::Split => {
                    retry = FIRST_RETRY;
                    tokio::select! {
                        () = changed(&mut self.observations) => {}
                        () = sleep(self.interval) => {}
                    }
                }
                _ => {
                    sleep(retry).await;
                    retry = self.interval.min(retry * 3 / 2);
                }
            }
        }
    }

    async fn rest_until(&self, time: Instant) {
        match &self.known.feed {
            Some(feed) => tokio::select! {
                () = sleep_until(time) => {}
                () = feed.wait_until_urgent() => {}
            },
            None => sleep_until(time).await,
        }
    }

    fn report(&self, condition: StreamCondition) {
        let is_known = !matches!(
            condition,
            StreamCondition::NoMember | StreamCondition::Split
        );
        let exposure = if is_known { self.exposure() } else { None };
        publish(
            &self.state,
            StreamState {
                condition,
                exposure,
            },
        );
    }

    /// `None` until etcd has been asked.
    fn exposure(&self) -> Option<Exposure> {
        self.known.head.as_ref()?;
        Some(
            self.known
                .lag
                .unstored_since()
                .map_or(Exposure::Nothing, Exposure::WritesSince),
        )
    }

    /// Compares etcd with the store, and stores a piece if that falls to this agent.
    async fn look(&mut self) -> Result<StreamCondition> {
        let seen = self.observations.borrow_and_update().clone();
        let Some(seen) = seen else {
            return Ok(self.stand_down(StreamCondition::NoMember));
        };
        if seen.view.sides.is_split() {
            return Ok(self.stand_down(StreamCondition::Split));
        }
        let Some((endpoint, live)) = self.ask_own_member(&seen).await else {
            return Ok(self.stand_down(StreamCondition::NoMember));
        };
        if self.known.cluster_id != Some(live.cluster_id) {
            self.known = Knowledge {
                cluster_id: Some(live.cluster_id),
                ..Knowledge::default()
            };
        }
        self.known.lag.saw(live.point);
        let rank = if live.is_leader {
            0
        } else {
            rank(&seen.view).unwrap_or(1).max(1)
        };

        self.follow_store(&seen, &live).await?;
        let is_overdue = self
            .known
            .lag
            .is_overdue(rank, self.interval, Timestamp::now());
        let is_responsible = live.is_leader || is_overdue || self.known.feed.is_some();
        if is_responsible {
            self.record(&endpoint, &live).await?;
        }
        Ok(self.conclude(&live, is_responsible))
    }

    fn stand_down(&mut self, why: StreamCondition) -> StreamCondition {
        self.session = None;
        self.known.feed = None;
        publish(&self.demand, None);
        why
    }

    /// `None` unless it has a quorum, in the cluster that the controller has seen.
    async fn ask_own_member(&mut self, seen: &Observation) -> Option<(Endpoint, Progress)> {
        let view = &seen.view;
        let endpoint = seen
            .endpoints
            .get(view.me())
            .filter(|_| view.is_healthy(view.me()))?;
        let session = match self.session.take() {
            Some(session) => session,
            None => endpoint.session().await.ok()?,
        };
        let live = session.progress().await.ok()?;
        self.session = Some(session);
        (view.quorum.as_ref()?.cluster_id == live.cluster_id).then(|| (endpoint.clone(), live))
    }

    /// Brings the head up to date with what other agents have stored.
    async fn follow_store(&mut self, seen: &Observation, live: &Progress) -> Result<()> {
        let known = &mut self.known;
        let is_fresh = known.listed_at.is_some_and(|time| time.elapsed() < RELIST);
        if let Some(head) = &mut known.head
            && is_fresh
            && head.gap.is_none()
        {
            if live.point.revision > head.end.revision {
                let later = list_pieces(&self.writer.backup_store, &head.cursor()).await?;
                let chain = head.chain;
                if head.follow(&later) && (!live.is_leader || head.chain != chain) {
                    known.feed = None;
                }
            }
            known.lag.stored(head.end);
            // Before stepping in, look for a new chain. That shows only by its backup until it has a piece.
            if known.feed.is_some() || !known.lag.is_overdue(1, self.interval, Timestamp::now()) {
                return Ok(());
            }
        }
        self.list_store(seen, live.cluster_id).await?;
        if let Some(head) = &self.known.head {
            self.known.lag.stored(head.end);
        }
        Ok(())
    }

    async fn list_store(&mut self, seen: &Observation, cluster_id: Id) -> Result<()> {
        let store = self.writer.backup_store.with_lineage(lineage(&seen.view));
        let mut catalog = store.catalog().await?;
        catalog.drop_future(Timestamp::now());
        let pieces = list_pieces(&store, "").await?;
        let mut found = Head::find(&catalog, &History::new(&catalog, pieces), cluster_id);

        let known = &mut self.known;
        let earlier = known.head.as_ref();
        match (&mut found, earlier) {
            // Only a later chain ends a gap.
            (Some(found), Some(earlier))
                if earlier.gap.is_some() && !found.has_restarted_since(earlier) =>
            {
                *found = earlier.clone()
            }
            (Some(found), Some(earlier)) if found.tail.is_some() && found.tail == earlier.tail => {}
            _ => known.feed = None,
        }
        known.head = found;
        known.listed_at = Some(Instant::now());
        Ok(())
    }

    /// Stores the next piece, if there is anything for it.
    async fn record(&mut self, endpoint: &Endpoint, live: &Progress) -> Result<()> {
        let Some(mut head) = self.known.head.clone().filter(|head| head.gap.is_none()) else {
            return Ok(());
        };
        match self.append_to(&mut head, endpoint, live).await {
            Ok(()) => self.known.lag.stored(head.end),
            Err(error) => {
                let gap: Gap = error.downcast()?;
                let key = &self.writer.backup_store.key;
                warn!(
                    "changes/{key}: the stream has a gap after revision {}: {gap}",
                    head.end.revision
                );
                self.known.feed = None;
                head.gap = Some(gap);
            }
        }
        self.known.head = Some(head);
        Ok(())
    }

    async fn append_to(
        &mut self,
        head: &mut Head,
        endpoint: &Endpoint,
        live: &Progress,
    ) -> Result<()> {
        let feed = match self.known.feed.take() {
            Some(feed) => feed,
            None => self.start_feed(head, endpoint).await?,
        };
        let feed = self.known.feed.insert(feed);
        feed.catch_up(live.point.revision).await;
        feed.discard_through(head.end.revision);
        let mut batch = feed.peek();
        if batch.is_empty() {
            let ending = feed.ending();
            if ending.is_none() && live.point.revision <= head.end.revision {
                return Ok(());
            }
            self.known.feed = None;
            match ending {
                Some(Ending::Gap(gap)) => bail!(gap),
                Some(Ending::Failure(_)) if live.point.revision <= head.end.revision => {
                    return Ok(());
                }
                Some(Ending::Failure(why)) => bail!(why),
                None => bail!("etcd's watch delivers nothing"),
            }
        }
        // An agent that catches up has seen these revisions before their changes.
        for transaction in &mut batch {
            if let Some(time) = self.known.lag.first_seen(transaction.revision) {
                transaction.time = transaction.time.min(time.as_millisecond());
            }
        }
        head.append(
            self.writer
                .append(head.chain, head.checksum(), batch)
                .await?,
        );
        feed.discard_through(head.end.revision);
        Ok(())
    }

    /// Fails with [`Gap`] if etcd's history cannot be that of the head.
    async fn start_feed(&self, head: &Head, endpoint: &Endpoint) -> Result<Feed> {
        let store = &self.writer.backup_store;
        // It is asked anew, since the head was read after the last answer.
        let session = self.session.as_ref().context("etcd is not connected")?;
        let revision = session.progress().await?.point.revision;
        if revision < head.end.revision {
            bail!(Gap(format!("etcd has gone back to revision {revision}")));
        }
        let mut stored = None;
        if let Some(tail) = head.tail {
            match store.piece(tail).await {
                Ok(mut piece) => stored = piece.transactions.pop(),
                Err(error) if error.is::<BadPiece>() => bail!(Gap(format!("{error:#}"))),
                Err(error) => return Err(error),
            }
        }
        info!(
            "changes/{}: storing the changes after revision {}",
            store.key, head.end.revision
        );
        Ok(Feed::start(endpoint.clone(), head.end.revision, stored))
    }

    /// Says how the stream stands, and asks for a backup if it needs one.
    fn conclude(&self, live: &Progress, is_responsible: bool) -> StreamCondition {
        let loss = self.exposure().unwrap_or(Exposure::Nothing);
        let cluster_id = live.cluster_id;
        let (condition, demand) = match &self.known.head {
            None => (StreamCondition::NoBase, Some(Demand::Base { cluster_id })),
            Some(Head {
                gap: Some(gap),
                chain,
                end,
                ..
            }) => {
                let condition = StreamCondition::Gap {
                    revision: end.revision,
                    gap: gap.clone(),
                    loss,
                };
                (
                    condition,
                    Some(Demand::Restart {
                        chain: *chain,
                        why: gap.clone(),
                    }),
                )
            }
            Some(_)
                if self
                    .known
                    .lag
                    .is_overdue(1, self.interval, Timestamp::now()) =>
            {
                (StreamCondition::Behind(loss), None)
            }
            Some(head) => (
                StreamCondition::Current {
                    interval: self.interval,
                    since: head.since,
                },
                None,
            ),
        };
        publish(&self.demand, demand.filter(|_| is_responsible));
        condition
    }
}

/// A chain from a clock that was ahead is left out, since no new one could follow it.
async fn list_pieces(store: &BackupStore, after: &str) -> Result<Vec<PieceName>> {
    let mut pieces = store.pieces_after(after).await?;
    let now = Timestamp::now();
    pieces.retain(|piece| !piece.chain.root.is_future(now));
    Ok(pieces)
}

/// Reports that writes are at risk once a look has taken `limit`. A store that hangs is given up
/// only after half a minute.
async fn report_delay(
    state: watch::Sender<StreamState>,
    last_look: Timestamp,
    limit: Duration,
) -> Infallible {
    sleep(limit).await;
    state.send_if_modified(|state| {
        if !matches!(state.condition, StreamCondition::Current { .. }) {
            return false;
        }
        let loss = match state.exposure {
            Some(earlier @ Exposure::WritesSince(_)) => earlier,
            _ => Exposure::WritesSince(last_look),
        };
        *state = StreamState {
            condition: StreamCondition::Behind(loss),
            exposure: Some(loss),
        };
        true
    });
    std::future::pending().await
}
