//! Attaches the device model to running code, and holds that code to the device's pace.

use super::device::{Action, Device};
use super::profile::Costs;
use super::wear::Wear;
use super::{Counts, Hierarchy, Profile, Touch};
use crate::{LINE, Result};
use std::sync::{Arc, Mutex, MutexGuard};

/// One partition's cache and device. Clones share them.
#[derive(Clone)]
pub struct Probe(Arc<Mutex<State>>);

struct State {
    device: Device,
    costs: Costs,
    pacer: Option<Pacer>,
}

impl Probe {
    /// A probe that counts, and does not delay until [`Probe::set_delay`] says so.
    pub fn new(profile: &Profile, hierarchy: Hierarchy) -> Result<Self> {
        profile.validate()?;
        let device = Device::new(profile, hierarchy);
        Ok(Self(Arc::new(Mutex::new(State { device, costs: profile.costs(), pacer: None }))))
    }

    /// Whether each access takes at least as long as it would on the device.
    pub fn set_delay(&self, delay: bool) {
        self.state().pacer = delay.then(Pacer::new);
    }

    /// Everything counted so far. Subtract an earlier reading to get one phase.
    pub fn counts(&self) -> Counts {
        self.state().device.counts
    }

    /// Counts the stores to each line from now on, which slows every store.
    pub fn track_wear(&self) {
        self.state().device.wear = Some(Wear::default());
    }

    /// The most stores to one line since [`Probe::track_wear`], if that was called.
    pub fn hottest_line_writes(&self) -> Option<u64> {
        self.state().device.wear.as_ref().map(|wear| wear.hottest.into())
    }

    /// The reads and writes since the last call. None are kept before the first.
    pub fn take_touches(&self) -> Vec<Touch> {
        self.state().device.touches.replace(Vec::new()).unwrap_or_default()
    }

    pub(crate) fn tap_persistent(&self) -> Tap {
        Tap { first_line: self.state().device.new_space(false), probe: self.clone() }
    }

    pub(crate) fn tap_volatile(&self) -> Tap {
        Tap { first_line: self.state().device.new_space(true), probe: self.clone() }
    }

    #[inline(never)]
    pub(crate) fn fence<T>(&self, real: impl FnOnce() -> T) -> T {
        self.observe(|device| device.counts.fences += 1, real)
    }

    /// The clock starts before the real access, so the host's own latency and the model's work
    /// count towards the delay and are not added to it.
    #[inline]
    fn observe<T>(&self, model: impl FnOnce(&mut Device), real: impl FnOnce() -> T) -> T {
        let State { device, costs, pacer } = &mut *self.state();
        let Some(pacer) = pacer else {
            let outcome = real();
            model(device);
            return outcome;
        };
        let (start, before) = (pacer.clock.raw(), device.counts);
        let outcome = real();
        model(device);
        pacer.wait(start, costs.of(&(device.counts - before)));
        outcome
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::lock(&self.0)
    }
}

/// Spins to deadlines.
struct Pacer {
    clock: quanta::Clock,
    ticks_per_ns: f64,
    /// Ticks that one reading of the clock and one turn of the probe's lock take.
    reading: u64,
    /// Ticks by which the last spin overshot, which the next one is spared.
    credit: u64,
}

impl Pacer {
    fn new() -> Self {
        const READINGS: u64 = 256;
        let (clock, lock) = (quanta::Clock::new(), Mutex::new(()));
        let ticks_per_ns = 1e9 / clock.delta_as_nanos(0, 1_000_000_000) as f64;
        let time_readings = |_| {
            let start = clock.raw();
            (0..READINGS)
                .fold(start, |_, _| lock.lock().map_or(0, |_held| clock.raw()))
                .saturating_sub(start)
                / READINGS
        };
        let reading = (0..8).map(time_readings).min().unwrap_or(0);
        Self { clock, ticks_per_ns, reading, credit: 0 }
    }

    #[inline]
    fn wait(&mut self, start: u64, stall_ns: f64) {
        if stall_ns == 0.0 {
            return;
        }
        // The lock, half of the first reading and half of the last fall outside the time between them.
        let spared = self.reading + self.credit;
        let deadline = start + ((stall_ns * self.ticks_per_ns) as u64).saturating_sub(spared);
        let mut now = self.clock.raw();
        while now < deadline {
            now = self.clock.raw();
        }
        self.credit = (now - deadline).min(self.reading);
    }
}

/// One region's or file's connection to a probe.
#[derive(Clone)]
pub struct Tap {
    probe: Probe,
    first_line: u64,
}

impl Tap {
    pub fn probe(&self) -> &Probe {
        &self.probe
    }

    /// Does the `real` access, through `tap` if there is one.
    #[inline]
    pub fn around<T>(
        tap: Option<&Self>,
        action: Action,
        offset: u64,
        len: usize,
        real: impl FnOnce() -> T,
    ) -> T {
        match tap {
            Some(tap) => tap.charge(action, offset, len, real),
            None => real(),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn charge<T>(
        &self,
        action: Action,
        offset: u64,
        len: usize,
        real: impl FnOnce() -> T,
    ) -> T {
        let first = offset / LINE as u64;
        let end = if len == 0 { first } else { (offset + len as u64).div_ceil(LINE as u64) };
        let lines = self.first_line + first..self.first_line + end;
        let model = |device: &mut Device| {
            if let Some(touches) = &mut device.touches {
                touches.extend(Touch::of(action, self.first_line, offset, len));
            }
            device.apply(action, lines);
        };
        self.probe.observe(model, real)
    }
}
