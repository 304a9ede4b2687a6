//! The lines that scripts written for YCSB parse.

use crate::output;
use nvstore_ycsb::{Kind, Tally};
use std::fmt::Display;
use std::time::Duration;

pub fn section(kind: Kind) -> &'static str {
    match kind {
        Kind::Read => "READ",
        Kind::Update => "UPDATE",
        Kind::Insert => "INSERT",
        Kind::Scan => "SCAN",
        Kind::ReadModifyWrite => "READ-MODIFY-WRITE",
    }
}

/// As in YCSB, the throughput and the averages have a fraction and all else is whole.
pub fn lines(tally: &Tally, percentiles: &[f64]) -> String {
    let mut text = String::new();
    let mut line = |section: &str, metric: &str, value: &dyn Display| {
        text += &format!("[{section}], {metric}, {value}\n");
    };
    line("OVERALL", "RunTime(ms)", &tally.elapsed.as_micros().div_ceil(1000));
    line("OVERALL", "Throughput(ops/sec)", &format!("{:.3}", rate(tally.ops, tally.elapsed)));
    for kind in Kind::ALL.into_iter().filter(|&kind| !tally.latencies(kind).is_empty()) {
        let (name, nanos) = (section(kind), tally.latencies(kind));
        line(name, "Operations", &nanos.len());
        line(name, "AverageLatency(us)", &format!("{:.3}", nanos.mean() / 1000.0));
        line(name, "MinLatency(us)", &(nanos.min() / 1000));
        line(name, "MaxLatency(us)", &nanos.max().div_ceil(1000));
        for &percentile in percentiles {
            let metric = format!("{}PercentileLatency(us)", ordinal(percentile));
            line(name, &metric, &nanos.value_at_percentile(percentile).div_ceil(1000));
        }
        line(name, "Return=OK", &nanos.len());
    }
    if tally.verified > 0 {
        line("VERIFY", "Operations", &tally.verified);
        line("VERIFY", "Return=OK", &tally.verified);
    }
    text
}

fn rate(ops: u64, time: Duration) -> f64 {
    ops as f64 / time.as_secs_f64().max(1e-9)
}

fn ordinal(percentile: f64) -> String {
    let suffix = match (percentile as u8 / 10, percentile as u8 % 10) {
        _ if percentile.fract() != 0.0 => "",
        (1, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
    };
    format!("{percentile}{suffix}")
}

/// The lines of `-s`.
pub struct Status {
    interval: Duration,
    shown_at: Duration,
    shown_ops: u64,
}

impl Status {
    pub fn every(interval: Duration) -> Self {
        Self { interval, shown_at: Duration::ZERO, shown_ops: 0 }
    }

    pub fn show_if_due(&mut self, elapsed: Duration, ops: u64) {
        let intervals = |time: Duration| time.as_nanos() / self.interval.as_nanos();
        if intervals(elapsed) > intervals(self.shown_at) {
            self.show(elapsed, ops);
        }
    }

    pub fn show(&mut self, elapsed: Duration, ops: u64) {
        if ops == self.shown_ops && elapsed.as_secs() == self.shown_at.as_secs() {
            return;
        }
        let current = rate(ops - self.shown_ops, elapsed.saturating_sub(self.shown_at));
        let seconds = elapsed.as_secs();
        output::note(format_args!(
            "{seconds} sec: {ops} operations; {current:.2} current ops/sec;"
        ));
        (self.shown_at, self.shown_ops) = (elapsed, ops);
    }
}
