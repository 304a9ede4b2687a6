//! Times a script without becoming what is timed.
//!
//! Two readings of the clock cost a fifth of a fast operation, so only a sample of operations is
//! timed: about one in each [`SAMPLE_PERIOD_NS`], and so every one when they are slow. Each sample
//! is weighted by the number that it stands for. Samples are placed by multiples of the golden
//! ratio, which fall in step with no periodic work such as a group's sync.

use crate::records::GOLDEN;
use crate::{Kind, Result, Script, Target};
use hdrhistogram::Histogram;
use std::time::{Duration, Instant};

const SAMPLE_PERIOD_NS: u64 = 5_000;
const SPARSEST_SAMPLE: u64 = 64;

/// Operations between pauses.
const STRETCH: usize = 2048;

/// Operations between choices of the sampling rate.
const BATCH: usize = 256;

const HOUR_NS: u64 = 3_600_000_000_000;

/// How long a script, or several that ran side by side, took.
#[derive(Debug, Clone)]
pub struct Timing {
    start: Instant,
    /// When the script would have ended with no pauses.
    end: Instant,
    ops: u64,
    latencies: [Histogram<u64>; Kind::ALL.len()],
}

impl Timing {
    /// From the first start to the last end.
    pub fn elapsed(&self) -> Duration {
        self.end.duration_since(self.start)
    }

    /// The throughput.
    pub fn ops_per_sec(&self) -> f64 {
        self.ops as f64 / self.elapsed().as_secs_f64().max(1e-9)
    }

    /// The nanoseconds that operations of these kinds took, to within 1%.
    pub fn latencies(&self, kinds: &[Kind]) -> Histogram<u64> {
        kinds.iter().fold(histogram(), |all, &kind| all + &self.latencies[kind as usize])
    }

    /// This and a script that ran at the same time, as one.
    #[must_use]
    pub fn beside(mut self, other: Self) -> Self {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.ops += other.ops;
        self.latencies.iter_mut().zip(other.latencies).for_each(|(own, more)| *own += more);
        self
    }
}

pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, HOUR_NS, 2).expect("the bounds are valid")
}

impl Script {
    /// Plays every operation against `target`, and settles it.
    pub fn play(&self, target: &mut impl Target) -> Result<Timing> {
        self.play_with_pauses(target, |_, _| Ok(()))
    }

    /// The same, but calls `pause` with the clock stopped every few thousand operations, with the
    /// number played since the last time. An error from it ends the script.
    pub fn play_with_pauses<T: Target>(
        &self,
        target: &mut T,
        mut pause: impl FnMut(&T, u64) -> Result<()>,
    ) -> Result<Timing> {
        let (mut player, clock) = (self.player(), quanta::Clock::new());
        let mut latencies = Kind::ALL.map(|_| histogram());
        let (mut one_in, mut phase, mut paused) = (8, 0u64, Duration::ZERO);
        let start = Instant::now();
        for stretch in self.ops.chunks(STRETCH) {
            for batch in stretch.chunks(BATCH) {
                let (threshold, batch_start) = (u64::MAX / one_in, clock.raw());
                for &op in batch {
                    let began = (phase <= threshold).then(|| clock.raw());
                    player.play(op, target)?;
                    if let Some(began) = began {
                        let nanos = clock.delta_as_nanos(began, clock.raw());
                        latencies[op.kind() as usize].saturating_record_n(nanos, one_in);
                    }
                    phase = phase.wrapping_add(GOLDEN);
                }
                let mean_ns = clock.delta_as_nanos(batch_start, clock.raw()) / batch.len() as u64;
                one_in = SAMPLE_PERIOD_NS.div_ceil(mean_ns.max(1)).min(SPARSEST_SAMPLE);
            }
            let stopped = Instant::now();
            pause(target, stretch.len() as u64)?;
            paused += stopped.elapsed();
        }
        target.settle()?;
        Ok(Timing { start, end: Instant::now() - paused, ops: self.ops.len() as u64, latencies })
    }
}
