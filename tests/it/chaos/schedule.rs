//! Which faults strike whom, and when: a pure function of the seed.
//!
//! It keeps to what needs no operator. A round loses one member's data at most, and every other fault ends.

use std::ops::Range;
use std::time::Duration;
use std::{fmt, iter};

use fastrand::Rng;

use crate::fixtures::Platform;

pub const MEMBERS: [&str; 3] = ["a", "b", "c"];
const ROUNDS_IN_A_LIFE: Range<usize> = 6..16;
pub const LEARNER_TIMEOUT: &str = "25s";
/// In milliseconds. Longer than that timeout, and than the 30 s for which work waits on a silent leader's agent.
const LINGERING: Range<u64> = 35_000..42_000;

/// What agents log as they take each step. Faults that wait for these hit a repair however slow the machine is.
const FOUNDING: &[&str] = &[": format /dev", "agree to found", "start cluster", ": link /etc"];
/// Any less of these would also match the wait that comes before them.
const ADDING: &str = "as a learner (it is listed";
const JOINING: &str = ": join cluster";
const REJOINING: &[&str] = &["remove member", ADDING, JOINING, "promote learner"];
const REFORMATTING: &[&str] = &[": format /dev", "remove member", ADDING, JOINING, "promote learner"];
const REATTACHING: &[&str] = &[": attach ", "check and mount", ": link /etc"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillAgent,
    PowerOff,
    /// A new instance, at a new address, for the same volume. On metal that would take a change to `peers`.
    ReplaceNode,
    /// A new node with a blank disk.
    WipeDisk,
    /// etcd's log is gone, and the volume is mounted and kubelet runs before the agent does.
    LoseLog,
    /// From both other members.
    Partition,
    /// From one other member, while the third reaches both.
    CutLink,
    Freeze,
    FillDisk,
    LoseDns,
    LoseStore,
    Throttle,
    StaleAnswers,
    LoseReplies,
}

impl Kind {
    pub fn on(platform: Platform) -> impl Iterator<Item = Self> + Clone {
        use Kind::*;
        let anywhere =
            [KillAgent, PowerOff, WipeDisk, LoseLog, Partition, CutLink, Freeze, FillDisk, LoseDns, LoseStore];
        let on_aws = [ReplaceNode, Throttle, StaleAnswers, LoseReplies];
        anywhere.into_iter().chain(on_aws.into_iter().filter(move |_| platform == Platform::Aws))
    }

    pub fn loses_data(self) -> bool {
        matches!(self, Self::WipeDisk | Self::LoseLog)
    }

    pub fn strikes_all(self) -> bool {
        matches!(self, Self::LoseDns | Self::LoseStore | Self::Throttle | Self::StaleAnswers | Self::LoseReplies)
    }

