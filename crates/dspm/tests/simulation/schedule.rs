//! One cluster, and all that happens to it.

use crate::history::{History, Lasts};
use crate::workload;
use nvstore::Options;
use nvstore_dspm::{Config, Error, Handle, Mode, NodeConfig, Service, Shape, Status, Surroundings};
use nvstore_emulator::sim::{Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_net::sim::{Outcome, STEP, Stage};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const PAGE: u64 = 256;
const PAGES: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Write,
    Rest,
    ReadAll,
}

struct World {
    config: Config,
    shape: Shape,
    work: Cell<Work>,
    random: RefCell<Xoshiro256PlusPlus>,
    history: RefCell<History>,
    hosts: Vec<Host>,
}

struct Host {
    memory: RefCell<Sim>,
    service: RefCell<Weak<Service>>,
    handle: RefCell<Option<Handle>>,
    /// What it read of all pages at the end.
    lasts: RefCell<Option<Lasts>>,
}

struct Schedule {
    world: Rc<World>,
    stage: Stage,
    random: Xoshiro256PlusPlus,
    /// The nodes that have lost their memory since the degree was last whole, and all such losses.
    wiped: BTreeSet<usize>,
    wipes: u64,
}

/// Returns counts of commits, reads, views, wipes, migrations and evictions.
pub fn run(seed: u64) -> Outcome<[u64; 6]> {
    let mut schedule = Schedule::new(seed);
    schedule.stage.pass(100)?;
    for _ in 0..schedule.random.random_range(4..14) {
        schedule.disturb();
        schedule.stage.pass(1 << schedule.random.random_range(0..8))?;
    }
    schedule.finish()
}

impl Schedule {
    fn new(seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let names = &NAMES[..random.random_range(3..=5)];
        let node = |name: &&str| NodeConfig::new(name, format!("{name}:1").parse().unwrap(), "");
        let mut config = Config::new(names.iter().map(node).collect());
        (config.failure_timeout, config.patience) = (20 * STEP, 30 * STEP);
        config.capacity = PAGE * random.random_range(8..30);
        let mode = *[Mode::ManyWriters, Mode::SingleWriter].choose(&mut random).unwrap();
        let shape = Shape::new(PAGE * u64::from(PAGES)).page_size(PAGE as u32).mode(mode);
        let shape = shape
            .chunk_size(PAGE * random.random_range(1..5))
            .degree(*[1, 2, 2, 3, 3].choose(&mut random).unwrap());

        let host = |_| Host {
            memory: RefCell::new(Sim::new(Medium::Tmpfs, Image::new())),
            service: RefCell::default(),
            handle: RefCell::default(),
            lasts: RefCell::default(),
        };
        let (hosts, own) = (
            names.iter().map(host).collect(),
            RefCell::new(Xoshiro256PlusPlus::from_rng(&mut random)),
        );
        let world = Rc::new(World {
            config,
            shape,
            work: Cell::new(Work::Write),
            random: own,
            history: RefCell::default(),
            hosts,
        });
        let mut stage = Stage::new(seed, STEP * random.random_range(1..3), random.random());
        for (index, name) in names.iter().enumerate() {
            let world = world.clone();
            stage.host(
                name,
                world.config.greeting(),
                world.config.failure_timeout,
                move |endpoint, coordinator| {
                    let storage = world.hosts[index].memory.borrow().storage(Access::ReadWrite);
                    let db = Options::new()
                        .open_on(storage, nvstore_engine_core::Config::tiny())
                        .unwrap();
                    let entropy = world.random.borrow_mut().random();
                    world.clone().live(index, Surroundings { endpoint, coordinator, db, entropy })
                },
            );
        }
        Self { world, stage, random, wiped: BTreeSet::new(), wipes: 0 }
    }

    /// The nodes' statuses, if all are in one view.
    fn whole(&self) -> Option<Vec<Status>> {
        let status = |host: &Host| host.service.borrow().upgrade().map(|service| service.status());
        let all = self.world.hosts.iter().map(status).collect::<Option<Vec<_>>>()?;
        all.iter()
            .all(|it| {
                it.obstacle.is_none() && it.epoch == all[0].epoch && it.members.len() == all.len()
            })
            .then_some(all)
    }

    fn disturb(&mut self) {
        if self.whole().is_some() {
            self.wiped.clear();
        }
        let count = self.world.hosts.len();
        let one = self.random.random_range(0..count);
        let other = (one + self.random.random_range(1..count)) % count;
        match self.random.random_range(0..12) {
            0 => self.crash(one, false),
            1 | 2 => self.restart(&[one], false),
            3 => self.restart(&[one], true),
            4 | 5 => self.restart(&[one, other], true),
            6..9 => self.stage.disrupt(one, other, self.random.random()),
            _ => self.stage.mend(),
        }
    }

