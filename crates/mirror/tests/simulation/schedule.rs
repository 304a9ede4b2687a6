//! One cluster, and all that happens to it.

use crate::history::History;
use crate::workload;
use nvstore::{EngineKind, Error, Options};
use nvstore_emulator::sim::{Fault, Image, Sim};
use nvstore_emulator::{Access, Medium};
use nvstore_mirror::{Config, Content, Mode, NodeConfig, Role, Service, Status, Surroundings};
use nvstore_net::sim::{Outcome, STEP, Stage};
use nvstore_net::{Coordinator, Endpoint};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const TIMEOUT: Duration = Duration::from_millis(200);

struct World {
    config: Config,
    is_region: bool,
    is_verbose: bool,
    is_writing: Cell<bool>,
    history: RefCell<History>,
    hosts: Vec<Host>,
}

struct Host {
    disk: RefCell<Sim>,
    service: RefCell<Weak<Service>>,
    /// An operator's `promote`, and whether it is forced.
    order: Cell<Option<bool>>,
}

pub struct Schedule {
    world: Rc<World>,
    stage: Stage,
    random: Xoshiro256PlusPlus,
    medium: Medium,
    /// Once a directory has been lost, the node that then had every commit.
    heir: Option<usize>,
}

impl Schedule {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let names = &NAMES[..random.random_range(2..=4)];
        let node = |name: &&str| NodeConfig::new(name, format!("{name}:1").parse().unwrap(), "");
        let mut config = Config::new(names.iter().map(node).collect());
        let engine = *[EngineKind::NvmInp, EngineKind::NvmCow, EngineKind::NvmLog]
            .choose(&mut random)
            .unwrap();
        let options = Options::new().engine(engine).partitions(random.random_range(1..=2));
        let is_region = random.random_ratio(1, 4);
        config.content = match is_region {
            true => Content::Region(workload::REGION),
            false => Content::Store(Box::new(options.tuned(nvstore_engine_core::Config::tiny()))),
        };
        let modes = [&Mode::ALL[..], &[Mode::SyncFlush, Mode::SyncFlush, Mode::Sync]].concat();
        (config.mode, config.alone) =
            (*modes.choose(&mut random).unwrap(), random.random_ratio(3, 4));
        (config.failure_timeout, config.patience) = (TIMEOUT, 3 * TIMEOUT);
        (config.log_size, config.max_lag) = (64 << 10, 1 << random.random_range(14..20));

        let medium = *[Medium::Tmpfs, Medium::Disk].choose(&mut random).unwrap();
        let host = |_| Host {
            disk: RefCell::new(disk(medium, Image::new(), &mut random)),
            service: RefCell::default(),
            order: Cell::new(None),
        };
        let hosts = names.iter().map(host).collect();
        let (is_writing, history) = (Cell::new(true), RefCell::default());
        let world = Rc::new(World { config, is_region, is_verbose, is_writing, history, hosts });

