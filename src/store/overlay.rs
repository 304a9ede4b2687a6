//! Writes kept in memory over a read-only engine, so that a read-only open can finish a commit.

use crate::{Error, Result};
use nvstore_engine_core::{Direction, Engine, Footprint, KeyRange, Pin, Reader, Visitor};
use std::collections::BTreeMap;
use std::ops::ControlFlow;

pub struct Overlay {
    below: Box<dyn Engine>,
    /// `None` hides a key.
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Overlay {
    pub fn over(below: Box<dyn Engine>) -> Box<dyn Engine> {
        Box::new(Self { below, writes: BTreeMap::new() })
    }
}

impl Engine for Overlay {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        match self.writes.get(key) {
            Some(written) => Ok(written.as_ref().map(|found| found.clone_into(value)).is_some()),
            None => self.below.get(key, value),
        }
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.writes.insert(key.to_vec(), Some(value.to_vec()));
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) -> Result<bool> {
        let was_there = self.get(key, &mut Vec::new())?;
        self.writes.insert(key.to_vec(), None);
        Ok(was_there)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let (mut inside, is_forward) = (self.writes.iter(), direction == Direction::Forward);
        let mut written =
            std::iter::from_fn(|| if is_forward { inside.next() } else { inside.next_back() })
                .filter(|(key, _)| range.contains(key))
                .filter_map(|(key, value)| Some((&key[..], value.as_deref()?)))
                .peekable();
        let mut flow = ControlFlow::Continue(());
        self.below.scan(range, direction, &mut |key, value| {
            let comes_first = |&(own, _): &(&[u8], _)| (own < key) == is_forward;
            let mut earlier = std::iter::from_fn(|| written.next_if(comes_first));
            flow = earlier.try_for_each(|(key, value)| visit(key, value));
            if flow.is_continue() && !self.writes.contains_key(key) {
                flow = visit(key, value);
            }
            flow
        })?;
        if flow.is_continue() {
            let _ = written.try_for_each(|(key, value)| visit(key, value));
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.below.check()
    }

    fn footprint(&self) -> Footprint {
        self.below.footprint()
    }

    fn pin(&mut self) -> Result<(Pin, Box<dyn Reader>)> {
        Err(Error::Unsupported("a snapshot before a writer has recovered the store".into()))
    }
}