    fn restart(&mut self, nodes: &[usize], wipes: bool) {
        nodes.iter().for_each(|&node| self.crash(node, wipes));
        nodes.iter().for_each(|&node| self.stage.start(node));
    }

    /// What a process leaves as it is dropped is not part of a crash.
    fn crash(&mut self, index: usize, wipes: bool) {
        let wipes = wipes && self.wiped.len() + 1 < self.world.shape.degree.unwrap().into();
        self.wiped.extend(wipes.then_some(index));
        self.wipes += u64::from(wipes);
        let host = &self.world.hosts[index];
        let image = if wipes { Image::new() } else { host.memory.borrow().image() };
        host.handle.take();
        self.stage.crash(index);
        host.memory.replace(Sim::new(Medium::Tmpfs, image));
    }

    fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) -> Outcome {
        for _ in 0..300 {
            self.stage.pass(10)?;
            if self.whole().is_some() && holds(self) {
                return Ok(());
            }
        }
        let obstacle =
            |host: &Host| host.service.borrow().upgrade().map(|service| service.status().obstacle);
        Err(format!(
            "{what} never came: {:?}",
            Vec::from_iter(self.world.hosts.iter().map(obstacle))
        )
        .into())
    }

    fn finish(mut self) -> Outcome<[u64; 6]> {
        let world = self.world.clone();
        let acknowledged = || world.history.borrow().acknowledged.len();
        self.stage.mend();
        let before = acknowledged();
        self.until("a commit", |_| acknowledged() > before + 3)?;
        world.work.set(Work::Rest);
        self.stage.pass(80)?;
        self.until("rest", |_| world.hosts.iter().all(|host| host.handle.borrow().is_some()))?;

        // Before the pages are read everywhere, which makes more copies.
        for page in 0..PAGES {
            let copies = Vec::from_iter(
                world.hosts.iter().filter_map(|host| host.handle.borrow().as_ref()?.stored(page)),
            );
            let is_whole = copies.is_empty() || copies.len() >= world.shape.degree.unwrap().into();
            if !is_whole || copies.iter().any(|&version| version != copies[0]) {
                return Err(format!("page {page} has the copies {copies:?}").into());
            }
        }
        world.work.set(Work::ReadAll);
        self.until("a read", |_| world.hosts.iter().all(|host| host.lasts.borrow().is_some()))?;
        let (history, lasts) =
            (world.history.borrow(), world.hosts[0].lasts.borrow().clone().unwrap());
        let lost = Vec::from_iter(history.acknowledged.difference(&history.shown(&lasts)).copied());
        if !lost.is_empty()
            || world.hosts.iter().any(|host| host.lasts.borrow().as_ref() != Some(&lasts))
        {
            return Err(format!("the nodes differ, or have lost {lost:?}").into());
        }
        let all = self.whole().unwrap();
        let sum = |field: fn(&Status) -> u64| all.iter().map(field).sum();
        Ok([
            acknowledged() as u64,
            history.reads,
            all[0].epoch,
            self.wipes,
            sum(|it| it.migrations),
            sum(|it| it.evictions),
        ])
    }
}

impl World {
    async fn live(self: Rc<Self>, index: usize, surroundings: Surroundings) -> Outcome {
        let service = Rc::new(Service::start(&self.config, NAMES[index], surroundings).await?);
        self.hosts[index].service.replace(Rc::downgrade(&service));
        loop {
            tokio::time::sleep(STEP).await;
            match self.turn(index, &service).await {
                Ok(()) | Err(Error::Conflict | Error::Unavailable(_) | Error::Unconfirmed(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn turn(&self, index: usize, service: &Service) -> nvstore_dspm::Result<()> {
        service.create("data", self.shape).await?;
        let (data, host) = (service.open("data").await?, &self.hosts[index]);
        host.handle.replace((self.work.get() == Work::Rest).then(|| data.clone()));
        let (pages, is_read) = {
            let random = &mut *self.random.borrow_mut();
            // Each node has favourites, which draw their chunks to it.
            let (first, span) = (4 * index as u32 + 1, *[3, 3, PAGES].choose(random).unwrap());
            let pages = (0..random.random_range(1..5))
                .map(|_| (first + random.random_range(0..span)) % PAGES);
            (BTreeSet::from_iter(pages), random.random_ratio(1, 4))
        };
        match self.work.get() {
            Work::Rest => {}
            Work::ReadAll if host.lasts.borrow().is_some() => {}
            Work::ReadAll => {
                drop(host.lasts.replace(Some(workload::read(&data, (0..PAGES).collect()).await?)))
            }
            Work::Write if is_read => {
                let lasts = workload::read(&data, pages).await?;
                let mut history = self.history.borrow_mut();
                history.shown(&lasts);
                history.reads += 1;
            }
            Work::Write => workload::write(&data, pages, &self.history).await?,
        }
        Ok(())
    }
}
