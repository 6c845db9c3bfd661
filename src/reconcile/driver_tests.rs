//! The driver under paused time, with a loop whose jobs misbehave.

use std::sync::{Arc, Mutex};

use anyhow::bail;

use super::*;
use crate::reconcile::{Action, Condition, State, Timeout};

/// Both planner and executor. A job's name says how it behaves.
#[derive(Clone, Default)]
struct World {
    jobs: Arc<Mutex<Vec<&'static str>>>,
    runs: Arc<Mutex<Vec<&'static str>>>,
    passes: Arc<Mutex<u32>>,
}

impl Action for &'static str {
    fn describe(&self) -> Change {
        Change::new("job", *self, "it is listed")
    }

    fn remedy(&self) -> String {
        "try something else".to_owned()
    }

    fn timeout(&self) -> Timeout {
        if *self == "mkfs" {
            Timeout::ToTheEnd
        } else {
            Timeout::Unlimited
        }
    }
}

impl Condition for String {
    fn assess(&self) -> Assessment {
        Assessment::Ok
    }
}

impl Planner for World {
    type Action = &'static str;
    type Condition = String;

    async fn plan(&mut self) -> Result<Plan<&'static str, String>> {
        *self.passes.lock().unwrap() += 1;
        let actions = self
            .jobs
            .lock()
            .unwrap()
            .iter()
            .map(|job| (Subject::Other(job.to_string()), *job))
            .collect();
        Ok(Plan {
            actions,
            ..Plan::default()
        })
    }
}

impl Executor<&'static str> for World {
    async fn execute(&self, job: &&'static str) -> Result<Outcome> {
        self.runs.lock().unwrap().push(job);
        match *job {
            "fails" => bail!("no luck"),
            "fails slowly" => {
                sleep(Duration::from_secs(60)).await;
                bail!("no luck")
            }
            "panics" => panic!("on purpose"),
            "warns twice" if self.runs.lock().unwrap().len() <= 2 => {
                return Ok(Outcome::Warning("no luck".to_owned()));
            }
            "never sticks" => return Ok(Outcome::Done),
            "mkfs" | "fsck" => sleep(Duration::from_secs(500)).await,
            _ => {}
        }
        self.jobs.lock().unwrap().retain(|other| other != job);
        Ok(Outcome::Done)
    }
}

/// Drives `jobs` for `seconds` of paused time, then stops the driver.
async fn drive(jobs: &[&'static str], seconds: u64) -> (World, Vec<Finding>) {
    let world = World::default();
    world.jobs.lock().unwrap().extend(jobs);
    let driver = Driver {
        registry: StatusRegistry::default(),
        sync_interval: Duration::from_secs(60),
        stop: CancellationToken::new(),
    };
    let task = tokio::spawn(
        driver
            .clone()
            .run(Subject::Node, world.clone(), world.clone()),
    );
    sleep(Duration::from_secs(seconds)).await;
    let findings = driver.registry.findings();
    driver.stop.cancel();
    task.await.unwrap();
    (world, findings)
}

#[tokio::test(start_paused = true)]
async fn plans_again_at_once_after_progress_and_then_idles() {
    assert_eq!(*drive(&["works"], 59).await.0.passes.lock().unwrap(), 2);
    assert_eq!(*drive(&["works"], 61).await.0.passes.lock().unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_failure_or_panic_holds_up_no_other_subject() {
    let (world, findings) = drive(&["fails", "panics", "works"], 5).await;
    assert_eq!(*world.jobs.lock().unwrap(), ["fails", "panics"]);
    let states: Vec<_> = findings.iter().map(|finding| finding.state).collect();
    assert_eq!(states, [State::Failed, State::Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_stays_in_sight_while_it_is_retried() {
    let states: Vec<_> = drive(&["fails slowly"], 90)
        .await
        .1
        .iter()
        .map(|finding| finding.state)
        .collect();
    assert_eq!(states, [State::Working, State::Failed]);
}

#[tokio::test(start_paused = true)]
async fn retries_within_seconds_but_never_spins() {
    for job in ["fails", "never sticks"] {
        let runs = drive(&[job], 60).await.0.runs.lock().unwrap().len();
        assert!((8..25).contains(&runs), "{job}: {runs} runs");
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_waits_for_a_mkfs_and_for_nothing_else() {
    assert_eq!(
        *drive(&["fsck", "mkfs"], 1).await.0.jobs.lock().unwrap(),
        ["fsck"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_repeated_action_is_recorded_again_when_it_ends_differently() {
    let world = World::default();
    world.jobs.lock().unwrap().push("warns twice");
    let driver = Driver {
        registry: StatusRegistry::default(),
        sync_interval: Duration::from_secs(60),
        stop: CancellationToken::new(),
    };
    let mut records = driver.registry.records();
    tokio::spawn(driver.clone().run(Subject::Node, world.clone(), world));
    sleep(Duration::from_secs(30)).await;
    let outcomes = std::iter::from_fn(|| records.try_recv().ok()).map(|record| record.outcome());
    assert_eq!(Vec::from_iter(outcomes), ["warned", "done"]);
    assert_eq!(
        driver.registry.watch().borrow()[&Subject::Node]
            .counts
            .errors,
        2
    );
}
