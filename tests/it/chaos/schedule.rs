//! Which faults strike whom, and when: a pure function of the seed.
//!
//! It keeps to what needs no operator. A round loses one member's data at most, and every other
//! fault ends.

use std::ops::Range;
use std::time::Duration;
use std::{fmt, iter};

use fastrand::Rng;

use crate::fixtures::Platform;

pub const MEMBERS: [&str; 3] = ["a", "b", "c"];
const ROUNDS_IN_A_LIFE: Range<usize> = 6..16;
pub const LEARNER_TIMEOUT: &str = "25s";
/// In milliseconds. Longer than that timeout, and than the 30 s for which work waits on a silent
/// leader's agent.
const LINGERING: Range<u64> = 35_000..42_000;

/// What agents log as they take each step. Faults that wait for these hit a repair however slow the
/// machine is.
const FOUNDING: &[&str] = &[
    ": format /dev",
    "agree to found",
    "start cluster",
    ": link /etc",
];
/// Any less of these would also match the wait that comes before them.
const ADDING: &str = "as a learner (it is listed";
const JOINING: &str = ": join cluster";
const PROMOTING: &str = "promote learner";
const REJOINING: &[&str] = &["remove member", ADDING, JOINING, PROMOTING];
const REFORMATTING: &[&str] = &[": format /dev", "remove member", ADDING, JOINING, PROMOTING];
const REATTACHING: &[&str] = &[": attach ", "check and mount", ": link /etc"];

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillAgent,
    PowerOff,
    /// A power-off in which the volume loses what was not synced.
    PowerCut,
    /// The same for all three, at one moment.
    PowerCutAll,
    /// A new instance, at a new address, for the same volume. On metal that would take a change to
    /// `peers`.
    ReplaceNode,
    /// A new node with a blank disk.
    WipeDisk,
    /// etcd's log is gone, and the volume is mounted and kubelet runs before the agent does.
    LoseLog,
    DamageLog,
    DamageDatabase,
    /// In a value, where only a hash shows it.
    ChangeByte,
    /// A snapshot is taken as it begins, and put back as it ends.
    RevertDisk,
    /// A snapshot boots on another machine, beside the live member.
    CopyDisk,
    /// A new machine with a blank disk, at a new address. The old one is only powered off.
    ReplaceMachine,
    /// That old machine is powered on again.
    ReturnMachine,
    KillFilesystem,
    /// From both other members.
    Partition,
    /// From one other member, while the third reaches both.
    CutLink,
    Freeze,
    FillDisk,
    LoseDns,
    LoseStore,
    HangStore,
    Throttle,
    StaleAnswers,
    LoseReplies,
}

impl Kind {
    pub fn on(platform: Platform) -> impl Iterator<Item = Self> {
        let mut kinds = [
            Self::grave(platform),
            Self::passing(platform),
            vec![Self::CopyDisk, Self::PowerCutAll],
        ]
        .concat();
        if platform == Platform::Metal {
            kinds.push(Self::ReturnMachine);
        }
        kinds.into_iter()
    }

    /// Those that cost a member its machine or its data. A round has one at most.
    fn grave(platform: Platform) -> Vec<Self> {
        use Kind::*;
        let replacement = if platform == Platform::Aws {
            ReplaceNode
        } else {
            ReplaceMachine
        };
        vec![
            replacement,
            WipeDisk,
            LoseLog,
            DamageLog,
            DamageDatabase,
            ChangeByte,
            RevertDisk,
        ]
    }

    /// Those that any round may have several of.
    fn passing(platform: Platform) -> Vec<Self> {
        use Kind::*;
        let mut kinds = vec![KillAgent, PowerOff, PowerCut, Partition, CutLink, Freeze];
        kinds.extend([FillDisk, KillFilesystem, LoseDns, LoseStore, HangStore]);
        if platform == Platform::Aws {
            kinds.extend([Throttle, StaleAnswers, LoseReplies]);
        }
        kinds
    }

