//! The same commits on a simulated network, for more nodes than a machine has processors.

use super::bench::{Share, summarise};
use super::commits::{AREA, Pages, shape};
use crate::{Error, Result, interrupt};
use nvstore::Options;
use nvstore_dspm::{Commit, Config, Edit, Grant, Handle, Mode, NodeConfig, Service, Surroundings};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_net::sim::{Outcome, STEP, Stage};
use nvstore_study::{Cell, Fields};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The first are not counted: they fetch the pages and make the connections.
const WARM: u64 = 2;
const COUNTED: u64 = 3;

/// Nodes take a multiple of this for each stage, so that they keep together with no message.
const STAGE: Duration = Duration::from_secs(2);

pub fn measure(cell: &Cell) -> Result<Fields> {
    let node =
        |index| Ok(NodeConfig::new(&format!("n{index}"), format!("n{index}:1").parse()?, ""));
    let mut config =
        Config::new((0..cell.count("nodes").unwrap_or(1)).map(node).collect::<Result<_>>()?);
    (config.migration, config.failure_timeout) = (false, 5 * STAGE);
    let (mut stage, shares) = (
        Stage::new(cell.seed(), Duration::from_millis(1), false),
        Rc::new(RefCell::new(Vec::new())),
    );
    for (index, own) in config.nodes.iter().enumerate() {
        let (cell, shares, settings) = (cell.clone(), shares.clone(), config.clone());
        stage.host(
            &own.name,
            config.greeting(),
            config.failure_timeout,
            move |endpoint, coordinator| {
                let (cell, shares, config) = (cell.clone(), shares.clone(), settings.clone());
                async move {
                    let db = Options::new().open_in(
                        Sim::new(Medium::Tmpfs, Image::new()).storage(Access::ReadWrite),
                    )?;
                    let surroundings =
                        Surroundings { endpoint, coordinator, db, entropy: index as u64 };
                    let service =
                        Service::start(&config, &config.nodes[index].name, surroundings).await?;
                    let share =
                        live(&service, &cell, Pages::new(&cell, index, config.nodes.len())).await?;
                    shares.borrow_mut().push(share);
                    std::future::pending().await
                }
            },
        );
    }
    while shares.borrow().len() < config.nodes.len() {
        interrupt::check()?;
        stage.pass(10).map_err(Error::failed)?;
    }
    let mut all = summarise(shares.take());
    let delays = all["mean_ns"].as_f64().map(|ns| ns / STEP.as_nanos() as f64);
    all.retain(|key, _| key.starts_with("messages") || key.starts_with("bytes"));
    all.insert("delays".into(), delays.into());
    Ok(all)
}

async fn live(service: &Service, cell: &Cell, pages: Pages) -> Outcome<Share> {
    let start = Instant::now();
    let next_stage = || {
        sleep(STAGE - Duration::from_nanos((start.elapsed().as_nanos() % STAGE.as_nanos()) as u64))
    };
    service.create("data", shape(cell)).await?;
    let data = service.open("data").await?;
    let (mut before, mut busy) = (service.status(), Duration::ZERO);
    for turn in 0..WARM + COUNTED {
        if turn == WARM {
            service.barrier("warm", 0, 100 * STAGE).await?;
            next_stage().await;
            (before, busy) = (service.status(), Duration::ZERO);
        }
        let began = Instant::now();
        commit(&data, &pages, turn).await?;
        busy += began.elapsed();
    }
    next_stage().await;
    let now = service.status();
    let (messages, bytes) = (now.messages - before.messages, now.bytes - before.bytes);
    Ok(Share { ops: COUNTED, busy_ns: busy.as_nanos() as f64, messages, bytes, ..Share::default() })
}

async fn commit(data: &Handle, pages: &Pages, turn: u64) -> nvstore_dspm::Result<()> {
    let (numbers, mut grant, mut commit) = (
        Vec::from_iter(pages.of(turn).into_iter().map(|page| page as u32)),
        Grant::default(),
        Commit::default(),
    );
    if data.shape().mode == Mode::SingleWriter {
        data.acquire(&mut grant, numbers.iter().copied()).await?;
    }
    for number in numbers {
        let (version, old) = data.read(number).await?;
        let new = [&[turn as u8 + 1; AREA], &old[AREA..]].concat();
        commit.edits.extend(Edit::between(number, version, &old, &new));
    }
    data.commit(commit, grant).await
}
