//! Inserts after the last key, as a load in key order does.
//!
//! A full last leaf is left as it is, and the record starts a new one. Until that is full too, each
//! of its versions is short-lived, and is placed with the branches above it.

use super::balance::separator;
use super::node::capacity;
use super::pager::Pager;
use super::pieces::Piece;
use super::write::Writer;
use nvstore_engine_core::{Result, Scratch};
use zerocopy::IntoBytes;

impl Writer {
    /// Inserts a cell at the position, which is after every key and under a branch.
    pub fn append(&mut self, pager: &mut Pager, key: (&[u8], Piece), value: &[u8]) -> Result<()> {
        self.incoming.clear();
        self.incoming.push_new(pager, key, value)?;
        let (added, capacity) = (self.incoming.space(0..1), capacity(pager.file.size));
        let leaf = self.path[self.path.len() - 1];
        let used = pager.read(leaf.node, 0, |leaf| Ok(leaf.used()))?;
        let fits = used + added <= capacity;
        let takes_another = if fits { used } else { 0 } + 2 * added <= capacity;
        self.place_path(pager, takes_another)?;
        if fits {
            self.shadow_steps(pager)?;
            return self.splice(pager, 0, leaf.index..leaf.index);
        }

        let mut buffer = Scratch::default();
        let between = pager.read(leaf.node, 0, |full| {
            Ok(separator(full.key(full.len() - 1).load(&pager.file, &mut buffer)?, key))
        })?;
        self.path.pop();
        let next = self.shadow_steps(pager)?.index + 1;
        let (child, mut node) = pager.create(0)?;
        node.splice(0..0, self.incoming.iter());
        pager.counts.splits += 1;
        self.incoming.clear();
        self.incoming.push_new(pager, between, child.as_bytes())?;
        self.splice(pager, 1, next..next)
    }
}
