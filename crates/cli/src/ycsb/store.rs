//! The store that `load` fills and `run` uses. Records are in its default table. Another table
//! says what was loaded, so that a run that could not work is refused before it starts.

use super::args::Step;
use super::plan::Plan;
use crate::output::{self, bytes};
use crate::progress::Working;
use crate::{Error, Result};
use nvstore::{Db, Options, Table};
use nvstore_emulator::{available_memory, room};
use nvstore_ycsb::{self as ycsb, KeyFormat, KeyOrder, LengthHistogram, Schema, Target};
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

const TABLE: &str = "nvstore-ycsb";
const KEY: &str = "loaded";

const START_AFRESH: &str = "remove the store, or choose another with --dir";

#[derive(Serialize, Deserialize)]
struct Loaded {
    schema: Schema,
    field_histogram: Option<LengthHistogram>,
    /// As the last load had it.
    record_count: u64,
    /// The records that are there, in order and apart.
    ranges: Vec<Range<u64>>,
    runs: u64,
}

pub struct Store<'a> {
    db: Db,
    loaded: Loaded,
    directory: &'a Path,
}

impl<'a> Store<'a> {
    pub fn open(plan: &'a Plan, step: Step) -> Result<Self> {
        Self::prepare(plan, step).map_err(|error| error.during(plan.directory.display()))
    }

    fn prepare(plan: &'a Plan, step: Step) -> Result<Self> {
        let working = Working::start(format_args!("opening {}", plan.directory.display()));
        let options =
            plan.memory.iter().fold(Options::new(), |options, size| options.memory(size.as_u64()));
        let options =
            plan.max_size.iter().fold(options, |options, size| options.max_size(size.as_u64()));
        let existing = options.clone().open_existing(&plan.directory).map_err(Error::failed)?;
        let mut loaded = existing.as_ref().map(Loaded::read).transpose()?.flatten();
        if let Some(loaded) = &mut loaded {
            loaded.confirm(plan, step)?;
        } else if step == Step::Run {
            return Err(Error::failed(
                "nothing is loaded here; run `nvstore ycsb load` first, with the same workload and --dir",
            ));
        }
        let loaded = loaded.unwrap_or_else(|| Loaded::nothing(plan));
        ensure_room(plan, step, &loaded)?;

        let options = options
            .engine(plan.engine.unwrap_or_default())
            .partitions(plan.partitions.unwrap_or(1));
        let db =
            existing.map_or_else(|| options.open(&plan.directory), Ok).map_err(Error::failed)?;
        let nvstore::Stats { engine, partitions, medium, .. } =
            db.stats().map_err(Error::failed)?;
        if plan.engine.is_some_and(|asked| asked != engine)
            || plan.partitions.is_some_and(|asked| asked != partitions)
        {
            let made = format!("--engine {engine} --partitions {partitions}");
            return Err(Error::Failed(format!("the store was made with {made}; {START_AFRESH}")));
        }
        let store = Self { db, loaded, directory: &plan.directory };
        store.save()?;
        drop(working);
        let (place, survives) = (plan.directory.display(), medium.survives());
        output::note(format_args!(
            "Store: {engine} on {medium} at {place}; each write survives {survives}"
        ));
        Ok(store)
    }

    pub fn runs(&self) -> u64 {
        self.loaded.runs
    }

    pub fn target(&self) -> Records {
        Records(Table::clone(&self.db))
    }

    /// Notes the new records, and closes the store.
    pub fn finish(mut self, inserted: Range<u64>) -> Result<()> {
        self.loaded.add(inserted);
        let closed = self.save().and_then(|()| self.db.close().map_err(Error::failed));
        closed.map_err(|error| error.during(self.directory.display()))
    }

    fn save(&self) -> Result<()> {
        let json = serde_json::to_vec(&self.loaded).map_err(Error::failed)?;
        self.db.table(TABLE).and_then(|table| table.put(KEY, json)).map_err(Error::failed)
    }
}

impl Loaded {
    fn nothing(plan: &Plan) -> Self {
        Self {
            schema: plan.client.workload.schema,
            field_histogram: plan.client.field_histogram.clone(),
            record_count: plan.record_count,
            ranges: Vec::new(),
            runs: 0,
        }
    }

    /// What a store says of itself. One that holds somebody else's data is refused.
    fn read(db: &Db) -> Result<Option<Self>> {
        let table = db.existing_table(TABLE).map_err(Error::failed)?;
        let json = table.map(|table| table.get(KEY)).transpose().map_err(Error::failed)?.flatten();
        let has_tables = db.table_names().map_err(Error::failed)?.iter().any(|name| name != TABLE);
        match json.map(|json| serde_json::from_slice(&json)) {
            Some(Ok(loaded)) => Ok(Some(loaded)),
            None if !has_tables && db.iter().next().is_none() => Ok(None),
            _ => Err(Error::failed(
                "the store holds data that `nvstore ycsb load` did not put there; choose another with --dir",
            )),
        }
    }

