//! Splits and merges, which are one operation: gather the cells of a few neighbouring nodes,
//! deal them into as few nodes as hold them, and replace their cells in the parent.
//!
//! A page holds only three or four 1 KB records, so plain halving would leave a third of the file
//! empty. A node that overflows therefore first shares with a sibling that has room, which writes
//! no more pages than a split, three thin nodes become two, and of two thin nodes the left is filled.

use super::cell::{Cell, Cells, FirstCell};
use super::node::{Node, capacity, min_cells};
use super::page::PageRef;
use super::pager::Pager;
use super::pieces::Piece;
use super::write::{Step, Writer};
use nvstore_engine_core::{Error, Result};
use std::iter;
use std::ops::Range;
use zerocopy::IntoBytes;

#[derive(Default)]
pub struct Scratch {
    gathered: Cells,
    /// Where each new node's cells start in `gathered`, and where the last one's end.
    cuts: Vec<usize>,
    long_keys: [Vec<u8>; 2],
}

/// What an edit would leave in a node.
#[derive(Clone, Copy)]
struct Fill {
    cells: usize,
    bytes: usize,
    shrinks: bool,
}

/// Neighbouring children of one parent, to deal anew.
struct Group {
    children: Range<usize>,
    /// Whether to fill the nodes from the left, and not evenly.
    packs: bool,
}

impl Writer {
    /// Puts the incoming cells in place of `range` in the last node of the path, which is at
    /// `level`, and restores the tree's shape.
    pub fn splice(&mut self, pager: &mut Pager, level: u8, mut range: Range<usize>) -> Result<()> {
        for level in level..u8::MAX {
            let node = self.path.pop().expect("the path reaches the root").node;
            let added = self.incoming.space(0..self.incoming.len());
            let fill = pager.read(node, level, |node| {
                let removed = node.space(range.clone());
                let cells = node.len() - range.len() + self.incoming.len();
                Ok(Fill { cells, bytes: node.used() - removed + added, shrinks: added < removed })
            })?;
            if self.path.is_empty() && fill.bytes > capacity(pager.file.size) {
                self.add_root(pager)?;
            }
            let Some(Group { children, packs }) = self.choose_group(pager, level, fill)? else {
                pager.edit(node)?.splice(range, self.incoming.iter());
                let root_has_one_child = self.path.is_empty() && level > 0 && fill.cells == 1;
                return if root_has_one_child { self.remove_root(pager) } else { Ok(()) };
            };
            self.gather(pager, level, children.clone(), range)?;
            self.scratch.cut(capacity(pager.file.size), min_cells(level), packs);
            self.deal(pager, level)?;
            range = children;
        }
        Err(Error::corrupt("the tree is impossibly deep"))
    }

    fn add_root(&mut self, pager: &mut Pager) -> Result<()> {
        self.root.level += 1;
        self.count_branches(1, 0);
        let (node, mut root) = pager.create(self.root.level)?;
        root.splice(0..0, iter::once(FirstCell::new(self.root.node).as_bytes()));
        self.root.node = node;
        self.path.push(Step { node, index: 0 });
        Ok(())
    }

    fn remove_root(&mut self, pager: &mut Pager) -> Result<()> {
        let child = pager.read(self.root.node, self.root.level, |root| Ok(root.child(0)))?;
        pager.release(self.root.node);
        self.root.node = child;
        self.root.level -= 1;
        self.count_branches(0, 1);
        Ok(())
    }

    fn count_branches(&mut self, added: usize, removed: usize) {
        let count = self.root.branches.get().saturating_add(added as u32);
        self.root.branches.set(count.saturating_sub(removed as u32));
    }

    /// The nodes to deal anew, or `None` if the edit can be made in place.
    fn choose_group(&self, pager: &Pager, level: u8, fill: Fill) -> Result<Option<Group>> {
        let Some(&Step { node: parent, index }) = self.path.last() else { return Ok(None) };
        let capacity = capacity(pager.file.size);
        let is_thin = |bytes| bytes < capacity * 2 / 3;
        let (overflows, thin) = (fill.bytes > capacity, is_thin(fill.bytes));
        let group = |children| Group { children, packs: self.appending };
        let alone = index..index + 1;
        if !(overflows || thin && fill.shrinks) {
            return Ok(None);
        } else if overflows && self.appending {
            return Ok(Some(group(alone)));
        }

        let siblings = pager.read(parent, level + 1, |parent| {
            let sides = [index.checked_sub(1), Some(index + 1).filter(|&at| at < parent.len())];
            Ok(sides.map(|side| side.map(|side| (side, parent.child(side)))))
        })?;
        let (mut total, mut widest, mut thin_pair) = (fill.bytes, alone.clone(), None);
        for (side, sibling) in siblings.into_iter().flatten() {
            let used = pager.read(sibling, level, |sibling| Ok(sibling.used()))?;
            // Sharing with a sibling that is nearly full would only have to be done again.
            let has_room = || used + (fill.bytes / fill.cells).max(capacity / 8) <= capacity;
            let shares = overflows && has_room() && fill.bytes + used <= 2 * capacity;
            if shares || fill.bytes + used <= capacity || fill.cells < min_cells(level) {
                return Ok(Some(group(side.min(index)..side.max(index) + 1)));
            }
            if side < index && is_thin(used) && used + fill.bytes / fill.cells <= capacity {
                thin_pair = Some(Group { children: side..index + 1, packs: true });
            }
            total += used;
            widest = widest.start.min(side)..widest.end.max(side + 1);
        }
        let three_make_two = widest.len() == 3 && total <= capacity * 17 / 10;
        if overflows {
            return Ok(Some(group(alone)));
        }
        // When values shrink in key order, the node on the right is not thin yet.
        Ok(three_make_two.then(|| group(widest)).or(thin_pair))
    }

