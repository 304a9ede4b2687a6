//! The event loop: volumes issue requests, moves copy blocks, and the manager looks in at intervals.

use super::device::Device;
use super::{Kind, MICROSECOND, Nanos, Origin, Report, SECOND, Scenario, Start, VOLUME_BLOCKS};
use crate::workload::Workload;
use crate::{Copying, Error, Load, Manager, Meter, Migration, Move, Request, Result, Tenant, Tier};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{ControlFlow, Range};

const PERIOD: Nanos = SECOND / 2;
const KINDS: usize = Kind::ALL.len();

/// A move copies this many blocks at a time.
const WINDOW: u64 = 256;

/// A block between nodes, at 10 Gb/s.
const NETWORK: Nanos = 3277;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Issue(usize),
    Read(usize),
    Write(usize, [u64; 2]),
    Manage,
}

/// A device, and the first block of a volume on it.
#[derive(Clone, Copy)]
struct Place {
    device: usize,
    base: u64,
}

struct Volume {
    workload: Workload,
    home: Place,
    moving: Option<Moving>,
    meter: Meter,
    total: Load,
}

struct Moving {
    chosen: Move,
    to: Place,
    migration: Migration,
    began: Nanos,
    may_copy: bool,
    copying_since: Option<Nanos>,
}

pub struct Cluster<'a> {
    scenario: &'a Scenario<'a>,
    devices: Vec<Device>,
    /// For each device, the bases that no volume has, the lowest last.
    vacant: Vec<Vec<u64>>,
    volumes: Vec<Volume>,
    events: BinaryHeap<Reverse<(Nanos, Event)>>,
    on_nvdimm: Meter,
    report: Report,
}

fn kind(device: usize) -> Kind {
    Kind::ALL[device % KINDS].1
}

