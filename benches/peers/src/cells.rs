//! What is measured. A cell is one set of records, and the steps that a fresh store takes on it.

use crate::work::{Keys, Mix, Write};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Suite {
    /// The work that nvstore has targets for
    Headline,
    /// Variations of a small base, one at a time
    Wide,
}

impl Suite {
    /// The operations and the time at which a measurement ends, whichever comes first.
    pub fn limits(self) -> (usize, Duration) {
        match self {
            Self::Headline => (1_000_000, Duration::from_secs(1)),
            Self::Wide => (100_000, Duration::from_millis(60)),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Step {
    /// Inserts into the empty store, for at most `patience` times the usual time. If another
    /// step follows, the rest is loaded in bulk.
    Load {
        per_commit: usize,
        patience: u32,
    },
    /// Fills the empty store with sorted records, in the store's fastest way.
    Import,
    Play {
        mix: Mix,
        threads: u32,
    },
    /// Gets and puts from 64 tokio tasks.
    Tasks(Mix),
    /// Times each update.
    Latency(Mix),
    FullScan {
        reverse: bool,
    },
    /// Scans all records into a file.
    Export,
    Check,
    /// Closes and opens the store, and reads 1,000 records. A cold store has left the page cache.
    Reopen {
        cold: bool,
    },
    /// Inserts and reads structs.
    Typed,
    /// The blocks of the store's files, divided by the bytes of its keys and values.
    Size,
    /// Private memory per record, once each has been read.
    Memory,
    /// Kills the process while it writes; a new one opens the store and reads. Always the last.
    Kill,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Entrants {
    /// The default engine and the peers.
    Usual,
    /// All six engines and the peers.
    Everyone,
    /// The default engine, with partitions.
    Partitioned,
    /// The default engine, with and without the emulator's probe.
    Emulator,
}

#[derive(Clone)]
pub struct Cell {
    pub suite: Suite,
    pub name: String,
    pub keys: Keys,
    pub value_len: u32,
    pub records: u32,
    pub on_disk: bool,
    pub entrants: Entrants,
    pub steps: Vec<(&'static str, Step)>,
}

const fn play(mix: Mix) -> Step {
    Step::Play { mix, threads: 1 }
}

const fn updating(percent: u32, write: Write) -> Mix {
    Mix::Zipfian { percent, write }
}

const LOAD: (&str, Step) = ("load", Step::Load { per_commit: 1, patience: 1 });
const READS: (&str, Step) = ("reads", play(updating(0, Write::Whole)));
const HALF_WHOLE: (&str, Step) = ("50% updates", play(updating(50, Write::Whole)));
const SCANS: (&str, Step) = ("scans of 50", play(Mix::Scans));
const KILL: (&str, Step) = ("open after a kill", Step::Kill);
const SIZE: (&str, Step) = ("size ÷ payload", Step::Size);

/// `huge` adds ten million records.
pub fn all(huge: bool) -> Vec<Cell> {
    [headline(), wide(huge)].concat()
}

fn headline() -> Vec<Cell> {
    let (half, all) = (updating(50, Write::Field), updating(100, Write::Field));
    let two_threads = ("50% updates, 2 threads", Step::Play { mix: half, threads: 2 });
    let memory = ("private memory", Step::Memory);
    let main = Cell {
        suite: Suite::Headline,
        name: "main".into(),
        keys: Keys::Sequential,
        value_len: 1000,
        records: 1_000_000,
        on_disk: false,
        entrants: Entrants::Everyone,
        steps: vec![
            ("load", Step::Load { per_commit: 1, patience: 8 }),
            READS,
            ("50% updates", play(half)),
            ("90% updates", play(updating(90, Write::Field))),
            ("balanced", play(Mix::Balanced)),
            SCANS,
            two_threads,
            ("update latency", Step::Latency(all)),
            SIZE,
            memory,
            KILL,
        ],
    };
    let cell = |name: &str, steps: &[_]| Cell {
        name: name.into(),
        steps: steps.to_vec(),
        entrants: Entrants::Usual,
        ..main.clone()
    };
    let writers = |threads| Step::Play { mix: all, threads };
    vec![
        main.clone(),
        Cell {
            entrants: Entrants::Partitioned,
            ..cell("partitioned", &[("50% updates", play(half)), two_threads])
        },
        Cell {
            keys: Keys::Random(16),
            value_len: 100,
            ..cell("small", &[READS, HALF_WHOLE, SIZE, memory, KILL])
        },
        Cell { keys: Keys::Random(8), ..cell("scattered", &[READS, ("50% updates", play(half))]) },
        Cell { records: 1000, ..cell("few", &[KILL]) },
        Cell {
            records: 100_000,
            on_disk: true,
            ..cell("disk", &[("1 writer", writers(1)), ("8 writers", writers(8))])
        },
    ]
}

fn wide(huge: bool) -> Vec<Cell> {
    const RECORDS: u32 = 50_000;
    /// Larger records are fewer, so that a cell holds about this much.
    const BYTES: u32 = 16 << 20;

    let cell = |name: &str, steps: &[_]| Cell {
        suite: Suite::Wide,
        name: name.into(),
        keys: Keys::Random(16),
        value_len: 100,
        records: RECORDS,
        on_disk: false,
        entrants: Entrants::Usual,
        steps: steps.to_vec(),
    };
    let varied = |name: String| cell(&name, &[LOAD, READS, HALF_WHOLE]);
    let sized =
        |cell: Cell| Cell { records: (BYTES / cell.record_bytes()).clamp(64, RECORDS), ..cell };
    let (reads, writes) = (updating(0, Write::Whole), updating(100, Write::Whole));

    let mut cells = vec![cell(
        "base",
        &[
            LOAD,
            READS,
            ("uniform reads", play(Mix::Uniform { percent: 0 })),
            ("missing keys", play(Mix::Missing)),
            SCANS,
            ("full scan", Step::FullScan { reverse: false }),
            ("reverse scan", Step::FullScan { reverse: true }),
            HALF_WHOLE,
            ("uniform 50% updates", play(Mix::Uniform { percent: 50 })),
            ("first reads", Step::Reopen { cold: false }),
            ("resizing overwrites", play(updating(100, Write::Resized))),
            ("deletes", play(Mix::Deletes)),
        ],
    )];
    let keys = [
        ("sequential", Keys::Sequential),
        ("8", Keys::Random(8)),
        ("100", Keys::Random(100)),
        ("1000", Keys::Random(1000)),
        ("ycsb", Keys::Ycsb),
        ("prefixed", Keys::Prefixed),
    ];
    cells.extend(keys.map(|(name, keys)| sized(Cell { keys, ..varied(format!("keys-{name}")) })));
    cells.extend(
        [0, 1000, 16 << 10, 1 << 20]
            .map(|value_len| sized(Cell { value_len, ..varied(format!("values-{value_len}")) })),
    );
    let counts = [1000, 1_000_000].into_iter().chain(huge.then_some(10_000_000));
    cells.extend(counts.map(|records| Cell { records, ..varied(format!("records-{records}")) }));
    cells.extend([10, 1000, 100_000].map(|per_commit| Cell {
        records: 100_000,
        ..cell(&format!("commit-{per_commit}"), &[("load", Step::Load { per_commit, patience: 1 })])
    }));
    let bulk = [("import", Step::Import), ("export", Step::Export), ("check", Step::Check)];
    let tasks = [("64 tasks write", Step::Tasks(writes)), ("64 tasks read", Step::Tasks(reads))];
    cells.extend([
        Cell { keys: Keys::Sequential, records: 100_000, ..cell("bulk", &bulk) },
        Cell { keys: Keys::Random(8), ..cell("typed", &[("typed", Step::Typed)]) },
        Cell { on_disk: true, records: 10_000, ..cell("tokio", &tasks) },
        Cell {
            on_disk: true,
            value_len: 1000,
            ..cell("cold", &[("cold reads", Step::Reopen { cold: true })])
        },
        Cell { entrants: Entrants::Emulator, value_len: 1000, ..varied("emulator".into()) },
    ]);
    cells
}

impl Cell {
    pub fn record_bytes(&self) -> u32 {
        self.keys.len().unwrap_or(23) as u32 + self.value_len
    }

    pub fn describe(&self) -> String {
        let place = if self.on_disk { ", on disk" } else { "" };
        let Self { records, keys, value_len, .. } = self;
        if let [(_, Step::Typed)] = self.steps[..] {
            return format!("{records} records, random u64 keys, structs of five fields");
        }
        format!("{records} records, {keys}, {value_len}-byte values{place}")
    }
}