    /// Collects the cells of `group` as they are to be after the edit, and frees its nodes.
    fn gather(
        &mut self,
        pager: &mut Pager,
        level: u8,
        group: Range<usize>,
        edit: Range<usize>,
    ) -> Result<()> {
        let (size, parent) = (pager.file.size, self.path[self.path.len() - 1]);
        self.outgoing.clear();
        pager.read(parent.node, level + 1, |parent| {
            parent.raw_cells(group.clone()).for_each(|cell| self.outgoing.push(cell));
            Ok(())
        })?;
        let gathered = &mut self.scratch.gathered;
        gathered.clear();
        for (index, entry) in group.clone().zip(self.outgoing.iter()) {
            let entry = Cell::trusted(entry, size);
            let is_inner = index > group.start;
            let (edit, new) =
                if index == parent.index { (edit.clone(), self.incoming.len()) } else { (0..0, 0) };
            pager.read(entry.child(), level, |node: Node| {
                let mut cells = (node.raw_cells(0..edit.start))
                    .chain(self.incoming.range(0..new))
                    .chain(node.raw_cells(edit.end..node.len()));
                // Between branches the separator comes down, to be the key of the keyless cell.
                if is_inner && level > 0 {
                    let first = cells.next().expect("a branch has a child");
                    gathered.push_child(entry.key, Cell::trusted(first, size).child());
                }
                cells.for_each(|cell| gathered.push(cell));
                Ok(())
            })?;
            if is_inner && level == 0 {
                pager.release_overflow(entry.key.parts().1)?;
            }
            pager.release(entry.child());
        }
        Ok(())
    }

    /// Makes the new nodes, and leaves their parent's cells as the incoming ones.
    fn deal(&mut self, pager: &mut Pager, level: u8) -> Result<()> {
        let Scratch { gathered, cuts, long_keys: [left, right] } = &mut self.scratch;
        let size = pager.file.size;
        let cell = |index| Cell::trusted(gathered.get(index), size);
        self.incoming.clear();
        for (&start, &end) in cuts.iter().zip(&cuts[1..]) {
            let child = build(pager, level, gathered, start..end)?;
            if start == 0 {
                self.incoming.push_child(Cell::trusted(self.outgoing.get(0), size).key, child);
            } else if level > 0 {
                self.incoming.push_child(cell(start).key, child);
            } else {
                let left = cell(start - 1).key.load(&pager.file, left)?;
                let right = (cell(start).key.load(&pager.file, right)?, cell(start).key.piece);
                self.incoming.push_new(pager, separator(left, right), child.as_bytes())?;
            }
        }
        let (old, new) = (self.outgoing.len(), self.incoming.len());
        pager.counts.splits += u64::from(new > old);
        pager.counts.merges += u64::from(new < old);
        if level > 0 {
            self.count_branches(new, old);
        }
        Ok(())
    }
}

impl Scratch {
    /// Fills nodes from the left, and then evens them out from the right unless `keep_full`.
    fn cut(&mut self, capacity: usize, min_cells: usize, keep_full: bool) {
        let Self { gathered, cuts, .. } = self;
        cuts.clear();
        cuts.push(0);
        for index in 0..gathered.len() {
            if gathered.space(cuts[cuts.len() - 1]..index + 1) > capacity {
                cuts.push(index);
            }
        }
        cuts.push(gathered.len());
        for at in (1..cuts.len() - 1).rev() {
            let (start, end) = (cuts[at - 1], cuts[at + 1]);
            let moves_one_more = |cut: usize| {
                let evens_out = gathered.space(cut - 1..end) <= gathered.space(start..cut - 1);
                cut - start > min_cells && (end - cut < min_cells || evens_out && !keep_full)
            };
            while moves_one_more(cuts[at]) {
                cuts[at] -= 1;
            }
        }
    }
}

fn build(pager: &mut Pager, level: u8, cells: &Cells, range: Range<usize>) -> Result<PageRef> {
    let (at, mut node) = pager.create(level)?;
    if level == 0 {
        node.splice(0..0, cells.range(range));
    } else {
        let first = FirstCell::new(Cell::trusted(cells.get(range.start), node.size).child());
        let rest = cells.range(range.start + 1..range.end);
        node.splice(0..0, iter::once(first.as_bytes()).chain(rest));
    }
    Ok(at)
}

/// The shortest key above `left` and not above `right`.
pub fn separator<'a>(left: &[u8], (right, piece): (&'a [u8], Piece)) -> (&'a [u8], Piece) {
    if piece.index > 0 {
        return (right, piece);
    }
    let shared = left.iter().zip(right).take_while(|(left, right)| left == right).count();
    (&right[..right.len().min(shared + 1)], Piece::WHOLE)
}
