//! What nvstore is held to, and whether a run bears it out.

use super::{Report, Spread, is_peer};
use crate::stores::COUNTED;
use nvstore::EngineKind::{self, Cow, Inp, Log, NvmCow, NvmInp, NvmLog};
use serde::Serialize;

#[derive(Clone, Copy)]
enum Bar {
    /// At least this many times the faster setup of LMDB.
    Lmdb(f64),
    BestPeer(f64),
    /// At least as fast as this store.
    Level(&'static str),
    /// At least this many times the engine's own figure, in this cell and line.
    Own(f64, &'static str, &'static str),
    AtMost(f64),
    /// At most this many times as fast as with the emulator counting.
    Counting(f64),
}

/// A cell, a line, and the default engine's bar there.
const DEFAULT_ENGINE: &[(&str, &str, Bar)] = &[
    ("main", "reads", Bar::Lmdb(3.5)),
    ("main", "50% updates", Bar::Lmdb(5.0)),
    ("main", "90% updates", Bar::Lmdb(5.0)),
    ("main", "balanced", Bar::Lmdb(3.0)),
    ("main", "load", Bar::Lmdb(2.5)),
    ("main", "scans of 50", Bar::BestPeer(2.0)),
    ("partitioned", "50% updates, 2 threads", Bar::Own(1.6, "main", "50% updates")),
    ("small", "reads", Bar::Lmdb(4.0)),
    ("small", "50% updates", Bar::Lmdb(6.0)),
    ("main", "size ÷ payload", Bar::AtMost(1.15)),
    ("main", "private memory", Bar::AtMost(32.0)),
    ("main", "open after a kill", Bar::AtMost(2.0)),
    ("small", "open after a kill", Bar::AtMost(2.0)),
    ("few", "open after a kill", Bar::AtMost(2.0)),
    ("main", "update latency: p99.9 ÷ median", Bar::AtMost(10.0)),
    // The disk's count includes what other processes ask of it.
    ("disk", "1 writer: syncs", Bar::AtMost(1.02)),
    ("disk", "1 writer", Bar::BestPeer(1.0)),
    ("disk", "8 writers", Bar::Own(4.0, "disk", "1 writer")),
    ("emulator", "load", Bar::Counting(3.0)),
    ("emulator", "reads", Bar::Counting(3.0)),
    ("emulator", "50% updates", Bar::Counting(3.0)),
];

/// Each other engine's bars, in each of these lines of the cell `main`.
const WORK: [&str; 5] = ["reads", "50% updates", "90% updates", "load", "scans of 50"];
const COUNTERPARTS: &[(EngineKind, &[Bar])] = &[
    (Inp, &[Bar::BestPeer(1.0)]),
    (Cow, &[Bar::Level("lmdb"), Bar::Level("redb")]),
    (NvmCow, &[Bar::Level("lmdb"), Bar::Level("redb")]),
    (Log, &[Bar::Level("fjall"), Bar::Level("rocksdb")]),
    (NvmLog, &[Bar::Level("fjall"), Bar::Level("rocksdb")]),
];

#[derive(Serialize)]
pub(super) struct Verdict {
    pub engine: String,
    pub work: String,
    pub target: String,
    /// Missing if the run lacks what the engine is compared with.
    pub measured: Option<Spread>,
    pub met: Option<bool>,
}

impl Report {
    /// For each target whose engine was measured.
    pub(super) fn verdicts(&self) -> Vec<Verdict> {
        let mut targets = Vec::from_iter(DEFAULT_ENGINE.iter().map(|&target| (NvmInp, target)));
        for &(engine, bars) in COUNTERPARTS {
            for &bar in bars {
                targets.extend(WORK.map(|work| (engine, ("main", work, bar))));
            }
        }
        let judge = |(engine, (cell, name, bar))| self.judge(engine, cell, name, bar);
        targets.into_iter().filter_map(judge).collect()
    }

    fn judge(&self, engine: EngineKind, cell: &str, name: &str, bar: Bar) -> Option<Verdict> {
        let (engine, line) = (engine.to_string(), self.line(cell, name)?);
        let own = line.of(&engine)?;
        let over = |times: f64, rival: Option<&str>, called: &str| {
            let which = rival.filter(|rival| *rival != called).map(|rival| format!(" ({rival})"));
            let ratio = rival.and_then(|rival| line.ratio(&engine, line, rival));
            (format!("≥ {times}× {called}{}", which.unwrap_or_default()), times, ratio)
        };
        let (target, bound, measured) = match bar {
            Bar::Lmdb(times) => over(times, line.best(|store| store.starts_with("lmdb")), "LMDB"),
            Bar::BestPeer(times) => over(times, line.best(is_peer), "the best peer"),
            Bar::Level(rival) => over(1.0, Some(rival), rival),
            Bar::Own(times, cell, name) => {
                let ratio =
                    self.line(cell, name).and_then(|base| line.ratio(&engine, base, &engine));
                (format!("≥ {times}× its own {cell}: {name}"), times, ratio)
            }
            Bar::AtMost(most) => (format!("≤ {most} {}", line.unit), most, Some(own)),
            Bar::Counting(times) => {
                let ratio = line.ratio(&engine, line, &format!("{engine}{COUNTED}"));
                (format!("counting costs ≤ {times}×"), times, ratio)
            }
        };
        let met = measured.map(|Spread { median, .. }| match bar {
            Bar::AtMost(_) | Bar::Counting(_) => median <= bound,
            _ => median >= bound,
        });
        Some(Verdict { engine, work: format!("{cell}: {name}"), target, measured, met })
    }
}
