//! One seeded run from an empty directory, by which a violation is found, shrunk and replayed.

use crate::explorer::{Explorer, Variation};
use crate::finding::Finding;
use crate::workload::{Data, Key, Op, Workload};
use crate::{Subject, Tally};
use nvstore_emulator::{Medium, Site};
use nvstore_engine_core::{Config, EngineSpec, Error, Protocol};
use std::fmt;
use std::str::FromStr;

/// Shrinking stops once it has been through this many states and crash points together.
const SHRINK_EFFORT: u64 = 200_000;

/// What an episode does to its store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    /// Cuts the power at every fence.
    Power,
    /// Fails each I/O in turn, and fills the disk at each.
    Io,
    /// Flips bits, zeroes sectors and truncates files.
    Damage,
}

const TRIALS: [(&str, Trial); 3] =
    [("power", Trial::Power), ("io", Trial::Io), ("damage", Trial::Damage)];
const MEDIA: [(&str, Medium); 2] = [("lines", Medium::Dax { eadr: false }), ("disk", Medium::Disk)];

/// Everything that decides what an episode does. Its text form is the argument of `--replay`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Episode {
    /// The engine's name.
    pub engine: String,
    /// What is done to it.
    pub trial: Trial,
    /// Whether regions use cache lines or the sync path.
    pub medium: Medium,
    /// How pools commit.
    pub protocol: Protocol,
    /// The seed of its operations and samples.
    pub seed: u64,
    /// How many operations it has.
    pub ops: usize,
}

/// A store that broke its promise, with as few operations as would still show it.
#[derive(Debug, Clone)]
pub struct Violation {
    /// The episode that replays it.
    pub episode: Episode,
    ops: Vec<Op>,
    finding: Finding,
    /// Whether one crash is enough to show it.
    crashes_once: bool,
}

impl Episode {
    /// The most operations that an episode can have.
    pub const MAX_OPS: usize = 10_000;

    /// Each medium and protocol that matters to an engine.
    pub(crate) fn variants(spec: &EngineSpec) -> Vec<(Medium, Protocol)> {
        if !spec.capabilities.protocols {
            return MEDIA.map(|(_, medium)| (medium, Protocol::default())).to_vec();
        }
        Protocol::ALL
            .iter()
            .rev()
            .flat_map(|&protocol| MEDIA.map(|(_, medium)| (medium, protocol)))
            .collect()
    }

    /// Runs the episode on `spec`, the engine that it names, and shrinks any violation.
    pub fn run(&self, spec: &EngineSpec, tally: &mut Tally) -> Option<Violation> {
        let ops = self.operations();
        let finding = self.explore(spec, &ops, tally, Variation::default()).err()?;
        Some(Violation { episode: self.clone(), ops, finding, crashes_once: true }.shrunk(spec))
    }

    /// Whether the episode finds anything wrong once `site` has been disabled.
    pub(crate) fn misses(&self, spec: &EngineSpec, site: Site, tally: &mut Tally) -> bool {
        let variation = Variation { disabled: Some(site), ..Variation::default() };
        self.explore(spec, &self.operations(), tally, variation).is_err()
    }

    /// Under `speculative:N`, only one in N of the usual syncs is made.
    fn operations(&self) -> Vec<Op> {
        let mut ops = Workload::episode(self.seed, self.ops);
        let window = self.protocol.degree().map_or(1, |degree| usize::from(degree.get()));
        let syncs = (1..).zip(ops.iter_mut().filter(|op| **op == Op::Sync));
        syncs.filter(|(number, _)| number % window != 0).for_each(|(_, op)| *op = Op::Commit);
        if self.trial == Trial::Power {
            // Only a close right after a plain commit shows whether that commit was sealed.
            let put = |seed| Op::Put(Key(1), Data { len: 20, seed });
            ops.extend([put(self.seed), Op::Reopen, put(!self.seed), Op::Reopen]);
        }
        ops
    }

    fn explore(
        &self,
        spec: &EngineSpec,
        ops: &[Op],
        tally: &mut Tally,
        variation: Variation,
    ) -> Result<(), Finding> {
        let config = Config { protocol: self.protocol, ..Config::tiny() };
        let subject = Subject { spec: *spec, config, medium: self.medium };
        let mut explorer = Explorer::new(&subject, tally, variation, self.seed);
        match self.trial {
            Trial::Power => explorer.cut_power(ops),
            Trial::Io => explorer.fail_each_io(ops),
            Trial::Damage => explorer.damage(ops),
        }
    }
}

impl Violation {
    /// Leaves out ever shorter runs of operations, for as long as a violation remains.
    fn shrunk(mut self, spec: &EngineSpec) -> Self {
        let mut tally = Tally::default();
        self.crashes_once = self.try_instead(spec, self.ops.clone(), &mut tally);
        if let Some(last) = self.finding.interrupted_op().filter(|&last| last < self.ops.len()) {
            self.try_instead(spec, self.ops[..=last].to_vec(), &mut tally);
        }
        let mut run = self.ops.len().div_ceil(2);
        while run > 0 {
            let mut start = 0;
            while start < self.ops.len() && tally.states() + tally.crash_points < SHRINK_EFFORT {
                let end = self.ops.len().min(start + run);
                if !self.try_instead(
                    spec,
                    [&self.ops[..start], &self.ops[end..]].concat(),
                    &mut tally,
                ) {
                    start = end;
                }
            }
            run /= 2;
        }
        self
    }

    fn try_instead(&mut self, spec: &EngineSpec, ops: Vec<Op>, tally: &mut Tally) -> bool {
        let variation = Variation { disabled: None, crashes_once: self.crashes_once };
        let found = self.episode.explore(spec, &ops, tally, variation).err();
        found.map(|finding| (self.ops, self.finding) = (ops, finding)).is_some()
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} breaks its promise. In a new store:", self.episode.engine)?;
        (1..).zip(&self.ops).try_for_each(|(number, op)| writeln!(out, "{number:>4}  {op}"))?;
        self.finding.fmt(out)
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { engine, protocol, seed, ops, .. } = self;
        let (trial, medium) = (name_of(&TRIALS, self.trial), name_of(&MEDIA, self.medium));
        let protocol = protocol.to_string().replace(':', "-");
        write!(out, "{engine}:{trial}:{medium}:{protocol}:{seed}:{ops}")
    }
}

impl FromStr for Episode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let mut parts = text.trim().rsplitn(6, ':');
            let ops = parts.next()?.parse().ok().filter(|&ops| ops <= Self::MAX_OPS)?;
            let (seed, protocol) =
                (parts.next()?.parse().ok()?, parts.next()?.replace('-', ":").parse().ok()?);
            let (medium, trial) = (named(&MEDIA, parts.next()?)?, named(&TRIALS, parts.next()?)?);
            Some(Self { engine: parts.next()?.to_owned(), trial, medium, protocol, seed, ops })
        };
        parse().ok_or_else(|| {
            let example = "nvm-inp:power:lines:eager:1:200";
            Error::Invalid(format!("{text:?} is not a replay id, which looks like {example}"))
        })
    }
}

fn name_of<T: PartialEq>(table: &[(&'static str, T)], wanted: T) -> &'static str {
    table.iter().find(|(_, value)| *value == wanted).map_or("?", |(name, _)| name)
}

fn named<T: Copy>(table: &[(&str, T)], wanted: &str) -> Option<T> {
    table.iter().find(|(name, _)| *name == wanted).map(|&(_, value)| value)
}
