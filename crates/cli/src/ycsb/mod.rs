//! `nvstore ycsb`: YCSB's client, for its files, flags and output, on a store of the library.

mod args;
mod names;
mod plan;
mod preset;
mod properties;
pub mod report;
mod store;

pub use args::{Command, respell};
pub use preset::Preset;
pub use store::Records;

use crate::{Error, Result, interrupt, output};
use args::{Args, Step};
use nvstore_ycsb::{Client, Tally};
use plan::Plan;
use std::io::Write;
use std::ops::ControlFlow;
use std::time::Duration;
use store::Store;

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Load(args) => play(args, Step::Load),
        Command::Run(args) => play(args, Step::Run),
        Command::Trace { args, load } => {
            let plan = plan(args, if *load { Step::Load } else { Step::Run })?;
            if plan.client.ops == u64::MAX {
                return Err(Error::usage("a trace has no clock; set operationcount"));
            }
            trace(&plan.client)
        }
    }
}

fn plan(args: &Args, step: Step) -> Result<Plan> {
    let properties = args.properties()?;
    names::warnings(&properties)
        .for_each(|warning| output::note(format_args!("warning: {warning}")));
    Plan::new(&properties, step)
}

fn play(args: &Args, step: Step) -> Result<()> {
    let plan = plan(args, step)?;
    let store = Store::open(&plan, step)?;
    if cfg!(debug_assertions) {
        output::note("note: this is a debug build; measure with --release");
    }
    interrupt::catch()?;
    let client = Client { earlier_runs: store.runs(), ..plan.client.clone() };
    let mut status = args.status.then(|| report::Status::every(plan.status_interval));
    let watch = |elapsed: Duration, ops| {
        status.iter_mut().for_each(|status| status.show_if_due(elapsed, ops));
        let is_over = plan.time_limit.is_some_and(|limit| elapsed >= limit);
        if is_over || interrupt::check().is_err() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let played = client.play(&store.target(), watch);
    let tally: Tally =
        played.map_err(|cause| Error::failed(cause).during(plan.directory.display()))?;
    status.iter_mut().for_each(|status| status.show(tally.elapsed, tally.ops));
    // What was done before Ctrl-C still stands.
    output::emit(&report::lines(&tally, &plan.percentiles))?;
    store.finish(tally.inserted)?;
    interrupt::check()
}

fn trace(client: &Client) -> Result<()> {
    let (mut out, mut key) = (output::stream(), Vec::new());
    let failure = client.trace(|op| {
        client.workload.schema.key(op.record(), &mut key);
        let written = op.calls().try_for_each(|call| {
            let parts = [report::section(call.kind()).as_bytes(), b" ", &key, b"\n"];
            parts.into_iter().try_for_each(|part| out.write_all(part))
        });
        written.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    });
    failure.map_err(Error::failed)?.map_or_else(|| out.flush(), Err).or_else(output::unless_closed)
}