    /// Refuses a step that these records do not suit, and notes one that they do.
    fn confirm(&mut self, plan: &Plan, step: Step) -> Result<()> {
        let mismatch = |was: &dyn Display, asked: &dyn Display| {
            let advice = format!("give the same properties as then, or {START_AFRESH}");
            Err(Error::Failed(format!("the store was loaded with {was}, not {asked}; {advice}")))
        };
        let mut pairs = self.properties().into_iter().zip(Self::nothing(plan).properties());
        if let Some((was, asked)) = pairs.find(|(was, asked)| was != asked) {
            return mismatch(&was, &asked);
        } else if self.field_histogram != plan.client.field_histogram {
            return mismatch(&"another histogram of field lengths", &"this one");
        } else if step == Step::Load {
            self.record_count = plan.record_count;
            return Ok(());
        }
        let missing = self.first_missing(plan.client.needs());
        // A larger count is right once a run has inserted that many.
        if plan.record_count < self.record_count
            || plan.record_count > self.record_count && missing.is_some()
        {
            let [was, asked] =
                [self.record_count, plan.record_count].map(|count| format!("recordcount={count}"));
            return mismatch(&was, &asked);
        } else if let Some(missing) = missing {
            let cause = "the load was cut short, or insertstart and insertcount left it out";
            return Err(Error::Failed(format!(
                "record {missing} was never loaded: {cause}; run `nvstore ycsb load` again"
            )));
        }
        self.runs += 1;
        Ok(())
    }

    /// The schema, as the user would spell it.
    fn properties(&self) -> [String; 6] {
        let Schema { key_format, key_order, fields, field_lengths: lengths } = self.schema;
        let padding =
            if let KeyFormat::User { zero_padding } = key_format { zero_padding.max(1) } else { 1 };
        let distribution = match lengths.zipfian {
            _ if self.field_histogram.is_some() => "histogram",
            _ if lengths.min == lengths.max => "constant",
            true => "zipfian",
            false => "uniform",
        };
        [
            format!(
                "insertorder={}",
                if key_order == KeyOrder::Hashed { "hashed" } else { "ordered" }
            ),
            format!("zeropadding={padding}"),
            format!("fieldcount={fields}"),
            format!("fieldlengthdistribution={distribution}"),
            format!("fieldlength={}", lengths.max),
            format!("minfieldlength={}", lengths.min),
        ]
    }

    fn first_missing(&self, wanted: Range<u64>) -> Option<u64> {
        let holding = self.ranges.iter().find(|range| range.contains(&wanted.start));
        Some(holding.map_or(wanted.start, |range| range.end)).filter(|first| wanted.contains(first))
    }

    fn add(&mut self, records: Range<u64>) {
        self.ranges.extend((!records.is_empty()).then_some(records));
        self.ranges.sort_by_key(|range| range.start);
        self.ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
    }
}

/// Refuses what no engine could fit, rather than fill the disk to find out.
fn ensure_room(plan: &Plan, step: Step, loaded: &Loaded) -> Result<()> {
    let (client, schema) = (&plan.client, plan.client.workload.schema);
    let lack = |needed: u64, what, free: u64, remedy| {
        let [needed_bytes, free_bytes] = [needed, free].map(|size| bytes(size as f64));
        let cause = format!(
            "this needs at least {needed_bytes} of {what}, and {free_bytes} is free; {remedy}"
        );
        if needed > free { Err(Error::Failed(cause)) } else { Ok(()) }
    };
    let buffers = 2 * schema.max_record_bytes() * u64::from(client.threads);
    lack(
        buffers,
        "memory",
        available_memory().unwrap_or(u64::MAX),
        "use fewer -threads or shorter fields",
    )?;
    if plan.time_limit.is_some() {
        return Ok(());
    }
    let first = client.first_insert;
    let inserts = first..first + client.workload.mix.expected_inserts(client.ops);
    let overlap =
        |range: &Range<u64>| range.end.min(inserts.end).saturating_sub(range.start.max(first));
    let new = (inserts.end - first).saturating_sub(loaded.ranges.iter().map(overlap).sum());
    let shortest =
        "user0".len() as u64 + u64::from(schema.fields) * u64::from(schema.field_lengths.min);
    let place = plan.directory.ancestors().find(|place| place.exists()).unwrap_or(Path::new("."));
    let free = room(place).map_or(u64::MAX, |room| room.free_bytes);
    let remedy = match step {
        Step::Load => "use a smaller recordcount or another --dir",
        Step::Run => "use a smaller operationcount",
    };
    lack(new.saturating_mul(shortest), "space", free, remedy)
}

/// The default table, for one thread. Each write is durable when it returns.
#[derive(Clone)]
pub struct Records(pub Table);

impl Target for Records {
    fn get(&mut self, key: &[u8], value: &mut Vec<u8>) -> ycsb::Result<bool> {
        Ok(self.0.get_into(key, value)?)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> ycsb::Result<()> {
        Ok(self.0.put(key, value)?)
    }

    fn patch(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> ycsb::Result<bool> {
        Ok(self.0.patch(key, offset, bytes)?)
    }

    fn scan(
        &mut self,
        start: &[u8],
        limit: usize,
        visit: impl FnMut(&[u8], &[u8]),
    ) -> ycsb::Result<()> {
        Ok(self.0.scan(start, limit, visit).map(drop)?)
    }
}
