//! Playing rounds, counting them, and saying how to replay one that fails.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::checks::{Ledger, converged};
use super::cluster::{Cluster, LAST_RESORTS};
use super::faults;
use super::schedule::{Blow, Kind, Life};
use crate::fixtures::Platform;

/// For a busy machine, and kubelet's doubling pauses before it restarts an etcd that found its disk
/// full.
const TIMEOUT: Duration = Duration::from_secs(300);
const TICK: Duration = Duration::from_millis(25);
/// Between tries of a fault that cannot begin or end yet, and between looks at a cluster that
/// recovers.
const RETRY: Duration = Duration::from_millis(200);

/// Shared by the platforms. A failure on one stops the other after its round.
pub struct Campaign {
    /// If there are any, each round after a founding holds one of them, in turn.
    focus: Vec<Kind>,
    tally: Mutex<Tally>,
}

/// The totals that a campaign prints at its end.
#[derive(Default)]
struct Tally {
    /// How many passed on each platform, and in what time.
    rounds: BTreeMap<&'static str, (u32, Duration)>,
    foundings: usize,
    writes: usize,
    faults: BTreeMap<Kind, usize>,
    last_resorts: BTreeMap<&'static str, usize>,
    failures: Vec<String>,
}

impl Campaign {
    pub fn new(focus: &[Kind]) -> Self {
        Self {
            focus: focus.to_vec(),
            tally: Mutex::default(),
        }
    }

    /// Panics if a round fails. Gives the last cluster, unless there was no round or the other
    /// platform failed.
    pub fn run(&self, platform: Platform, seed: u64, rounds: usize) -> Option<(Cluster, Ledger)> {
        let mut played = 0;
        // The tally also shows the kinds that never struck.
        for kind in Kind::on(platform) {
            self.tally.lock().unwrap().faults.entry(kind).or_default();
        }
        for life in Life::series(platform, seed, &self.focus).take_while(|_| rounds > 0) {
            let mut started = Instant::now();
            let mut trail = Trail::new(self, platform, life.seed);
            let mut cluster = Cluster::start(platform, life.has_zone, &trail.dir);
            let mut ledger = Ledger::default();
            for blows in &life.rounds {
                let is_founding = trail.round == 0;
                let story = Vec::from_iter(blows.iter().map(Blow::to_string));
                let writes_before = if is_founding { 0 } else { ledger.writes() };
                trail.round += 1;
                trail.note(format_args!("round {}: {}", trail.round, story.join(", ")));
                strike(&mut cluster, &mut ledger, blows, &trail);
                let members = await_recovery(&cluster, &mut ledger, &trail);
                ledger.check(&cluster, members, blows);
                read_logs(&mut cluster);
                cluster.forget_repairs();

                played += 1;
                let took = std::mem::replace(&mut started, Instant::now()).elapsed();
                let founding = if is_founding {
                    format!("founding from seed {}: ", life.seed)
                } else {
                    String::new()
                };
                println!(
                    "{:5} {played:3}/{rounds} ok {took:5.1?}  {founding}{}",
                    name(platform),
                    story.join(", ")
                );
                let mut tally = self.tally.lock().unwrap();
                tally.add(platform, took, blows);
                tally.foundings += usize::from(is_founding);
                tally.writes += ledger.writes() - writes_before;
                for ((step, _), count) in LAST_RESORTS
                    .into_iter()
                    .zip(std::mem::take(&mut cluster.last_resorts))
                {
                    *tally.last_resorts.entry(step).or_default() += count;
                }
                if !tally.failures.is_empty() {
                    return None;
                } else if played == rounds {
                    return Some((cluster, ledger));
                }
            }
        }
        None
    }
}

fn name(platform: Platform) -> &'static str {
    if platform == Platform::Aws {
        "aws"
    } else {
        "metal"
    }
}

/// How far one fault of a round has come.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    AwaitsCue,
    BeginsAt(Instant),
    EndsAt(Instant),
    Over,
}

