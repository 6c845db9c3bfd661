//! Starting and stopping loops as the things they look after come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::reconcile::{Driver, Executor, Finding, Planner, State, changed, surviving_panic};

const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// Keeps one loop running for each of `wanted()`, which is asked again whenever `source` changes.
pub async fn one_loop_each<K: Ord + Clone, T, P: Planner, E: Executor<P::Action>>(
    driver: Driver,
    mut source: watch::Receiver<T>,
    wanted: impl Fn() -> BTreeSet<K>,
    build: impl Fn(K) -> (String, P, E),
) {
    let mut running: BTreeMap<K, (String, CancellationToken, JoinHandle<()>)> = BTreeMap::new();
    loop {
        source.mark_unchanged();
        let is_over = driver.stop.is_cancelled();
        let keys = if is_over { BTreeSet::new() } else { wanted() };
        for key in &keys {
            running.entry(key.clone()).or_insert_with(|| {
                let ((name, planner, executor), stop) = (build(key.clone()), driver.stop.child_token());
                (
                    name.clone(),
                    stop.clone(),
                    tokio::spawn(Driver { stop, ..driver.clone() }.run(name, planner, executor)),
                )
            });
        }
        let gone: Vec<_> = running.extract_if(.., |key, _| !keys.contains(key)).collect();
        for (_, (name, stop, task)) in gone {
            stop.cancel();
            task.await.ok();
            if !is_over {
                driver.board.remove(&name);
            }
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
                    driver.board.post(subject, vec![Finding::new(subject, State::Unknown, format!("{error:#}"))])
                }
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(RETRY.1);
        }
    };
    driver.board.show(subject, vec![Finding::new(subject, State::Working, "starting")]);
    let value = driver.stop.run_until_cancelled(retrying).await?;
    driver.board.remove(subject);
    Some(value)
}