    pub fn loses_data(self) -> bool {
        use Kind::*;
        matches!(
            self,
            WipeDisk
                | LoseLog
                | DamageLog
                | DamageDatabase
                | ChangeByte
                | RevertDisk
                | ReplaceMachine
        )
    }

    pub fn strikes_all(self) -> bool {
        use Kind::*;
        matches!(
            self,
            PowerCutAll | LoseDns | LoseStore | HangStore | Throttle | StaleAnswers | LoseReplies
        )
    }

    /// The steps of the repair that it calls for.
    fn repair(self) -> &'static [&'static str] {
        match self {
            Self::WipeDisk | Self::ReplaceMachine => REFORMATTING,
            Self::LoseLog | Self::DamageLog | Self::DamageDatabase | Self::ChangeByte => REJOINING,
            Self::ReplaceNode => REATTACHING,
            _ => &[],
        }
    }

    /// In milliseconds. Most span etcd's election timeout of a second, and some the agents'
    /// patience of two.
    fn lengths(self) -> Range<u64> {
        match self {
            Self::KillAgent | Self::PowerOff | Self::ReplaceNode | Self::WipeDisk => 0..1500,
            Self::PowerCut | Self::PowerCutAll | Self::ReplaceMachine | Self::KillFilesystem => {
                0..1500
            }
            Self::DamageLog | Self::DamageDatabase | Self::ChangeByte => 0..1500,
            // Time for a second machine's etcd to start and take a write, if it were let.
            Self::CopyDisk | Self::ReturnMachine => 4000..7000,
            Self::Partition | Self::CutLink | Self::Freeze => 500..4000,
            // Longer than the time between two backups, and between two syncs.
            Self::LoseStore | Self::HangStore => 6000..8000,
            Self::LoseDns => 3500..5500,
            _ => 1500..4500,
        }
    }
}

/// One fault, with its victim and its timing.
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
        let mut cue = rng.choice(cues).copied();
        if cue.is_some() && rng.u8(..4) == 0 {
            cue = None;
        }
        let delay = Duration::from_millis(rng.u64(..if cue.is_some() { 150 } else { 1500 }));
        let lasts = Duration::from_millis(rng.u64(kind.lengths()));
        Self {
            kind,
            member: rng.choice(MEMBERS).unwrap(),
            cue,
            delay,
            lasts,
        }
    }

    pub fn lingers(&self) -> bool {
        self.lasts >= Duration::from_millis(LINGERING.start)
    }

    /// Whether the promises still hold if `other` strikes in the same round.
    fn allows(&self, other: &Self) -> bool {
        if other.kind.strikes_all() {
            return true;
        }
        match self.kind {
            // A second machine rightly takes the place of a member that is off or cut off.
            Kind::CopyDisk | Kind::ReplaceMachine => other.member != self.member,
            // A member that forgets its writes could form a quorum with one that never got them.
            Kind::RevertDisk => other.kind == Kind::KillAgent,
            _ => true,
        }
    }

    /// Stalls the repair of `victim` until the others lose patience with it, or with another's
    /// agent.
    fn lingering(rng: &mut Rng, victim: &'static str) -> Self {
        let (kind, member, cue) = if rng.u8(..3) == 0 {
            (
                rng.choice([Kind::PowerOff, Kind::Partition, Kind::Freeze])
                    .unwrap(),
                victim,
                Some(JOINING),
            )
        } else {
            let others = Vec::from_iter(MEMBERS.into_iter().filter(|member| *member != victim));
            (Kind::KillAgent, rng.choice(others).unwrap(), None)
        };
        Self {
            kind,
            member,
            cue,
            delay: Duration::ZERO,
            lasts: Duration::from_millis(rng.u64(LINGERING)),
        }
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
        if self.lingers() {
            write!(f, " for {} s", self.lasts.as_secs())?;
        }
        self.cue.map_or(Ok(()), |cue| {
            write!(f, " at \"{}\"", cue.trim_matches([':', ' ']))
        })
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
    /// After each founding, the rounds hold the kinds of `focus` in turn, and no lingering fault.
    /// It may be empty.
    pub fn series(platform: Platform, seed: u64, focus: &[Kind]) -> impl Iterator<Item = Self> {
        let first = Self::draw(platform, seed, focus);
        iter::successors(Some(first), move |life| {
            Some(Self::draw(platform, life.next_seed, focus))
        })
    }

    fn draw(platform: Platform, seed: u64, focus: &[Kind]) -> Self {
        let rng = &mut Rng::with_seed(if platform == Platform::Aws {
            !seed
        } else {
            seed
        });
        let mut wanted = focus
            .iter()
            .filter(|kind| Kind::on(platform).any(|known| known == **kind))
            .cycle();
        let mut rounds = vec![founding_round(rng, platform)];
        for _ in 1..rng.usize(ROUNDS_IN_A_LIFE).max(focus.len() + 1) {
            rounds.push(match wanted.next() {
                Some(kind) => round_with(rng, platform, *kind),
                None => round(rng, platform),
            });
        }
        Self {
            seed,
            has_zone: rng.u8(..4) > 0,
            rounds,
            next_seed: rng.u32(..).into(),
        }
    }
}

