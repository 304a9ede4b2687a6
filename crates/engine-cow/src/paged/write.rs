//! Changes to one cell: find its place, shadow the path to it, and edit the leaf.

use super::balance::Scratch;
use super::cell::{Cell, Cells};
use super::node::Sought;
use super::overflow;
use super::page::{PageRef, Root};
use super::pager::Pager;
use super::pieces::Piece;
use nvstore_engine_core::Result;
use zerocopy::IntoBytes;

/// A node on the way to a record, and the cell that the way goes through.
#[derive(Clone, Copy)]
pub struct Step {
    pub node: PageRef,
    pub index: usize,
}

/// The cell at a position.
#[derive(Clone, Copy)]
pub struct Found {
    /// Of its part of the value.
    pub len: usize,
    /// The index of its record's last piece.
    pub last: u8,
}

/// The open transaction's tree, with a position in it.
#[derive(Default)]
pub struct Writer {
    pub root: Root,
    /// From the root down.
    pub path: Vec<Step>,
    /// The position is after every key, as it is throughout a load in key order.
    pub appending: bool,
    /// Cells on their way into the last node of the path.
    pub incoming: Cells,
    /// Cells on their way out of a node.
    pub outgoing: Cells,
    pub scratch: Scratch,
}

impl Writer {
    /// Moves to where a piece of `key` is or belongs.
    pub fn seek(&mut self, pager: &Pager, key: &[u8], piece: u8) -> Result<Option<Found>> {
        self.path.clear();
        self.appending = true;
        if self.root.node.is_null() {
            return Ok(None);
        }
        let (mut key, mut node) = (Sought::new(key, piece), self.root.node);
        for level in (1..=self.root.level).rev() {
            node = pager.read(node, level, |branch| {
                let index = branch.route(&pager.file, &mut key)?;
                self.appending &= index + 1 == branch.len();
                self.path.push(Step { node, index });
                Ok(branch.child(index))
            })?;
        }
        // All of it is about to be copied.
        pager.nodes().prefetch(node);
        pager.read(node, 0, |leaf| {
            let (index, found) = leaf.search(&pager.file, &key)?;
            self.appending &= index == leaf.len();
            self.path.push(Step { node, index });
            let cell = found.then(|| leaf.cell(index));
            Ok(cell.map(|cell| Found { len: cell.value.len(), last: cell.key.piece.last }))
        })
    }

    /// At the position, removes the cell if `remove`, and inserts `cell` if there is one.
    pub fn replace(
        &mut self,
        pager: &mut Pager,
        remove: bool,
        cell: Option<(&[u8], Piece, &[u8])>,
    ) -> Result<()> {
        if let Some((key, piece, value)) = cell.filter(|_| self.appending && self.path.len() > 1) {
            return self.append(pager, (key, piece), value);
        }
        let Step { node, index } = self.shadow_path(pager)?;
        if remove {
            self.copy_out(pager, node, index)?;
            for overflow in Cell::trusted(self.outgoing.get(0), pager.file.size).overflows() {
                pager.release_overflow(overflow)?;
            }
        }
        self.incoming.clear();
        if let Some((key, piece, value)) = cell {
            self.incoming.push_new(pager, (key, piece), value)?;
        }
        self.splice(pager, 0, index..index + usize::from(remove))
    }

    /// Overwrites part of the value at the position.
    pub fn patch(&mut self, pager: &mut Pager, offset: usize, bytes: &[u8]) -> Result<()> {
        let Step { node, index } = self.shadow_path(pager)?;
        let mut leaf = pager.edit(node)?;
        let value = leaf.view().cell(index).value;
        let (paged_len, tail_len) = (value.paged.len, value.tail.len());
        let (in_pages, in_tail) = bytes.split_at(paged_len.saturating_sub(offset).min(bytes.len()));
        let tail = &mut leaf.cell_end(index, tail_len)[offset.saturating_sub(paged_len)..];
        tail[..in_tail.len()].copy_from_slice(in_tail);
        if !in_pages.is_empty() {
            let mut roots = leaf.view().cell(index).value.paged.roots.to_vec();
            overflow::patch(pager, &mut roots, paged_len, offset, in_pages)?;
            let (roots, mut leaf) = (roots.as_bytes(), pager.edit(node)?);
            leaf.cell_end(index, roots.len() + tail_len)[..roots.len()].copy_from_slice(roots);
        }
        Ok(())
    }

    /// Makes every node of the path the open transaction's own, and returns the last step.
    pub fn shadow_path(&mut self, pager: &mut Pager) -> Result<Step> {
        if self.path.is_empty() {
            self.root.node = pager.create(0)?.0;
            self.path.push(Step { node: self.root.node, index: 0 });
        }
        self.place_path(pager, false)?;
        self.shadow_steps(pager)
    }

    /// Chooses pages for the copies of the path's branches, and for a leaf if `with_leaf`.
    pub fn place_path(&self, pager: &mut Pager, with_leaf: bool) -> Result<()> {
        let [root, below @ .., _leaf] = &self.path[..] else { return Ok(()) };
        let births = below.iter().map(|step| step.node.born);
        let births = births.chain(with_leaf.then_some(pager.free.open));
        pager.free.place_together(&mut pager.file, root.node, births)
    }

    /// Shadows the path as far as it goes, and returns the last step.
    pub fn shadow_steps(&mut self, pager: &mut Pager) -> Result<Step> {
        let mut parent: Option<Step> = None;
        for (step, level) in self.path.iter_mut().zip((0..=self.root.level).rev()) {
            step.node = pager.shadow(step.node, level)?;
            match parent.replace(*step) {
                Some(parent) => pager.set_child(parent.node, parent.index, step.node)?,
                None => self.root.node = step.node,
            }
        }
        Ok(parent.expect("the path has a root"))
    }

    fn copy_out(&mut self, pager: &Pager, leaf: PageRef, index: usize) -> Result<()> {
        self.outgoing.clear();
        pager.read(leaf, 0, |leaf| {
            self.outgoing.push(leaf.raw_cell(index));
            Ok(())
        })
    }
}
