//! What the paper's scheme and its three baselines differ in. They share everything else.

/// How a volume gets to its destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Copying {
    /// Every block is copied at once.
    Whole,
    /// Writes go to the destination, and the other blocks are copied at once.
    Redirected,
    /// Writes go to the destination, and the other blocks are copied when that is worth its cost.
    Lazy,
}

/// A way of managing storage.
pub trait Scheme: Send + Sync {
    /// The latency by which a device is compared with others.
    fn latency_us(&self, measured: f64, _predicted: f64, _shares_bus: bool) -> f64 {
        measured
    }

    /// Whether a move has to gain more than it costs.
    fn weighs_cost(&self) -> bool {
        true
    }

    /// How it moves a volume.
    fn copying(&self) -> Copying;
}

/// Balances measured latency, whatever a move costs.
pub struct Basil;

/// Balances measured latency, when a move gains more than it costs.
pub struct Pesto;

/// As [`Pesto`], with writes redirected during a move.
pub struct LightSrm;

/// The paper's: it judges a device on the memory bus by its predicted latency, since contention
/// passes and no move cures it.
pub struct Aware(pub Copying);

impl Scheme for Basil {
    fn weighs_cost(&self) -> bool {
        false
    }

    fn copying(&self) -> Copying {
        Copying::Whole
    }
}

impl Scheme for Pesto {
    fn copying(&self) -> Copying {
        Copying::Whole
    }
}

impl Scheme for LightSrm {
    fn copying(&self) -> Copying {
        Copying::Redirected
    }
}

impl Scheme for Aware {
    fn latency_us(&self, measured: f64, predicted: f64, shares_bus: bool) -> f64 {
        if shares_bus { predicted } else { measured }
    }

    fn copying(&self) -> Copying {
        self.0
    }
}