fn founding_round(rng: &mut Rng, platform: Platform) -> Vec<Blow> {
    let mut blows = Vec::new();
    match rng.u8(..20) {
        0..4 => blows.push(Blow::draw(rng, Kind::WipeDisk, FOUNDING)),
        4..7 => blows.push(Blow::draw(rng, Kind::PowerCutAll, FOUNDING)),
        _ => {}
    }
    for _ in 0..rng.u8(2..=4) {
        add_passing(rng, platform, &mut blows, FOUNDING);
    }
    blows
}

fn round_with(rng: &mut Rng, platform: Platform, kind: Kind) -> Vec<Blow> {
    loop {
        let blows = round(rng, platform);
        if blows.iter().any(|blow| blow.kind == kind) && !blows.iter().any(Blow::lingers) {
            return blows;
        }
    }
}

fn round(rng: &mut Rng, platform: Platform) -> Vec<Blow> {
    let mut blows = match rng.u8(..20) {
        0..9 => grave_blows(rng, platform),
        9..11 => vec![Blow::draw(rng, Kind::CopyDisk, &[])],
        11 => vec![Blow::draw(rng, Kind::PowerCutAll, &[])],
        12 => {
            let blackout = Blow::draw(rng, Kind::PowerOff, &[]);
            MEMBERS.map(|member| Blow { member, ..blackout }).to_vec()
        }
        _ => Vec::new(),
    };
    let cues = blows.first().map_or(&[][..], |blow| blow.kind.repair());
    for _ in 0..rng.u8(1..=3) {
        add_passing(rng, platform, &mut blows, cues);
    }
    blows
}

fn grave_blows(rng: &mut Rng, platform: Platform) -> Vec<Blow> {
    let kind = rng.choice(Kind::grave(platform)).unwrap();
    let first = Blow::draw(rng, kind, &[]);
    let mut blows = vec![first];
    if kind == Kind::ReplaceMachine {
        blows.push(Blow {
            member: first.member,
            cue: Some(PROMOTING),
            ..Blow::draw(rng, Kind::ReturnMachine, &[])
        });
    }
    if kind.loses_data() && rng.u8(..3) == 0 {
        let lingering = Blow::lingering(rng, first.member);
        if first.allows(&lingering) {
            blows.push(lingering);
        }
    }
    blows
}

/// Adds nothing if the blow that it draws does not go with the others.
fn add_passing(rng: &mut Rng, platform: Platform, blows: &mut Vec<Blow>, cues: &[&'static str]) {
    let mut kinds = Kind::passing(platform);
    // The agent's own death is what its design is most about.
    kinds.extend([Kind::KillAgent; 2]);
    let kind = rng.choice(kinds).unwrap();
    let blow = Blow::draw(rng, kind, cues);
    if blows
        .iter()
        .all(|other| other.allows(&blow) && !blow.repeats(other))
    {
        blows.push(blow);
    }
}
