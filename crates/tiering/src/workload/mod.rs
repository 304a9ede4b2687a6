//! What simulated volumes are asked: synthetic patterns, our engines' traces, and users' own.

mod msr;
mod recorded;
mod synthetic;

pub use msr::MsrTrace;
pub use recorded::record;
pub use synthetic::Pattern;

use crate::sim::{Nanos, VOLUME_BLOCKS};
use crate::{Load, Meter, Request, Result};

/// Requests in flight for a trace, which does not say.
const TRACE_DEPTH: usize = 2;

/// The requests that show what to expect of a workload.
const FORETASTE: usize = 500;
const NOMINAL_LATENCY_US: f64 = 200.0;

/// A request, and the pause after it.
pub type Step = (Request, Nanos);

/// One volume's clients. Each waits for its request, pauses, and takes the next.
pub struct Workload {
    pub(crate) depth: usize,
    pub(crate) expected: Load,
    pub(crate) requests: Box<dyn Iterator<Item = Result<Step>>>,
}

impl Workload {
    /// Replays a trace as it is read. Its addresses wrap round at the size of a volume.
    pub fn of_trace(steps: impl Iterator<Item = Result<Step>> + 'static) -> Result<Self> {
        let fold = |(request, pause): Step| {
            let size = request.size().min(VOLUME_BLOCKS);
            let start = (request.blocks.start % VOLUME_BLOCKS).min(VOLUME_BLOCKS - size);
            (Request { blocks: start..start + size, ..request }, pause * TRACE_DEPTH as Nanos)
        };
        Self::new(TRACE_DEPTH, steps.map(move |step| step.map(fold)))
    }

    fn new(depth: usize, mut steps: impl Iterator<Item = Result<Step>> + 'static) -> Result<Self> {
        let first = steps.by_ref().take(FORETASTE).collect::<Result<Vec<_>>>()?;
        let mut meter = Meter::default();
        first.iter().for_each(|(request, _)| meter.observe(request, NOMINAL_LATENCY_US));
        let requests = Box::new(first.into_iter().map(Ok).chain(steps));
        Ok(Self { depth, expected: meter.take(), requests })
    }
}
