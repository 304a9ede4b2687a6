//! Runs an episode, and cuts the power wherever its trace orders anything.

use crate::damage::{self, Damage};
use crate::finding::{Finding, Mishap};
use crate::history::{Model, Window};
use crate::persistence::Persistence;
use crate::session::{self, Call, Promise, Session};
use crate::states::{Effort, states};
use crate::workload::{Data, Key, Op};
use crate::{Subject, Tally};
use nvstore_emulator::Site;
use nvstore_emulator::sim::{Fault, Image, Sim, Step};
use nvstore_engine_core::checksum;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::collections::HashSet;

/// Samples at each crash point of an episode, and at each of a recovery.
const FIRST_CRASH: Effort = Effort::Thorough(12);
const LATER_CRASH: Effort = Effort::Brief(3);

/// One crash state in this many is crashed again, while it recovers and after.
const SECOND_CRASH_ODDS: u32 = 96;

/// Operations of the episode that follow a recovery which is crashed again. The interrupted
/// transaction is among them, as it would be for a user who retries.
const RETRIED_OPS: usize = 8;

/// Operations that follow an injected fault.
const OPS_AFTER_FAULT: usize = 14;

/// What every recovered store must still be able to do.
const FURTHER_WRITES: [Op; 5] = [
    Op::Put(Key(50), Data { len: 90, seed: 1 }),
    Op::Patch(Key(1), 0, Data { len: 1, seed: 2 }),
    Op::Sync,
    Op::Delete(Key(2)),
    Op::Sync,
];

/// A moment at which the power can fail.
struct Point<'a> {
    persistence: &'a Persistence,
    call: &'a Call,
    window: &'a Window,
    /// The fence or sync that is about to take effect, or `None` once the call has returned.
    before: Option<Site>,
    /// How many of the last pending atoms this call has made since it last ordered anything.
    fresh_atoms: usize,
}

/// How a run differs from the usual one.
#[derive(Debug, Clone, Copy, Default)]
pub struct Variation {
    /// The flush, fence or sync that an audit has disabled.
    pub disabled: Option<Site>,
    /// No store is crashed twice, so that what is found is easy to read.
    pub crashes_once: bool,
}

pub struct Explorer<'a> {
    subject: &'a Subject,
    tally: &'a mut Tally,
    variation: Variation,
    seed: u64,
    random: Xoshiro256PlusPlus,
    /// States already tried, each with the range of answers that it was held to.
    tried: HashSet<u64>,
}

type Outcome = Result<(), Finding>;

