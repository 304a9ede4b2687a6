//! What the properties ask for, with YCSB's defaults. All are checked before anything runs.

use super::args::Step;
use super::properties::{Properties, read_text};
use crate::{Error, Result};
use bytesize::ByteSize;
use nvstore::{ENGINES, EngineKind};
use nvstore_engine_core::MAX_VALUE;
use nvstore_ycsb::{
    Client, KeyFormat, KeyOrder, LengthHistogram, Lengths, Mix, Requests, Schema, Updates, Workload,
};
use std::path::{Path, PathBuf};
use std::time::Duration;

const MOST_RECORDS: u64 = u32::MAX as u64;
const MOST_SECONDS: u64 = 1_000_000_000;

const WORKLOADS: [&str; 3] =
    ["core", "site.ycsb.workloads.CoreWorkload", "com.yahoo.ycsb.workloads.CoreWorkload"];

pub struct Plan {
    pub client: Client,
    pub record_count: u64,
    pub time_limit: Option<Duration>,
    pub status_interval: Duration,
    pub percentiles: Vec<f64>,
    pub directory: PathBuf,
    pub engine: Option<EngineKind>,
    pub partitions: Option<usize>,
    pub memory: Option<ByteSize>,
    pub max_size: Option<ByteSize>,
}

impl Plan {
    pub fn new(given: &Properties, step: Step) -> Result<Self> {
        given.choice("workload", &WORKLOADS)?;
        let (workload, field_histogram) = workload(given)?;
        let no_records =
            || given.refuse("recordcount", "give a workload file with -P, or -p recordcount=1000");
        let record_count = given.whole("recordcount", 1..=MOST_RECORDS)?.ok_or_else(no_records)?;
        let start = given.whole("insertstart", 0..=record_count - 1)?.unwrap_or(0);
        let rest = record_count - start;
        let count = given.whole("insertcount", 1..=rest)?.unwrap_or(rest);
        let seconds = |key| {
            Ok::<_, Error>(
                given
                    .whole(key, 0..=MOST_SECONDS)?
                    .filter(|&seconds| seconds > 0)
                    .map(Duration::from_secs),
            )
        };
        let time_limit = seconds("maxexecutiontime")?;
        let ops = match given.whole("operationcount", 0..=i64::MAX as u64)?.unwrap_or(0) {
            _ if step == Step::Load => count,
            0 if time_limit.is_some() => u64::MAX,
            0 => {
                return Err(given.refuse(
                    "operationcount",
                    "give a count, or a maxexecutiontime, or the run would never end",
                ));
            }
            ops => ops,
        };
        if step == Step::Run
            && time_limit.is_none()
            && workload.mix.expected_inserts(ops) > MOST_RECORDS - record_count
        {
            let advice = format!("its inserts would pass the limit of {MOST_RECORDS} records");
            return Err(given.refuse("operationcount", advice));
        }
        let target = given.number("target", 0.0..=1e12, 0.0)?;
        if target > 0.0 && target < 0.001 {
            return Err(given.refuse("target", "use at least 0.001, or 0 for no limit"));
        }
        let inserts = Mix { insert: 1.0, ..Mix::default() };
        let client = Client {
            workload: match step {
                Step::Load => Workload { mix: inserts, requests: Requests::Uniform, ..workload },
                Step::Run => workload,
            },
            field_histogram,
            window: start..start + count,
            first_insert: if step == Step::Load { start } else { record_count },
            ops,
            threads: given.whole("threadcount", 1..=Client::MAX_THREADS.into())?.unwrap_or(1)
                as u32,
            target: (target > 0.0).then_some(target),
            verifies: given.flag("dataintegrity")?,
            seed: given.whole("nvstore.seed", 0..=u64::MAX)?.unwrap_or(1),
            earlier_runs: 0,
        };
        client.validate().map_err(Error::usage)?;
        let engines = format!("choose from {}", ENGINES.map(|engine| engine.name).join(", "));
        let size = |key| given.parsed(key, "use a size such as 64MiB", |text| text.parse().ok());
        let path = |text: &str| (!text.is_empty()).then(|| text.into());
        Ok(Self {
            client,
            record_count,
            time_limit,
            status_interval: seconds("status.interval")?.unwrap_or(Duration::from_secs(10)),
            percentiles: percentiles(given)?,
            directory: given
                .parsed("nvstore.dir", "name a directory", path)?
                .unwrap_or("ycsb-store".into()),
            engine: given.parsed("nvstore.engine", engines, |text| text.parse().ok())?,
            partitions: given.whole("nvstore.partitions", 1..=256)?.map(|count| count as usize),
            memory: size("nvstore.memory")?,
            max_size: size("nvstore.maxsize")?,
        })
    }
}

