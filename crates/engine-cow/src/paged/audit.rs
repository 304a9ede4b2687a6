//! A walk over what a master record points to, read from the file and never from the cache.
//! Recovery walks the pages of the last sync, and `check` walks them all.

use super::file::PageFile;
use super::free::read_list_page;
use super::master::Master;
use super::node::Node;
use super::page::{PageId, PageRef, TxnId};
use super::pieces::Piece;
use super::read::missing_piece;
use nvstore_engine_core::{Error, Result};

/// A page that the walk has met.
pub enum Found {
    /// It has been verified, or will be before the walk ends.
    Used(PageRef),
    Free(PageId),
}

/// What the part that was walked contains.
#[derive(Default)]
pub struct Totals {
    branches: u32,
    stacked: u32,
}

/// Verifies the pages born after `after`, and the order of their keys.
pub fn walk(
    file: &PageFile,
    master: &Master,
    after: TxnId,
    visit: &mut dyn FnMut(Found) -> Result<()>,
) -> Result<Totals> {
    let (last_key, last_piece, next_piece, totals) = Default::default();
    let mut walk =
        Walk { file, after, visit, last_key, last_piece, may_repeat: true, next_piece, totals };
    walk.subtree(master.state.root.node, master.state.root.level)?;
    walk.pass_piece(Piece::WHOLE)?;
    let mut batch = Vec::new();
    for &top in &master.stacks {
        let mut next = Some(top);
        while let Some(at) = next.filter(|at| at.born > after) {
            (walk.visit)(Found::Used(at))?;
            next = read_list_page(file, at, master.state.frontier.get(), &mut batch)?;
            walk.totals.stacked += batch.len() as u32;
            batch.drain(..).try_for_each(|page| (walk.visit)(Found::Free(page)))?;
        }
    }
    Ok(walk.totals)
}

/// Verifies everything, and that each page below the frontier has exactly one owner.
pub fn check(file: &PageFile, master: &Master) -> Result<()> {
    let (newer, older) = Master::read_both(&file.raw)?;
    if newer != *master && older.as_ref() != Some(master) {
        return Err(Error::corrupt("the master record in use is no longer in the file"));
    }
    let frontier = master.state.frontier.get();
    let mut owned = vec![0u64; frontier.div_ceil(64) as usize];
    let position = |page: u32| (page as usize / 64, 1 << (page % 64));
    let mut claim = |(Found::Used(PageRef { page, .. }) | Found::Free(page))| {
        let (word, bit) = position(page.number());
        if page.number() >= frontier {
            return Err(file.damaged(page, "is in use beyond the frontier"));
        } else if owned[word] & bit != 0 {
            return Err(file.damaged(page, "has two owners"));
        }
        owned[word] |= bit;
        Ok(())
    };
    master.free.iter().try_for_each(|&page| claim(Found::Free(page)))?;
    let Totals { branches, stacked } = walk(file, master, TxnId::NONE, &mut claim)?;
    let is_leaked = |&page: &u32| matches!(position(page), (word, bit) if owned[word] & bit == 0);
    if let Some(page) = (0..frontier).find(is_leaked) {
        return Err(file.damaged(PageId::new(page), "is neither in use nor free"));
    }
    if (branches, stacked) != (master.state.root.branches.get(), master.state.stacked.get()) {
        return Err(Error::corrupt("the master record miscounts branches or free pages"));
    }
    Ok(())
}

struct Walk<'a> {
    file: &'a PageFile,
    after: TxnId,
    visit: &'a mut dyn FnMut(Found) -> Result<()>,
    /// The last key or separator in key order.
    last_key: Vec<u8>,
    last_piece: u8,
    /// A record's key may equal the separator before it. Nothing else may repeat.
    may_repeat: bool,
    next_piece: u8,
    totals: Totals,
}

impl Walk<'_> {
    fn subtree(&mut self, at: PageRef, level: u8) -> Result<()> {
        if at.born <= self.after {
            return Ok(());
        }
        (self.visit)(Found::Used(at))?;
        let (file, mut page, mut buffer) = (self.file, Vec::new(), Vec::new());
        let node = Node::load(file, at, &mut page)?;
        if node.level() != level {
            return Err(file.damaged(at.page, "is at the wrong level"));
        }
        self.totals.branches += u32::from(level > 0);
        for index in 0..node.len() {
            let cell = node.cell(index);
            for overflow in cell.overflows() {
                overflow.walk(file, self.after, &mut |at, data_len| {
                    (self.visit)(Found::Used(at))?;
                    data_len.map_or(Ok(()), |_| file.read(at, &mut buffer))
                })?;
            }
            if level == 0 || index > 0 {
                let key = cell.key.load(file, &mut buffer)?;
                let order = (key, cell.key.piece.index).cmp(&(&self.last_key, self.last_piece));
                let is_stray = level == 0 && self.next_piece > 0 && key != self.last_key;
                if order.is_lt() || order.is_eq() && !self.may_repeat || is_stray {
                    return Err(file.damaged(at.page, "has a key out of order"));
                }
                key.clone_into(&mut self.last_key);
                (self.last_piece, self.may_repeat) = (cell.key.piece.index, level > 0);
            }
            if level > 0 {
                self.subtree(cell.child(), level - 1)?;
            } else {
                self.pass_piece(cell.key.piece)?;
            }
        }
        Ok(())
    }

    /// Only a walk of all leaves can tell that a piece is missing.
    fn pass_piece(&mut self, Piece { index, last }: Piece) -> Result<()> {
        if self.after != TxnId::NONE {
            return Ok(());
        } else if index != self.next_piece {
            return Err(missing_piece());
        }
        self.next_piece = if index >= last { 0 } else { index + 1 };
        Ok(())
    }
}