impl<'a> Explorer<'a> {
    pub fn new(
        subject: &'a Subject,
        tally: &'a mut Tally,
        variation: Variation,
        seed: u64,
    ) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { subject, tally, variation, seed, random, tried: HashSet::new() }
    }

    /// Tries the states that a power cut can leave at every fence of `ops`.
    pub fn cut_power(&mut self, ops: &[Op]) -> Outcome {
        let (session, _) = self.first_session(ops, None)?;
        self.tally.count_work(&session, ops, &self.subject.config);
        let mut persistence = Persistence::new(Image::new());
        for call in &session.calls {
            self.walk(&mut persistence, call, true, &mut |explorer, point| {
                explorer.crash_first(point, ops)
            })?;
        }
        Ok(())
    }

    /// Fails each I/O of `ops` in turn, and then cuts the power in what follows.
    pub fn fail_each_io(&mut self, ops: &[Op]) -> Outcome {
        let mut first_io = 0;
        for end in 0..=ops.len() {
            let (_, io_count) = self.first_session(&ops[..end], None)?;
            let ops = &[&ops[..ops.len().min(end + OPS_AFTER_FAULT)], &[Op::Sync]].concat();
            for fault in (first_io..io_count).flat_map(|at| [Fault::Io(at), Fault::NoSpace(at)]) {
                self.inject(ops, fault).map_err(|finding| finding.after(Mishap::Fault(fault)))?;
            }
            first_io = io_count;
        }
        Ok(())
    }

    fn inject(&mut self, ops: &[Op], fault: Fault) -> Outcome {
        self.tally.reach(if let Fault::Io(_) = fault { "failed I/O" } else { "full disk" }, 1);
        let (session, _) = self.first_session(ops, Some(fault))?;
        let mut persistence = Persistence::new(Image::new());
        for call in &session.calls {
            self.walk(&mut persistence, call, false, &mut |explorer, point| match call
                .is_after_fault
            {
                true => explorer.crash_again(point, Effort::Brief(0)),
                false => Ok(()),
            })?;
        }
        Ok(())
    }

    /// Damages the store wherever `ops` close it, and at some commits as a crash leaves it.
    pub fn damage(&mut self, ops: &[Op]) -> Outcome {
        let (session, _) = self.first_session(ops, None)?;
        self.tally.count_work(&session, ops, &self.subject.config);
        let mut persistence = Persistence::new(Image::new());
        for call in &session.calls {
            self.walk(&mut persistence, call, false, &mut |explorer, point| {
                let Some(promise) = call.promise.as_ref().filter(|_| point.before.is_none()) else {
                    return Ok(());
                };
                if !promise.is_sealed && !explorer.random.random_ratio(1, 4) {
                    return Ok(());
                }
                // Damage to the last commit of a crashed store looks like a torn write.
                let window = match promise.is_sealed {
                    true => promise.window.clone(),
                    false => states_of_last_commit(&session, call),
                };
                let is_kept = explorer.random.random_bool(0.5);
                let kept = vec![is_kept; point.persistence.pending.len()];
                let image = point.persistence.image(&kept);
                let mut harms = Damage::zeroings(&image, 1);
                harms.append(&mut Damage::flips_and_cuts(&image, &mut explorer.random));
                explorer
                    .try_damage(&image, harms, &window)
                    .map_err(|found| found.after(point.cut(&kept)))
            })?;
        }
        Ok(())
    }

    fn try_damage(&mut self, image: &Image, harms: Vec<Damage>, window: &Window) -> Outcome {
        if !self.subject.spec.capabilities.checks {
            return Ok(());
        }
        for harm in harms {
            let image = harm.inflict(image.clone());
            self.tally.count_state(fingerprint(&image));
            self.tally.reach("damage", 1);
            damage::verify(self.subject, image, window, &FURTHER_WRITES)
                .map_err(|problem| Finding::new(problem).after(Mishap::Damage(harm)))?;
        }
        Ok(())
    }

    /// Applies a call's steps, and stops before each fence and after the call's promise.
    fn walk(
        &mut self,
        persistence: &mut Persistence,
        call: &Call,
        counts_waste: bool,
        visit: &mut dyn FnMut(&mut Self, &Point) -> Outcome,
    ) -> Outcome {
        // Any call may come from another thread than the one before.
        persistence.disown_unfenced();
        let mut settled = persistence.pending.len();
        for step in &call.steps {
            let before = step.ordering_site().filter(|_| !matches!(step, Step::Flush { .. }));
            if before.is_some() {
                let fresh_atoms = persistence.pending.len() - settled;
                visit(
                    self,
                    &Point { persistence, call, window: &call.during, before, fresh_atoms },
                )?;
            }
            let effect = persistence.apply(step);
            if let Some(site) = step.ordering_site() {
                self.tally.count_site(site, step, counts_waste.then_some(effect));
            }
            if before.is_some() {
                settled = persistence.pending.len();
            }
        }
        let Some(Promise { window, .. }) = &call.promise else { return Ok(()) };
        visit(self, &Point { persistence, call, window, before: None, fresh_atoms: 0 })
    }

    fn crash_first(&mut self, point: &Point, ops: &[Op]) -> Outcome {
        let next = point.call.op.unwrap_or(0);
        let start = ops[..next].iter().rposition(|op| !op.is_write()).map_or(0, |end| end + 1);
        let retried = [&ops[start..ops.len().min(next + RETRIED_OPS)], &[Op::Sync]].concat();
        let crashes_twice = !self.variation.crashes_once;
        self.crash(point, FIRST_CRASH, &mut |explorer, image| {
            if crashes_twice && explorer.random.random_ratio(1, SECOND_CRASH_ODDS) {
                explorer.recover_and_crash(Persistence::new(image), point.window, &retried)
            } else {
                explorer.recover(image, point.window)
            }
        })?;
        if crashes_twice {
            // Before a fence, half of the kills come earlier still, among the stores.
            let mut persistence = point.persistence.clone();
            let unmade = match point.before.is_some() && self.random.random() {
                true => self.random.random_range(0..=point.fresh_atoms),
                false => 0,
            };
            persistence.unmake_last(unmade);
            let killed = Mishap::Kill { op: point.call.op, before: point.before, unmade };
            let outcome = self.recover_and_crash(persistence, point.window, &retried);
            outcome.map_err(|finding| finding.after(killed))?;
        }
        let is_sealed = point.call.promise.as_ref().is_some_and(|promise| promise.is_sealed);
        if is_sealed && point.before.is_none() {
            let kept = vec![false; point.persistence.pending.len()];
            let image = point.persistence.image(&kept);
            let outcome = self.try_damage(&image, Damage::zeroings(&image, 2), point.window);
            return outcome.map_err(|finding| finding.after(point.cut(&kept)));
        }
        Ok(())
    }

    /// Restarts, recovers, runs `ops`, and cuts the power all the way through.
    fn recover_and_crash(
        &mut self,
        mut persistence: Persistence,
        window: &Window,
        ops: &[Op],
    ) -> Outcome {
        self.tally.reach("crash in recovery", 1);
        let sim = self.sim(persistence.restart());
        sim.start_trace();
        let session = session::run(self.subject, &sim, window, ops, None)?;
        session.calls.iter().try_for_each(|call| {
            self.walk(&mut persistence, call, false, &mut |explorer, point| {
                explorer.crash_again(point, LATER_CRASH)
            })
        })
    }

    fn crash_again(&mut self, point: &Point, effort: Effort) -> Outcome {
        self.crash(point, effort, &mut |explorer, image| explorer.recover(image, point.window))
    }

    /// Hands each state of a point to `verify`, unless it has been tried.
    fn crash(
        &mut self,
        point: &Point,
        effort: Effort,
        verify: &mut dyn FnMut(&mut Self, Image) -> Outcome,
    ) -> Outcome {
        self.tally.crash_points += 1;
        let answers = point.window.fingerprint();
        for kept in states(&point.persistence.pending, effort, &mut self.random) {
            let image = point.persistence.image(&kept);
            let state = fingerprint(&image);
            if self.tried.insert(state ^ answers) {
                self.tally.count_state(state);
                verify(self, image).map_err(|finding| finding.after(point.cut(&kept)))?;
            }
        }
        Ok(())
    }

    fn recover(&mut self, image: Image, window: &Window) -> Outcome {
        session::run(self.subject, &self.sim(image), window, &FURTHER_WRITES, None)?;
        Ok(())
    }

    /// Runs `ops` on a new store, and also returns how many of its calls could have failed.
    fn first_session(
        &mut self,
        ops: &[Op],
        fault: Option<Fault>,
    ) -> Result<(Session, u64), Finding> {
        let sim = self.sim(Image::new());
        sim.seed(self.seed);
        sim.start_trace();
        let session = session::run(self.subject, &sim, &Window::only(Model::empty()), ops, fault)?;
        Ok((session, sim.io_count()))
    }

    fn sim(&mut self, image: Image) -> Sim {
        let sim = Sim::new(self.subject.medium, image);
        // A later process gets other salts than the first did.
        sim.seed(!self.seed);
        self.variation.disabled.into_iter().for_each(|site| sim.disable(site));
        sim
    }
}

impl Point<'_> {
    fn cut(&self, kept: &[bool]) -> Mishap {
        Mishap::PowerCut {
            op: self.call.op,
            before: self.before,
            lost: self.persistence.losses(kept),
        }
    }
}

/// The states that the last sync which changed anything, up to `call`, began from and passed.
fn states_of_last_commit(session: &Session, call: &Call) -> Window {
    let later = session.calls.iter().rev().skip_while(|other| !std::ptr::eq(*other, call));
    let mut syncs = later.filter(|call| call.promise.is_some());
    syncs.find(|call| call.during.0.len() > 1).unwrap_or(call).during.clone()
}

fn fingerprint(image: &Image) -> u64 {
    image.iter().fold(0, |sum, (name, bytes)| checksum(bytes, checksum(name.as_bytes(), sum)))
}
