//! One of YCSB's named workloads, on any store.

use crate::{Error, Result, interrupt};
use nvstore_ycsb::{Client, Mix, Skew, Tally, Target, Workload};
use serde::{Deserialize, Serialize};
use std::ops::ControlFlow;

#[derive(Clone, Serialize, Deserialize)]
pub struct Preset {
    pub workload: String,
    pub records: u64,
    pub ops: u64,
    pub threads: u32,
    pub seed: u64,
}

impl Preset {
    pub fn workload(&self) -> Result<Workload> {
        Workload::named(&self.workload.trim().to_ascii_lowercase(), Skew::Low).map_err(Error::usage)
    }

    pub fn load(&self, store: &(impl Target + Clone + Send)) -> Result<()> {
        let inserts = Workload { mix: Mix { insert: 1.0, ..Mix::default() }, ..self.workload()? };
        self.play(store, inserts, 0, self.records).map(drop)
    }

    /// Every value that is read is verified.
    pub fn run(&self, store: &(impl Target + Clone + Send)) -> Result<Tally> {
        self.play(store, self.workload()?, self.records, self.ops)
    }

    fn play(
        &self,
        store: &(impl Target + Clone + Send),
        workload: Workload,
        first_insert: u64,
        ops: u64,
    ) -> Result<Tally> {
        let (window, threads, seed) = (0..self.records, self.threads, self.seed);
        let client = Client {
            workload,
            field_histogram: None,
            window,
            first_insert,
            ops,
            threads,
            target: None,
            verifies: true,
            seed,
            earlier_runs: 0,
        };
        let watch = |_, _| interrupt::check().map_or(ControlFlow::Break(()), ControlFlow::Continue);
        let tally = client.play(store, watch).map_err(Error::failed)?;
        interrupt::check().map(|()| tally)
    }
}
