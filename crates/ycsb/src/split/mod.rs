//! Splits the time of a pass as the six-engine paper does, from samples of its stacks.
//!
//! Addresses are turned into the names of modules and functions once the pass is over, and the
//! tables in [`rules`] say what each name is for. No engine knows that it is being watched.

mod frame;
mod rules;

use frame::Frame;
use nvstore_emulator::Stack;
use rules::Part;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::time::Duration;

/// Between samples. A prime number of microseconds keeps out of step with periodic work.
pub(crate) const PERIOD: Duration = Duration::from_micros(199);

/// Where the time of the operations went. The four shares sum to one. All is `None` unless the
/// cell asked for it and the system can sample.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct TimeSplit {
    /// Records, the allocator, caches and files.
    pub storage_share: Option<f64>,
    /// Logging, commit protocols, checkpoints and syncs.
    pub recovery_share: Option<f64>,
    /// Trees, hash paths and filters.
    pub index_share: Option<f64>,
    /// Compaction, the driver, and the code of an engine that is not one of the six.
    pub other_share: Option<f64>,
    /// How many stacks the shares rest on.
    pub split_samples: Option<u64>,
    /// Whether the executable had line tables. Without them, inlined code counts for its caller.
    pub split_sees_inlined: Option<bool>,
    /// The throughput of the sampled pass, which shows what sampling cost.
    pub sampled_ops_per_sec: Option<f64>,
}

impl TimeSplit {
    pub(crate) fn of(stacks: &[Stack], ops_per_sec: f64) -> Self {
        let mut names: HashMap<usize, Vec<Frame>> = HashMap::new();
        for &address in stacks.iter().flat_map(|stack| &stack.addresses) {
            names.entry(address).or_insert_with(|| Frame::at(address));
        }
        // Every stack passes through the driver, so nothing was sampled or the names are stripped.
        if names.values().all(Vec::is_empty) {
            return Self::default();
        }
        let sees_inlined = names.values().flatten().any(|frame| frame.is_from_line_table);
        let mut weights = [0; 4];
        for stack in stacks {
            let frames = Vec::from_iter(stack.addresses.iter().flat_map(|address| &names[address]));
            weights[Part::of(&frames) as usize] += stack.weight;
        }
        let total = weights.iter().sum::<u64>() as f64;
        let share = |part: Part| Some(weights[part as usize] as f64 / total);
        Self {
            storage_share: share(Part::Storage),
            recovery_share: share(Part::Recovery),
            index_share: share(Part::Index),
            other_share: share(Part::Other),
            split_samples: Some(stacks.len() as u64),
            split_sees_inlined: Some(sees_inlined),
            sampled_ops_per_sec: Some(ops_per_sec),
        }
    }
}