fn workload(given: &Properties) -> Result<(Workload, Option<LengthHistogram>)> {
    let (schema, histogram) = schema(given)?;
    // A value is read whole either way.
    given.flag("readallfields")?;
    let max = given.whole("maxscanlength", 1..=u16::MAX.into())?.unwrap_or(1000);
    let min = given.whole("minscanlength", 1..=max)?.unwrap_or(1);
    let zipfian = given.choice("scanlengthdistribution", &["uniform", "zipfian"])? == "zipfian";
    let workload = Workload {
        name: "core".into(),
        schema,
        mix: mix(given)?,
        requests: requests(given)?,
        updates: if given.flag("writeallfields")? {
            Updates::WholeTuple
        } else {
            Updates::OneField
        },
        scan_lengths: Lengths { min: min as u32, max: max as u32, zipfian },
    };
    Ok((workload, histogram))
}

fn schema(given: &Properties) -> Result<(Schema, Option<LengthHistogram>)> {
    let fields = given.whole("fieldcount", 1..=256)?.unwrap_or(10);
    let limit = MAX_VALUE as u64 / fields;
    let max = given.whole("fieldlength", 1..=limit)?.unwrap_or(100) as u32;
    let choices = ["constant", "uniform", "zipfian", "histogram"];
    let (field_lengths, histogram) = match given.choice("fieldlengthdistribution", &choices)? {
        "constant" => (Lengths::constant(max), None),
        "histogram" => {
            let histogram = histogram(
                Path::new(given.text("fieldlengthhistogram").unwrap_or("hist.txt")),
                limit,
            )?;
            (histogram.bounds(), Some(histogram))
        }
        shape => {
            let min = given.whole("minfieldlength", 1..=max.into())?.unwrap_or(1) as u32;
            (Lengths { min, max, zipfian: shape == "zipfian" }, None)
        }
    };
    let zero_padding = given.whole("zeropadding", 0..=4092)?.unwrap_or(1) as u16;
    let key_order = match given.choice("insertorder", &["hashed", "ordered"])? {
        "hashed" => KeyOrder::Hashed,
        _ => KeyOrder::Ordered,
    };
    let key_format = KeyFormat::User { zero_padding };
    Ok((Schema { key_format, key_order, fields: fields as u16, field_lengths }, histogram))
}

/// YCSB's file of field lengths: `BlockSize N`, and then `BUCKET COUNT` for each bucket from 0.
fn histogram(path: &Path, limit: u64) -> Result<LengthHistogram> {
    let text = read_text(path)?;
    let mut numbers = Vec::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let label =
            numbers.len().checked_sub(1).map_or("BlockSize".into(), |bucket| bucket.to_string());
        let parsed = match Vec::from_iter(line.split_whitespace())[..] {
            [found, count] if found == label => count.parse::<u32>().ok(),
            _ => None,
        };
        let expected = || {
            format!("{}, line {number}: expected {label}, a tab and a whole number", path.display())
        };
        numbers.push(parsed.ok_or_else(|| Error::Usage(expected()))?);
    }
    let (&block, counts) = numbers.split_first().unwrap_or((&1, &[]));
    // Bucket i stands for i + 1 blocks, but YCSB gives the last no more than the one before it.
    let blocks = |bucket: usize| (bucket + 1).min(counts.len() - 1).max(1) as u64;
    let lengths = counts
        .iter()
        .enumerate()
        .map(|(bucket, &count)| (blocks(bucket) * u64::from(block), count));
    LengthHistogram::new(lengths, limit as u32)
        .map_err(|cause| Error::Usage(format!("{}: {cause}", path.display())))
}

fn mix(given: &Properties) -> Result<Mix> {
    let weight = |key, default| given.number(key, 0.0..=1e9, default);
    let mix = Mix {
        read: weight("readproportion", 0.95)?,
        update: weight("updateproportion", 0.05)?,
        insert: weight("insertproportion", 0.0)?,
        scan: weight("scanproportion", 0.0)?,
        read_modify_write: weight("readmodifywriteproportion", 0.0)?,
    };
    if mix == Mix::default() {
        return Err(
            given.refuse("readproportion", "so is every other proportion; give an operation some")
        );
    }
    Ok(mix)
}

fn requests(given: &Properties) -> Result<Requests> {
    let hotspot = Requests::Hotspot {
        data_fraction: given.number("hotspotdatafraction", 0.0..=1.0, 0.2)?,
        operation_fraction: given.number("hotspotopnfraction", 0.0..=1.0, 0.8)?,
    };
    let exponential = Requests::Exponential {
        percentile: given.number("exponential.percentile", 0.001..=99.999, 95.0)?,
        fraction: given.number("exponential.frac", 1e-9..=1.0, 0.857_142_857_1)?,
    };
    let choices = ["uniform", "zipfian", "latest", "hotspot", "exponential", "sequential"];
    Ok(match given.choice("requestdistribution", &choices)? {
        "zipfian" => Requests::Zipfian,
        "latest" => Requests::Latest,
        "hotspot" => hotspot,
        "exponential" => exponential,
        "sequential" => Requests::Sequential,
        _ => Requests::Uniform,
    })
}

fn percentiles(given: &Properties) -> Result<Vec<f64>> {
    let one = |text: &str| text.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share));
    let advice = "use numbers from 0 to 100, with commas between them";
    let list = given
        .parsed("hdrhistogram.percentiles", advice, |text| text.split(',').map(one).collect())?;
    Ok(list.unwrap_or(vec![50.0, 95.0, 99.0]))
}