        let mut stage =
            Stage::new(seed, STEP * random.random_range(1..8), random.random_ratio(3, 4));
        for (index, &name) in names.iter().enumerate() {
            let world = world.clone();
            stage.host(name, world.config.greeting(), TIMEOUT, move |endpoint, coordinator| {
                world.clone().live(index, endpoint, coordinator)
            });
        }
        Self { world, stage, random, medium, heir: None }
    }

    /// Returns how many commits were confirmed, reads made, primaries changed and changes forced.
    pub fn run(mut self) -> Outcome<[u64; 4]> {
        self.stage.pass(25)?;
        for _ in 0..self.random.random_range(6..24) {
            self.disturb();
            let steps = 1 << self.random.random_range(0..8);
            self.stage.pass(steps)?;
        }
        let forced = self.heal()?;
        let world = &self.world;
        let history = world.history.borrow();
        let lasts = Vec::from_iter(world.hosts.iter().map(|host| {
            let service = host.service.borrow().upgrade().unwrap();
            service
                .read(|db| db.check())
                .or_else(|cause| if world.is_region { Ok(()) } else { Err(cause) })
                .unwrap();
            workload::read(&service, world.is_region).unwrap()
        }));
        let lost = history.lost(lasts[0]);
        let is_sync = world.config.mode != Mode::Async;
        if lasts.iter().any(|&last| last != lasts[0]) || is_sync && !lost.is_empty() {
            return Err(format!("the nodes end at {lasts:?}, and have lost {lost:?}").into());
        } else if is_sync && history.has_two_primaries {
            return Err("a deposed primary confirmed a commit".into());
        }
        Ok([history.confirmed.len() as u64, history.reads, u64::from(history.term) - 1, forced])
    }

    fn statuses(&self) -> Vec<Option<Status>> {
        let status = |host: &Host| host.service.borrow().upgrade().map(|service| service.status());
        self.world.hosts.iter().map(status).collect()
    }

    fn primary(&self) -> Option<usize> {
        let statuses = self.statuses().into_iter().enumerate();
        let claims = statuses.filter_map(|(index, status)| {
            Some((status.filter(|it| it.role == Role::Primary)?.epoch, index))
        });
        claims.max().map(|(_, index)| index)
    }

    fn disturb(&mut self) {
        let count = self.world.hosts.len();
        let anyone = self.random.random_range(0..count);
        let one = self.primary().filter(|_| self.random.random()).unwrap_or(anyone);
        let other = (one + self.random.random_range(1..count)) % count;
        let (name, other_name, kind) = (NAMES[one], NAMES[other], self.random.random_range(0..15));
        self.world.log(format_args!("disturbance {kind} of {name} and {other_name}"));
        match kind {
            0 | 1 => self.crash(one, false),
            2 => {
                self.crash(one, false);
                self.stage.start(one);
            }
            3 => self.wipe(one),
            4..9 => self.stage.disrupt(one, other, self.random.random()),
            9 => self.world.hosts[anyone].order.set(Some(false)),
            10 => {
                let disk = self.world.hosts[one].disk.borrow();
                disk.inject(Some(Fault::Io(disk.io_count() + self.random.random_range(0..20))));
            }
            _ => self.mend(),
        }
    }

    /// What a process leaves as it is dropped is not part of a crash.
    fn crash(&mut self, index: usize, loses_all: bool) {
        let host = &self.world.hosts[index];
        let image = if loses_all { Image::new() } else { host.disk.borrow().image() };
        self.stage.crash(index);
        host.disk.replace(disk(self.medium, image, &mut self.random));
    }

    /// Loses one directory in a schedule, and only while two nodes have every commit.
    fn wipe(&mut self, index: usize) {
        let Some(all) = self.statuses().into_iter().collect::<Option<Vec<Status>>>() else {
            return;
        };
        let is_current = |status: &Status| {
            status.position.is_some_and(|position| all.iter().all(|it| it.epoch == position.epoch))
        };
        let pair = [Role::Primary, Role::Mirror]
            .map(|role| all.iter().position(|it| it.role == role && is_current(it)));
        if let ([Some(primary), Some(mirror)], None) = (pair, self.heir) {
            self.heir = Some(if index == primary { mirror } else { primary });
            self.crash(index, true);
            self.stage.start(index);
        }
    }

    fn mend(&mut self) {
        self.world.hosts.iter().for_each(|host| host.disk.borrow().inject(None));
        self.stage.mend();
    }

    /// Ends the faults, and waits for commits to resume and all nodes to agree. Returns how often
    /// the operator had to use force.
    fn heal(&mut self) -> Outcome<u64> {
        self.mend();
        self.stage.pass(5)?;
        let (before, mut forced) = (self.world.history.borrow().confirmed.len(), 0);
        // A lost directory or an unflushed one can leave no node that is known to have every commit.
        let needs_operator = self.heir.is_some() || self.world.config.mode == Mode::Sync;
        for round in 1..=120 {
            self.mend();
            self.stage.pass(10)?;
            let all = Vec::from_iter(self.statuses().into_iter().flatten());
            let is_writing = self.world.history.borrow().confirmed.len() < before + 5;
            let agrees = |status: &Status| status.is_ready && status.position == all[0].position;
            if !self.world.is_writing.replace(is_writing)
                && all.len() == self.world.hosts.len()
                && all.iter().all(agrees)
            {
                return Ok(forced);
            } else if !needs_operator || !is_writing && self.heir.is_none() {
                // Asynchronous commits go on without a wiped mirror, but only force replaces it.
                continue;
            } else if round % 20 == 10 {
                self.world.hosts.iter().for_each(|host| host.order.set(Some(false)));
            } else if round % 20 == 0 {
                let newest = all.iter().map(|status| status.epoch).max();
                let primary =
                    all.iter().position(|it| it.role == Role::Primary && Some(it.epoch) == newest);
                self.world.hosts[primary.or(self.heir).ok_or("nobody has the data")?]
                    .order
                    .set(Some(true));
                forced += 1;
            }
        }
        let states =
            Vec::from_iter(self.statuses().into_iter().flatten().map(|status| status.state));
        Err(format!("the cluster does not settle: {states:?}").into())
    }
}