/// Returns when every blow has begun and ended.
fn strike(cluster: &mut Cluster, ledger: &mut Ledger, blows: &[Blow], trail: &Trail) {
    for blow in blows.iter().filter(|blow| blow.kind == Kind::ChangeByte) {
        faults::store_value(cluster, blow.member);
    }
    let started = Instant::now();
    let mut stages: Vec<_> = blows.iter().map(|blow| (blow, Stage::AwaitsCue)).collect();
    while stages.iter().any(|(_, stage)| *stage != Stage::Over) {
        assert!(
            started.elapsed() < TIMEOUT,
            "the masters never came to the step that a fault awaits: {stages:#?}"
        );
        ledger.watch(cluster);
        let news = read_logs(cluster);
        for (blow, stage) in &mut stages {
            let now = Instant::now();
            *stage = match *stage {
                Stage::AwaitsCue if blow.cue.is_none_or(|cue| news.contains(cue)) => {
                    Stage::BeginsAt(now + blow.delay)
                }
                Stage::BeginsAt(due) if due <= now => match faults::begin(cluster, blow) {
                    true => {
                        trail.note(format_args!("began {blow}"));
                        Stage::EndsAt(Instant::now() + blow.lasts)
                    }
                    false => Stage::BeginsAt(now + RETRY),
                },
                Stage::EndsAt(due) if due <= now => match faults::end(cluster, blow) {
                    true => {
                        trail.note(format_args!("ended {blow}"));
                        Stage::Over
                    }
                    false => Stage::EndsAt(now + RETRY),
                },
                unchanged => unchanged,
            };
        }
        thread::sleep(TICK);
    }
}

/// Gives the members' IDs.
fn await_recovery(cluster: &Cluster, ledger: &mut Ledger, trail: &Trail) -> BTreeMap<String, u64> {
    let started = Instant::now();
    let mut last = String::new();
    loop {
        ledger.watch(cluster);
        match converged(cluster) {
            Ok(members) => return members,
            Err(open) if started.elapsed() > TIMEOUT => {
                panic!("not converged after {TIMEOUT:?}: {open}")
            }
            Err(open) if open != last => {
                trail.note(format_args!("waiting for {open}"));
                last = open;
            }
            Err(_) => {}
        }
        thread::sleep(RETRY);
    }
}

/// An agent survives a panic in one of its loops, so only its log shows it.
fn read_logs(cluster: &mut Cluster) -> String {
    let news = cluster.news();
    assert!(!news.contains("panicked at"), "an agent panicked:\n{news}");
    news
}

/// The directory of one life's logs, which is kept only if a round fails.
struct Trail<'a> {
    campaign: &'a Campaign,
    platform: Platform,
    seed: u64,
    round: usize,
    dir: PathBuf,
    log: File,
}

impl<'a> Trail<'a> {
    fn new(campaign: &'a Campaign, platform: Platform, seed: u64) -> Self {
        let prefix = format!("kubeboot-chaos-{}-{seed}-", name(platform));
        let dir = tempfile::Builder::new()
            .prefix(&prefix)
            .tempdir()
            .unwrap()
            .keep();
        Self {
            campaign,
            platform,
            seed,
            round: 0,
            log: File::create(dir.join("faults.log")).unwrap(),
            dir,
        }
    }

    fn note(&self, event: fmt::Arguments) {
        writeln!(&self.log, "{:.3} {event}", jiff::Timestamp::now()).unwrap();
    }
}

impl Drop for Trail<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            return fs::remove_dir_all(&self.dir).unwrap();
        }
        let Self { seed, round, .. } = *self;
        let platform = name(self.platform);
        let dir = self.dir.display();
        let focus =
            Vec::from_iter(self.campaign.focus.iter().map(|kind| format!("{kind:?}"))).join(",");
        let failure = format!(
            "FAILED on {platform}, in round {round} of the cluster with seed {seed}. The logs are in {dir}\n\
             The same faults again, though their timing will vary:\n  \
             KUBEBOOT_CHAOS_PLATFORM={platform} KUBEBOOT_CHAOS_SEED={seed} KUBEBOOT_CHAOS_ROUNDS={} \
             KUBEBOOT_CHAOS_FAULTS={focus} make chaos",
            round.max(1)
        );
        eprintln!("{failure}");
        self.campaign.tally.lock().unwrap().failures.push(failure);
    }
}

impl Tally {
    fn add(&mut self, platform: Platform, took: Duration, blows: &[Blow]) {
        let (count, time) = self.rounds.entry(name(platform)).or_default();
        (*count, *time) = (*count + 1, *time + took);
        blows
            .iter()
            .for_each(|blow| *self.faults.entry(blow.kind).or_default() += 1);
    }
}

impl fmt::Display for Campaign {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Tally {
            rounds,
            foundings,
            writes,
            faults,
            last_resorts,
            failures,
        } = &*self.tally.lock().unwrap();
        for (platform, (count, time)) in rounds {
            writeln!(
                f,
                "{count} rounds passed on {platform}, in {:.1?} each",
                *time / *count
            )?;
        }
        writeln!(
            f,
            "{foundings} foundings, {writes} acknowledged writes, {} faults:",
            faults.values().sum::<usize>()
        )?;
        faults
            .iter()
            .try_for_each(|(kind, count)| writeln!(f, "{count:5} {kind:?}"))?;
        last_resorts
            .iter()
            .try_for_each(|(step, count)| writeln!(f, "{count} {step}"))?;
        f.write_str(&failures.join("\n"))
    }
}