impl<'a> Cluster<'a> {
    pub fn new(scenario: &'a Scenario<'a>, workloads: Vec<Workload>) -> Result<Self> {
        let most = if scenario.start == Start::Shuttling { 8 } else { 8 * scenario.nodes };
        if !(1..=16).contains(&scenario.nodes) || !(1..=most).contains(&workloads.len()) {
            return Err(Error::Invalid("use 1 to 16 nodes, and 1 to 8 workloads for each".into()));
        }
        let count = KINDS * scenario.nodes;
        let bases = |device| (0..kind(device).capacity() / VOLUME_BLOCKS).rev();
        let vacant = (0..count).map(|device| bases(device).map(|it| it * VOLUME_BLOCKS).collect());
        let mut cluster = Self {
            scenario,
            devices: Vec::new(),
            vacant: vacant.collect(),
            volumes: Vec::new(),
            events: BinaryHeap::from([Reverse((PERIOD, Event::Manage))]),
            on_nvdimm: Meter::default(),
            report: Report::default(),
        };
        let mut scatter = Vec::from_iter((0..workloads.len()).map(|index| index % count));
        scatter.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(scenario.seed));
        let mut placed = Vec::new();
        for (index, workload) in workloads.into_iter().enumerate() {
            let device = match scenario.start {
                Start::Scattered => scatter[index],
                Start::Shuttling => usize::from(index >= 3),
                Start::Placed => cluster
                    .consult(&placed, |manager| manager.place(VOLUME_BLOCKS, workload.expected))
                    .expect("a node has room for eight volumes"),
            };
            let load = workload.expected;
            placed.push(Tenant { tier: device, blocks: VOLUME_BLOCKS, load, is_moving: false });
            (0..workload.depth).for_each(|_| cluster.schedule(0, Event::Issue(index)));
            let (home, meter, total) =
                (cluster.take_place(device), Meter::default(), Load::default());
            cluster.volumes.push(Volume { workload, home, moving: None, meter, total });
        }
        for device in 0..count {
            let used = placed.iter().filter(|it| it.tier == device).count() as u64 * VOLUME_BLOCKS;
            let bus = (scenario.dram, scenario.seed << 8 | device as u64);
            cluster.devices.push(Device::new(kind(device), used, scenario.support, bus));
        }
        Ok(cluster)
    }

    pub fn run(mut self, watch: &mut dyn FnMut() -> ControlFlow<()>) -> Result<Report> {
        let end = self.scenario.seconds.saturating_mul(SECOND);
        loop {
            let Reverse((now, event)) = self.events.pop().expect("the manager is always due");
            match event {
                _ if now >= end => return Ok(self.finish(now)),
                Event::Issue(index) => match self.volumes[index].workload.requests.next() {
                    Some(next) => {
                        next.map(|(request, pause)| self.issue(now, index, &request, pause))?
                    }
                    None => return Ok(self.finish(now)),
                },
                Event::Read(index) => self.read_window(now, index),
                Event::Write(index, [start, end]) => self.write_window(now, index, start..end),
                Event::Manage if watch().is_break() => return Ok(self.finish(now)),
                Event::Manage => self.manage(now),
            }
        }
    }

    fn schedule(&mut self, at: Nanos, event: Event) {
        self.events.push(Reverse((at, event)));
    }

    fn take_place(&mut self, device: usize) -> Place {
        Place {
            device,
            base: self.vacant[device].pop().expect("the device was chosen for its room"),
        }
    }

    fn issue(&mut self, now: Nanos, index: usize, request: &Request, pause: Nanos) {
        let Volume { home, moving, meter, .. } = &mut self.volumes[index];
        if request.is_write && self.scenario.scheme.copying() != Copying::Whole {
            moving.iter_mut().for_each(|moving| moving.migration.mark(request.blocks.clone()));
        }
        let (mut rest, mut end) = (request.blocks.clone(), now);
        while !rest.is_empty() {
            let (blocks, place) =
                match moving.as_ref().map(|it| (it.migration.run(rest.clone()), it)) {
                    Some(((run, has_moved), moving)) => {
                        (run, if has_moved { moving.to } else { *home })
                    }
                    None => (rest.clone(), *home),
                };
            rest.start = blocks.end;
            let part = Request { blocks, is_write: request.is_write };
            let done = self.devices[place.device].serve(now, place.base, &part, Origin::Persistent);
            if kind(place.device) == Kind::Nvdimm {
                self.on_nvdimm.observe(&part, (done - now) as f64 / MICROSECOND as f64);
            }
            end = end.max(done);
        }
        meter.observe(request, (end - now) as f64 / MICROSECOND as f64);
        self.report.requests += 1;
        self.schedule(end + pause, Event::Issue(index));
    }

    fn read_window(&mut self, now: Nanos, index: usize) {
        let Volume { home, moving: Some(moving), .. } = &mut self.volumes[index] else { return };
        let Some(blocks) = moving.migration.next_window(WINDOW).filter(|_| moving.may_copy) else {
            return self.stop_copying(now, index);
        };
        let request = Request { blocks: blocks.clone(), is_write: false };
        let read = self.devices[home.device].serve(now, home.base, &request, Origin::Migrated);
        let is_remote = home.device / KINDS != moving.to.device / KINDS;
        let arrives = read + if is_remote { request.size() * NETWORK } else { 0 };
        self.schedule(arrives, Event::Write(index, [blocks.start, blocks.end]));
    }

    fn write_window(&mut self, now: Nanos, index: usize, mut window: Range<u64>) {
        let Some(Moving { to, migration, .. }) = &mut self.volumes[index].moving else { return };
        let mut end = now;
        while let Some(blocks) = migration.pending(&mut window) {
            migration.mark(blocks.clone());
            let request = Request { blocks, is_write: true };
            end = end.max(self.devices[to.device].serve(now, to.base, &request, Origin::Migrated));
            self.report.copied_blocks += request.size();
        }
        self.schedule(end, Event::Read(index));
    }

    fn stop_copying(&mut self, now: Nanos, index: usize) {
        let volume = &mut self.volumes[index];
        let since = volume.moving.as_mut().and_then(|moving| moving.copying_since.take());
        self.report.migration_seconds += (now - since.unwrap_or(now)) as f64 / SECOND as f64;
        if let Some(moving) = volume.moving.take_if(|moving| moving.migration.left() == 0) {
            let Place { device, base } = std::mem::replace(&mut volume.home, moving.to);
            self.devices[device].trim(base..base + VOLUME_BLOCKS);
            self.vacant[device].push(base);
            if self.scenario.start == Start::Shuttling {
                self.shuttle(now);
            }
        }
    }

    fn shuttle(&mut self, now: Nanos) {
        let tenant = self.volumes.len() - 1;
        if self.volumes[tenant].moving.is_none() {
            let from = self.volumes[tenant].home.device;
            self.begin(now, Move { tenant, from, to: 1 - from, gain: 0.0, read_share: 1.0 });
            self.allow_copying(now, tenant, true);
        }
    }

    fn begin(&mut self, now: Nanos, chosen: Move) {
        let (to, migration) = (self.take_place(chosen.to), Migration::new(VOLUME_BLOCKS));
        self.volumes[chosen.tenant].moving = Some(Moving {
            chosen,
            to,
            migration,
            began: now,
            may_copy: false,
            copying_since: None,
        });
        self.report.migrations += 1;
    }

    fn allow_copying(&mut self, now: Nanos, index: usize, may_copy: bool) {
        let Some(moving) = &mut self.volumes[index].moving else { return };
        moving.may_copy = may_copy;
        if may_copy && moving.copying_since.is_none() {
            moving.copying_since = Some(now);
            self.schedule(now, Event::Read(index));
        }
    }

    fn manage(&mut self, now: Nanos) {
        self.schedule(now + PERIOD, Event::Manage);
        if self.scenario.start == Start::Shuttling {
            return self.shuttle(now);
        }
        let tenants = Vec::from_iter(self.volumes.iter_mut().map(Volume::end_period));
        (0..self.volumes.len()).for_each(|index| self.review(now, index, &tenants));
        if let Some(chosen) = self.consult(&tenants, |manager| manager.plan()) {
            self.begin(now, chosen);
            self.review(now, chosen.tenant, &tenants);
        }
    }

    /// Starts or pauses a volume's copying.
    fn review(&mut self, now: Nanos, index: usize, tenants: &[Tenant]) {
        let Some(Moving { chosen, migration, began, may_copy, .. }) = &self.volumes[index].moving
        else {
            return;
        };
        let age = (now - began) as f64 / SECOND as f64;
        let has_turn = *may_copy || !self.is_copying(chosen.from) && !self.is_copying(chosen.to);
        let is_due =
            self.consult(tenants, |manager| manager.should_copy(chosen, migration.left(), age));
        self.allow_copying(now, index, has_turn && is_due);
    }

    fn is_copying(&self, device: usize) -> bool {
        let mut moves = self.volumes.iter().filter_map(|volume| volume.moving.as_ref());
        moves.any(|it| it.may_copy && [it.chosen.from, it.chosen.to].contains(&device))
    }

    fn consult<T>(&self, tenants: &[Tenant], ask: impl FnOnce(&Manager) -> T) -> T {
        let tier = |(device, vacant): (usize, &Vec<u64>)| Tier {
            model: self.scenario.models.of(kind(device)),
            capacity: kind(device).capacity(),
            room: vacant.len() as u64 * VOLUME_BLOCKS + kind(device).capacity() % VOLUME_BLOCKS,
            shares_bus: kind(device) == Kind::Nvdimm,
            is_copying: self.is_copying(device),
        };
        let tiers = &Vec::from_iter(self.vacant.iter().enumerate().map(tier));
        let (&Scenario { scheme, threshold, .. }, seconds) =
            (self.scenario, PERIOD as f64 / SECOND as f64);
        ask(&Manager { scheme, threshold, tiers, tenants, seconds })
    }

    fn finish(mut self, now: Nanos) -> Report {
        for index in 0..self.volumes.len() {
            self.volumes[index].end_period();
            self.stop_copying(now, index);
        }
        let means = Vec::from_iter(self.volumes.iter().filter_map(|it| it.total.latency_us()));
        let [misses, hits] = [0, 1].map(|outcome| {
            let count = |device: &Device| match device {
                Device::Nvdimm { flash, .. } => flash.references[outcome] as f64,
                _ => 0.0,
            };
            self.devices.iter().map(count).sum::<f64>()
        });
        Report {
            latency_us: means.iter().sum::<f64>() / means.len().max(1) as f64,
            nvdimm_latency_us: self.on_nvdimm.take().latency_us().unwrap_or(0.0),
            hit_ratio: hits / (hits + misses).max(1.0),
            ..self.report
        }
    }
}

impl Volume {
    fn end_period(&mut self) -> Tenant {
        let (load, is_moving) = (self.meter.take(), self.moving.is_some());
        self.total = self.total + load;
        Tenant { tier: self.home.device, blocks: VOLUME_BLOCKS, load, is_moving }
    }
}
