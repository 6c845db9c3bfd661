//! Starting and stopping loops as the things they look after come and go.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    time::Duration,
};

use anyhow::Result;
use backon::Retryable;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::reconcile::{
    Assessment, Driver, Finding, Subject, changed, jittered_backoff, surviving_panic,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Keeps the loops of each of `wanted()` running. It is asked again whenever `source` changes.
///
/// Loops that are slow to stop, on a hung volume for one, hold up only their own successors.
pub async fn loops_for_each<K: Ord + Clone, T, F: Future<Output = ()> + Send + 'static>(
    driver: Driver,
    mut source: watch::Receiver<T>,
    wanted: impl Fn() -> BTreeSet<K>,
    run: impl Fn(K, Driver) -> F,
) {
    // A key stays here until its task has ended, so that it never has two.
    let mut running: BTreeMap<K, CancellationToken> = BTreeMap::new();
    let mut endings = FuturesUnordered::new();
    while !driver.stop.is_cancelled() {
        source.mark_unchanged();
        let keys = wanted();
        for (key, stop) in &running {
            if !keys.contains(key) {
                stop.cancel();
            }
        }
        for key in keys {
            let Entry::Vacant(place) = running.entry(key.clone()) else {
                continue;
            };
            let stop = place.insert(driver.stop.child_token()).clone();
            let child = Driver {
                stop: stop.clone(),
                ..driver.clone()
            };
            let task = tokio::spawn(run(key.clone(), child));
            endings.push(async move {
                task.await.ok();
                // One that was not asked to stop has panicked, and is started again after a pause.
                stop.run_until_cancelled(sleep(LONGEST_PAUSE)).await;
                key
            });
        }
        tokio::select! {
            () = driver.stop.cancelled() => {}
            () = changed(&mut source) => {}
            Some(key) = endings.next() => {
                running.remove(&key);
            }
        }
    }
    while endings.next().await.is_some() {}
}

/// Tries until it succeeds, showing each failure under `subject`. `None` if the agent stops first.
pub async fn retry_until_ok<T, F: Future<Output = Result<T>>>(
    driver: &Driver,
    subject: &Subject,
    attempt: impl Fn() -> F,
) -> Option<T> {
    let show_failure = |error: &anyhow::Error, _pause| {
        let finding = Finding::new(subject, Assessment::Unknown, format!("{error:#}"));
        driver.registry.post(subject, vec![finding]);
    };
    let try_once = || surviving_panic(attempt());
    let retrying = try_once
        .retry(jittered_backoff(FIRST_PAUSE, LONGEST_PAUSE))
        .notify(show_failure);
    driver.registry.expect(subject);
    // The backoff never runs out, so no error comes back.
    let value = driver.stop.run_until_cancelled(retrying).await?.ok()?;
    driver.registry.remove(subject);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::StatusRegistry;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_is_slow_to_stop_holds_up_only_its_successor() {
        let driver = Driver {
            registry: StatusRegistry::default(),
            sync_interval: MINUTE,
            stop: CancellationToken::new(),
        };
        let keys = watch::Sender::new(BTreeSet::new());
        let started = watch::Sender::new(Vec::new());
        let listed = keys.clone();
        let log = started.clone();
        let run = move |key: &'static str, driver: Driver| {
            log.send_modify(|started| started.push(key));
            async move {
                driver.stop.cancelled().await;
                sleep(MINUTE * 10).await;
            }
        };
        let task = tokio::spawn(loops_for_each(
            driver.clone(),
            keys.subscribe(),
            move || listed.borrow().clone(),
            run,
        ));
        for wanted in [&["main"][..], &[], &["main", "events"]] {
            keys.send_replace(wanted.iter().copied().collect());
            sleep(MINUTE).await;
        }
        assert_eq!(*started.borrow(), ["main", "events"]);
        sleep(MINUTE * 10).await;
        assert_eq!(*started.borrow(), ["main", "events", "main"]);

        driver.stop.cancel();
        sleep(MINUTE).await;
        assert!(!task.is_finished());
        task.await.unwrap();
    }
}
