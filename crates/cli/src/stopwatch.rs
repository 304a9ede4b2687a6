//! Times calls that take microseconds or more, on one thread or several.

use crate::Result;
use hdrhistogram::Histogram;
use nvstore_study::{Fields, fields};
use serde_json::json;
use std::time::{Duration, Instant};

pub struct Stopwatch {
    latencies: Histogram<u64>,
    elapsed: Duration,
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self {
            latencies: Histogram::new(3).expect("three digits are allowed"),
            elapsed: Duration::ZERO,
        }
    }
}

impl Stopwatch {
    pub fn time<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = call();
        let took = start.elapsed();
        self.latencies += took.as_nanos() as u64;
        self.elapsed += took;
        outcome
    }

    /// Has each of several threads make its own caller, and then time calls of it for `duration`.
    /// A call is given a random number.
    pub fn race<Call: FnMut(u64) -> Result<()>>(
        threads: u64,
        duration: Duration,
        make: impl Fn() -> Result<Call> + Sync,
    ) -> Result<Self> {
        let start = Instant::now();
        let run = |thread: u64| {
            let (mut own, mut call) = (Self::default(), make()?);
            while start.elapsed() < duration {
                let random =
                    nvstore_engine_core::checksum(&own.latencies.len().to_le_bytes(), thread);
                own.time(|| call(random))?;
            }
            Ok(own.latencies)
        };
        let all: Result<Vec<_>> = std::thread::scope(|scope| {
            let running =
                Vec::from_iter((0..threads).map(|thread| scope.spawn(move || run(thread))));
            running.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
        });
        Ok(Self { elapsed: start.elapsed(), latencies: all?.into_iter().sum() })
    }

    pub fn calls(&self) -> u64 {
        self.latencies.len()
    }

    pub fn median_ns(&self) -> f64 {
        self.latencies.value_at_quantile(0.5) as f64
    }

    pub fn mean_ns(&self) -> f64 {
        self.latencies.mean()
    }

    pub fn fields(&self) -> Fields {
        fields(json!({
            "ops_per_sec": self.calls() as f64 / self.elapsed.as_secs_f64(),
            "mean_ns": self.mean_ns(),
            "p50_ns": self.median_ns(),
            "p99_ns": self.latencies.value_at_quantile(0.99),
        }))
    }
}
