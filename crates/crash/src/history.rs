//! What a store should hold, and what it may hold after a crash.

use crate::workload::{KEYS, Key, Op};
use nvstore_engine_core::{Capabilities, Direction, Engine, Error, KeyRange, Result, checksum};
use std::ops::ControlFlow;
use std::rc::Rc;

/// The value of every key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Model(Rc<Vec<Option<Rc<[u8]>>>>);

impl Model {
    pub fn empty() -> Self {
        Self(Rc::new(vec![None; KEYS]))
    }

    pub fn get(&self, key: Key) -> Option<&[u8]> {
        self.0[key.0].as_deref()
    }

    /// Applies a write, and returns what an engine answers: whether the key was there, or `None`
    /// for a patch that does not fit.
    pub fn write(&mut self, op: Op) -> Option<bool> {
        let values = Rc::make_mut(&mut self.0);
        match op {
            Op::Put(key, data) => values[key.0] = Some(data.bytes().into()),
            Op::Delete(key) => return Some(values[key.0].take().is_some()),
            Op::Patch(key, offset, data) => {
                let Some(value) = &mut values[key.0] else { return Some(false) };
                let part = Rc::make_mut(value).get_mut(offset..offset + data.len)?;
                part.copy_from_slice(&data.bytes());
            }
            _ => {}
        }
        Some(true)
    }
}

/// Makes a write, and answers as [`Model::write`] does.
pub fn write(engine: &mut dyn Engine, op: Op) -> Result<Option<bool>> {
    match op {
        Op::Put(key, data) => engine.put(key.bytes(), &data.bytes()).map(|()| Some(true)),
        Op::Delete(key) => engine.delete(key.bytes()).map(Some),
        Op::Patch(key, offset, data) => match engine.patch(key.bytes(), offset, &data.bytes()) {
            Err(Error::Invalid(_)) => Ok(None),
            outcome => outcome.map(Some),
        },
        _ => Ok(Some(true)),
    }
}

/// The states that a crash may leave: the last acknowledged one, then each committed since.
#[derive(Debug, Clone)]
pub struct Window(pub Vec<Model>);

impl Window {
    pub fn only(model: Model) -> Self {
        Self(vec![model])
    }

    pub fn newest(&self) -> &Model {
        self.0.last().expect("a window is never empty")
    }

    /// Equal for equal windows, and almost never otherwise.
    pub fn fingerprint(&self) -> u64 {
        let values = self.0.iter().flat_map(|model| model.0.iter());
        values.fold(0, |sum, value| {
            value.as_ref().map_or(sum.rotate_left(1), |value| checksum(value, sum))
        })
    }

    /// Narrows to the states that agree with everything the engine shows. A read that
    /// fails is shown to `tolerate`, which may let the others go on.
    pub fn settle(
        &mut self,
        engine: &dyn Engine,
        capabilities: Capabilities,
        tolerate: &mut dyn FnMut(&Error) -> bool,
    ) -> Result<(), String> {
        self.settle_by(Key::all(), engine, capabilities, tolerate)
    }

    /// The same, with point reads of only some keys beside the full scan.
    pub fn settle_by(
        &mut self,
        keys: impl Iterator<Item = Key>,
        engine: &dyn Engine,
        capabilities: Capabilities,
        tolerate: &mut dyn FnMut(&Error) -> bool,
    ) -> Result<(), String> {
        let (mut fitting, mut value) = (self.0.iter().collect::<Vec<_>>(), Vec::new());
        let mut excuse = |what: &dyn std::fmt::Display, error| match tolerate(&error) {
            true => Ok(()),
            false => Err(format!("{what} failed: {error}")),
        };
        for key in keys {
            let found = match engine.get(key.bytes(), &mut value) {
                Ok(is_there) => is_there.then_some(&value[..]),
                Err(error) => {
                    excuse(&format_args!("reading {key}"), error)?;
                    continue;
                }
            };
            fitting.retain(|model| model.get(key) == found);
            if fitting.is_empty() {
                return Err(self.explain(key, found));
            }
        }
        if capabilities.scans {
            let mut outcomes =
                fitting.iter().rev().map(|model| (model, scan_matches(engine, model)));
            let found = outcomes.find(|(_, outcome)| !matches!(outcome, Ok(false)));
            let (&model, outcome) = found.ok_or("a scan shows other records than it should")?;
            match outcome {
                Ok(_) => fitting = vec![model],
                Err(error) => excuse(&"a scan", error)?,
            }
        }
        *self = Self(fitting.into_iter().cloned().collect());
        Ok(())
    }

    fn explain(&self, key: Key, found: Option<&[u8]>) -> String {
        let describe = |value: Option<&[u8]>| match value {
            Some(value) => format!("{} bytes", value.len()),
            None => "no value".to_owned(),
        };
        if self.0.iter().any(|model| model.get(key) == found) {
            return format!("{key} and the keys before it come from different transactions");
        }
        let (found, expected) = (describe(found), describe(self.0[0].get(key)));
        format!(
            "{key} has {found}, which is neither what was acknowledged ({expected}) nor a later state"
        )
    }
}

/// Whether a full scan shows `model`. A scan that fails has been right as far as it got.
fn scan_matches(engine: &dyn Engine, model: &Model) -> Result<bool> {
    let mut expected = Key::all().filter_map(|key| Some((key.bytes(), model.get(key)?)));
    let mut is_right = true;
    let outcome = engine.scan(KeyRange::ALL, Direction::Forward, &mut |key, value| {
        is_right = expected.next() == Some((key, value));
        if is_right { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    if is_right { outcome.map(|()| expected.next().is_none()) } else { Ok(false) }
}

/// Follows operations, and knows at each moment what a crash may leave.
#[derive(Clone)]
pub struct History {
    pub window: Window,
    /// With the open transaction.
    pub live: Model,
    has_transactions: bool,
}

impl History {
    pub fn new(window: Window, capabilities: Capabilities) -> Self {
        Self { live: window.newest().clone(), window, has_transactions: capabilities.transactions }
    }

    /// Notes that `op` is about to be made. Returns the answer that a write should get.
    pub fn begin(&mut self, op: Op) -> Option<bool> {
        let answer = self.live.write(op);
        let commits = matches!(op, Op::Commit | Op::Sync | Op::Reopen) || !self.has_transactions;
        if commits && self.live != *self.window.newest() {
            self.window.0.push(self.live.clone());
        } else if op == Op::Rollback {
            self.live = self.window.newest().clone();
        }
        answer
    }

    /// Notes that `op` has returned.
    pub fn finish(&mut self, op: Op) {
        if matches!(op, Op::Sync | Op::Reopen) {
            self.window = Window::only(self.live.clone());
        }
    }
}
