//! Starting and stopping loops as the things they look after come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::reconcile::{Assessment, Driver, Finding, changed, surviving_panic};

const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// Keeps the loops of each of `wanted()` running. It is asked again whenever `source` changes.
pub async fn loops_for_each<K: Ord + Clone, T, F: Future<Output = ()> + Send + 'static>(
    driver: Driver,
    mut source: watch::Receiver<T>,
    wanted: impl Fn() -> BTreeSet<K>,
    run: impl Fn(K, Driver) -> F,
) {
    let mut running: BTreeMap<K, (CancellationToken, JoinHandle<()>)> = BTreeMap::new();
    loop {
        source.mark_unchanged();
        let is_over = driver.stop.is_cancelled();
        let keys = if is_over { BTreeSet::new() } else { wanted() };
        for key in &keys {
            running.entry(key.clone()).or_insert_with(|| {
                let stop = driver.stop.child_token();
                (stop.clone(), tokio::spawn(run(key.clone(), Driver { stop, ..driver.clone() })))
            });
        }
        let gone: Vec<_> = running.extract_if(.., |key, _| !keys.contains(key)).collect();
        for (_, (stop, task)) in gone {
            stop.cancel();
            task.await.ok();
        }
        if is_over {
            return;
        }
        driver.stop.run_until_cancelled(changed(&mut source)).await;
    }
}

/// Tries until it succeeds, showing each failure under `subject`. `None` if the agent stops first.
pub async fn insist<T, F: Future<Output = Result<T>>>(
    driver: &Driver,
    subject: &str,
    attempt: impl Fn() -> F,
) -> Option<T> {
    let retrying = async {
        let mut pause = RETRY.0;
        loop {
            match surviving_panic(attempt()).await {
                Ok(value) => return value,
                Err(error) => {
                    driver.board.post(subject, vec![Finding::new(subject, Assessment::Unknown, format!("{error:#}"))])
                }
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(RETRY.1);
        }
    };
    driver.board.expect(subject);
    let value = driver.stop.run_until_cancelled(retrying).await?;
    driver.board.remove(subject);
    Some(value)
}