    /// The steps of the repair that it calls for.
    fn repair(self) -> &'static [&'static str] {
        match self {
            Self::WipeDisk => REFORMATTING,
            Self::LoseLog => REJOINING,
            Self::ReplaceNode => REATTACHING,
            _ => &[],
        }
    }

    /// In milliseconds. Most span etcd's election timeout of a second, and some the agents' patience of two.
    fn lengths(self) -> Range<u64> {
        match self {
            Self::KillAgent | Self::PowerOff | Self::ReplaceNode | Self::WipeDisk => 0..1500,
            Self::Partition | Self::CutLink | Self::Freeze => 500..4000,
            // Longer than the time between two backups, and between two syncs.
            Self::LoseStore => 6000..8000,
            Self::LoseDns => 3500..5500,
            _ => 1500..4500,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blow {
    pub kind: Kind,
    pub member: &'static str,
    /// The delay counts from when an agent logs this, or else from the start of the round.
    pub cue: Option<&'static str>,
    pub delay: Duration,
    pub lasts: Duration,
}

impl Blow {
    fn draw(rng: &mut Rng, kind: Kind, cues: &[&'static str]) -> Self {
        let cue = rng.choice(cues).copied().filter(|_| rng.u8(..4) > 0);
        let delay = Duration::from_millis(rng.u64(..if cue.is_some() { 150 } else { 1500 }));
        let lasts = Duration::from_millis(rng.u64(kind.lengths()));
        Self { kind, member: rng.choice(MEMBERS).unwrap(), cue, delay, lasts }
    }

    /// Stalls the repair of `victim` until the others lose patience with it, or with another's agent.
    fn lingering(rng: &mut Rng, victim: &'static str) -> Self {
        let (kind, member, cue) = if rng.u8(..3) == 0 {
            (rng.choice([Kind::PowerOff, Kind::Partition, Kind::Freeze]).unwrap(), victim, Some(JOINING))
        } else {
            let others = Vec::from_iter(MEMBERS.into_iter().filter(|member| *member != victim));
            (Kind::KillAgent, rng.choice(others).unwrap(), None)
        };
        Self { kind, member, cue, delay: Duration::ZERO, lasts: Duration::from_millis(rng.u64(LINGERING)) }
    }

    fn repeats(&self, other: &Self) -> bool {
        self.kind == other.kind && (self.member == other.member || self.kind.strikes_all())
    }
}

impl fmt::Display for Blow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.kind)?;
        if !self.kind.strikes_all() {
            write!(f, " {}", self.member)?;
        }
        if self.lasts >= Duration::from_millis(LINGERING.start) {
            write!(f, " for {} s", self.lasts.as_secs())?;
        }
        self.cue.map_or(Ok(()), |cue| write!(f, " at \"{}\"", cue.trim_matches([':', ' '])))
    }
}

/// One cluster, from blank disks on. Its first round strikes while it is founded.
pub struct Life {
    /// A campaign from this seed begins with this life.
    pub seed: u64,
    /// Its names are in BIND or Route 53, and not in /etc/hosts.
    pub has_zone: bool,
    pub rounds: Vec<Vec<Blow>>,
    next_seed: u64,
}

impl Life {
    pub fn series(platform: Platform, seed: u64) -> impl Iterator<Item = Self> {
        iter::successors(Some(Self::draw(platform, seed)), move |life| Some(Self::draw(platform, life.next_seed)))
    }

    fn draw(platform: Platform, seed: u64) -> Self {
        let rng = &mut Rng::with_seed(if platform == Platform::Aws { !seed } else { seed });
        let rounds = (0..rng.usize(ROUNDS_IN_A_LIFE)).map(|index| round(rng, platform, index == 0)).collect();
        Self { seed, has_zone: rng.u8(..4) > 0, rounds, next_seed: rng.u32(..).into() }
    }
}

fn round(rng: &mut Rng, platform: Platform, is_founding: bool) -> Vec<Blow> {
    let (grave, mut passing): (Vec<_>, Vec<_>) = Kind::on(platform).partition(|kind| !kind.repair().is_empty());
    // The agent's own death is what its design is most about.
    passing.extend([Kind::KillAgent; 2]);
    let mut blows = Vec::new();
    match (is_founding, rng.u8(..20)) {
        (true, 0..4) => blows.push(Blow::draw(rng, Kind::WipeDisk, FOUNDING)),
        (false, 0..7) => {
            let kind = rng.choice(grave).unwrap();
            blows.push(Blow::draw(rng, kind, &[]));
            if kind.loses_data() && rng.bool() {
                blows.push(Blow::lingering(rng, blows[0].member));
            }
        }
        (false, 7) => {
            let blackout = Blow::draw(rng, Kind::PowerOff, &[]);
            blows.extend(MEMBERS.map(|member| Blow { member, ..blackout }));
        }
        _ => {}
    }
    let cues = if is_founding { FOUNDING } else { blows.first().map_or(&[][..], |blow| blow.kind.repair()) };
    for _ in 0..rng.u8(1..=3) + u8::from(is_founding) {
        let kind = *rng.choice(&passing).unwrap();
        let blow = Blow::draw(rng, kind, cues);
        if !blows.iter().any(|other| blow.repeats(other)) {
            blows.push(blow);
        }
    }
    blows
}