fn disk(medium: Medium, image: Image, random: &mut Xoshiro256PlusPlus) -> Sim {
    let disk = Sim::new(medium, image);
    disk.seed(random.random());
    disk
}

impl World {
    fn log(&self, event: std::fmt::Arguments) {
        if self.is_verbose {
            println!("{event}");
        }
    }

    /// One life of a node's process. It ends by itself if its disk fails.
    async fn live(
        self: Rc<Self>,
        index: usize,
        endpoint: Endpoint,
        coordinator: Option<Arc<dyn Coordinator>>,
    ) -> Outcome {
        let (host, name) = (&self.hosts[index], NAMES[index]);
        let home = host.disk.borrow().storage(Access::ReadWrite);
        let surroundings = Surroundings { endpoint, coordinator, log_home: home.clone(), home };
        let Ok(service) = Service::start(&self.config, name, surroundings).await.map(Rc::new)
        else {
            return Ok(());
        };
        host.service.replace(Rc::downgrade(&service));
        for turn in 0.. {
            tokio::time::sleep(STEP).await;
            service
                .take_events()
                .iter()
                .for_each(|event| self.log(format_args!("{name}: {event}")));
            if service.failure().is_some() {
                break;
            } else if let Some(force) = host.order.take() {
                tokio::task::spawn_local(service.promote(force));
            } else if turn % 5 == 0 {
                match workload::read(&service, self.is_region) {
                    Ok(_) => self.history.borrow_mut().reads += 1,
                    Err(error @ Error::Corrupt(_)) => return Err(error.into()),
                    Err(_) => {}
                }
            } else if self.is_writing.get() && turn % 5 % 2 == 1 {
                self.write(&service)?;
            }
        }
        Ok(())
    }

    fn write(self: &Rc<Self>, service: &Service) -> Outcome {
        let (term, newest) = (service.status().epoch.term, self.history.borrow().term);
        let commit = match workload::commit(service, self.is_region, |last| {
            self.history.borrow_mut().begin(last)
        }) {
            Ok(commit) => commit,
            Err(error @ Error::Corrupt(_)) => return Err(error.into()),
            Err(_) => return Ok(()),
        };
        let (world, confirmed) = (self.clone(), service.confirmed());
        tokio::task::spawn_local(async move {
            if confirmed.await.is_ok() {
                world.log(format_args!("commit {commit} is confirmed in term {term}"));
                let mut history = world.history.borrow_mut();
                history.has_two_primaries |= term < newest;
                history.term = history.term.max(term);
                history.confirmed.insert(commit);
            }
        });
        Ok(())
    }
}
