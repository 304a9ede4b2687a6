//! Decides where a volume starts, which one moves, and when its blocks are worth copying.

use crate::{Copying, Features, Load, Model, Scheme};

/// The seconds over which a move has to repay its cost.
const HORIZON: f64 = 30.0;

/// A lazy move counts at least this share of its gain as the readers', so that every move ends.
const LEAST_READ_SHARE: f64 = 0.1;

/// The request whose predicted latency prices a copy.
const COPY_BLOCKS: f64 = 16.0;

/// A device, as the manager sees it.
#[derive(Clone, Copy)]
pub struct Tier<'a> {
    /// Its behaviour with no contention.
    pub model: &'a Model,
    /// Its size in blocks.
    pub capacity: u64,
    /// The blocks that can still be given out.
    pub room: u64,
    /// Whether it is on the memory bus.
    pub shares_bus: bool,
    /// Whether a copy is using it. That disturbs what is measured, and a second would slow both.
    pub is_copying: bool,
}

/// A volume, as the manager sees it.
#[derive(Debug, Clone, Copy)]
pub struct Tenant {
    /// The index of its tier.
    pub tier: usize,
    /// Its size.
    pub blocks: u64,
    /// Its requests in the last period.
    pub load: Load,
    /// Whether it is on its way somewhere already.
    pub is_moving: bool,
}

/// A decision.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Move {
    /// The index of the volume.
    pub tenant: usize,
    /// The tier that it leaves.
    pub from: usize,
    /// The tier that it goes to.
    pub to: usize,
    /// Microseconds of waiting that it saves each second, over all volumes.
    pub gain: f64,
    /// The share of the volume's requests that read.
    pub read_share: f64,
}

/// One period's view of the system.
pub struct Manager<'a> {
    /// How it decides.
    pub scheme: &'a dyn Scheme,
    /// Two devices are out of balance if their latencies differ by more than this share of the larger.
    pub threshold: f64,
    /// The devices.
    pub tiers: &'a [Tier<'a>],
    /// The volumes.
    pub tenants: &'a [Tenant],
    /// The length of the period.
    pub seconds: f64,
}

impl Manager<'_> {
    /// The paper's threshold.
    pub const THRESHOLD: f64 = 0.5;

    /// The tier on which a new volume adds the least waiting, if any has room.
    pub fn place(&self, blocks: u64, load: Load) -> Option<usize> {
        let added = |&tier: &usize| {
            let before = self.load(tier, None);
            self.waiting(tier, before + load, -(blocks as f64)) - self.waiting(tier, before, 0.0)
        };
        let roomy = (0..self.tiers.len()).filter(|&tier| self.tiers[tier].room >= blocks);
        roomy.min_by(|one, other| added(one).total_cmp(&added(other)))
    }

    /// The best move between two devices that are out of balance, if one is worth making.
    pub fn plan(&self) -> Option<Move> {
        let tiers = 0..self.tiers.len();
        let pairs = (0..self.tenants.len()).flat_map(|it| tiers.clone().map(move |to| (it, to)));
        let moves = pairs.filter_map(|(tenant, to)| self.consider(tenant, to));
        moves.max_by(|one, other| one.gain.total_cmp(&other.gain))
    }

    /// Whether to copy now the `left` blocks of a move that began `age` seconds ago. Its writes have
    /// their gain already, so a lazy one waits until its readers have lost what the copy would cost.
    pub fn should_copy(&self, chosen: &Move, left: u64, age: f64) -> bool {
        let lost = chosen.gain * chosen.read_share.max(LEAST_READ_SHARE) * (age + self.seconds);
        let contention = self.contention_us(chosen.from) + self.contention_us(chosen.to);
        let cost = self.cost(chosen, left) + left as f64 / COPY_BLOCKS * contention;
        self.scheme.copying() != Copying::Lazy || lost >= cost
    }

    /// What the memory bus adds to a request: the measured latency less the predicted.
    pub fn contention_us(&self, tier: usize) -> f64 {
        let load = self.load(tier, None);
        let measured = load.latency_us().filter(|_| self.tiers[tier].shares_bus);
        measured.map_or(0.0, |measured| (measured - self.predict(tier, load, 0.0)).max(0.0))
    }

    fn consider(&self, index: usize, to: usize) -> Option<Move> {
        let Tenant { tier: from, blocks, load, is_moving } = self.tenants[index];
        let is_busy = is_moving || self.tiers[from].is_copying || self.tiers[to].is_copying;
        if is_busy || from == to || self.tiers[to].room < blocks || load.requests() == 0.0 {
            return None;
        }
        let (here, there) = (self.load(from, None), self.load(to, None));
        let slow = self.latency(from, here, 0.0);
        let fast = self.latency(to, if there.requests() > 0.0 { there } else { load }, 0.0);
        if (slow - fast) / slow <= self.threshold {
            return None;
        }
        let before = self.waiting(from, here, 0.0) + self.waiting(to, there, 0.0);
        let after = self.waiting(from, self.load(from, Some(index)), blocks as f64)
            + self.waiting(to, there + load, -(blocks as f64));
        let read_share = 1.0 - load.features(self.seconds, 0.0).write_ratio;
        let chosen = Move { tenant: index, from, to, gain: before - after, read_share };
        let cost = if self.scheme.weighs_cost() { self.cost(&chosen, blocks) } else { 0.0 };
        (chosen.gain * HORIZON > cost).then_some(chosen)
    }

    /// The microseconds for which a copy keeps the two devices busy.
    fn cost(&self, chosen: &Move, blocks: u64) -> f64 {
        let side = |tier: usize, write_ratio| {
            let idle = Load::default().features(1.0, self.free_space(tier, 0.0));
            self.tiers[tier].model.latency_us(&Features { write_ratio, size: COPY_BLOCKS, ..idle })
        };
        blocks as f64 / COPY_BLOCKS * (side(chosen.from, 0.0) + side(chosen.to, 1.0))
    }

    fn load(&self, tier: usize, without: Option<usize>) -> Load {
        let own = |&(index, it): &(usize, &Tenant)| it.tier == tier && Some(index) != without;
        self.tenants.iter().enumerate().filter(own).map(|(_, tenant)| tenant.load).sum()
    }

    fn free_space(&self, tier: usize, freed: f64) -> f64 {
        (self.tiers[tier].room as f64 + freed) / self.tiers[tier].capacity.max(1) as f64
    }

    fn predict(&self, tier: usize, load: Load, freed: f64) -> f64 {
        let features = load.features(self.seconds, self.free_space(tier, freed));
        self.tiers[tier].model.latency_us(&features)
    }

    /// The prediction for a load, scaled as the scheme's view of the present load is to its prediction.
    fn latency(&self, tier: usize, load: Load, freed: f64) -> f64 {
        let present = self.load(tier, None);
        let scale = present.latency_us().map_or(1.0, |measured| {
            let predicted = self.predict(tier, present, 0.0);
            self.scheme.latency_us(measured, predicted, self.tiers[tier].shares_bus) / predicted
        });
        scale * self.predict(tier, load, freed)
    }

    fn waiting(&self, tier: usize, load: Load, freed: f64) -> f64 {
        load.requests() / self.seconds * self.latency(tier, load, freed)
    }
}
