//! A B+tree of pointers to records, in a persistent or a volatile pool.
//!
//! Nodes hold no whole keys. Each has the prefix that its keys share and, per entry, a fixed-width
//! head of what follows; only a tie between heads reads the key from its block. Inner nodes point
//! to separators, which are records with no value. Entries stay where they were added and a byte
//! array gives their order, so an insert changes few lines. A leaf that ascending keys have filled
//! is [packed].
//!
//! A tree is named by its root pointer, which its owner keeps where a rollback restores it. An
//! empty tree's root is null.

mod append;
mod check;
mod cursor;
mod draft;
mod head;
mod merge;
mod node;
mod packed;
mod relocate;
mod seek;
mod slots;
mod update;

pub use cursor::Cursor;
pub use seek::Sought;

use crate::{Direction, Error, Event, KeyRange, Record, Result, Visitor};
use append::End;
use node::{Found, Node, Trust};
use nvstore_nvm_alloc::{Pool, Ptr};
use seek::Step;

/// A miss in a deeper tree descends twice.
const REMEMBERED_LEVELS: usize = 8;

/// How a tree's nodes change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Updates {
    /// Where they are, through the pool's log.
    InPlace,
    /// By copying the path from the root, which leaves the old tree whole.
    CopyOnWrite,
}

/// Changes trees, and counts what that took.
#[derive(Debug)]
pub struct Tree {
    node_size: usize,
    updates: Updates,
    splits: u64,
    merges: u64,
    packs: u64,
    /// Under [`Updates::CopyOnWrite`], the blocks that only older trees use. The owner frees them.
    pub retired: Vec<Ptr>,
    /// The last leaf, if the last change added to its end and moved nothing.
    end: Option<End>,
    /// From the root down, to the key that was sought last.
    path: Vec<Step>,
}

impl Tree {
    /// `node_size` applies to trees that start empty; others keep the size that they have.
    pub fn new(node_size: usize, updates: Updates) -> Result<Self> {
        if !(256..=4096).contains(&node_size) {
            return Err(Error::Invalid(format!("the node size is {node_size}; use 256 to 4096")));
        }
        Ok(Self {
            node_size,
            updates,
            splits: 0,
            merges: 0,
            packs: 0,
            retired: Vec::new(),
            end: None,
            path: Vec::new(),
        })
    }

    /// The record with this key, verified.
    ///
    /// A hit proves itself, so the nodes on the way are verified only to prove a miss.
    #[inline]
    pub fn get<'a>(pool: &'a Pool, root: Ptr, key: &[u8]) -> Result<Option<(Ptr, Record<'a>)>> {
        let read = |ptr| Ok((ptr, Record::read(pool, ptr)?));
        let (mut path, mut depth, mut is_provable) = ([Ptr::NULL; REMEMBERED_LEVELS], 0, true);
        let guess = Self::descend(pool, root, key, Trust::Unverified, |ptr, found| {
            is_provable &= !found.read_records && depth < path.len();
            path[depth % REMEMBERED_LEVELS] = ptr;
            depth += 1;
        });
        match guess.and_then(|ptr| ptr.map(read).transpose()) {
            Ok(Some((ptr, record))) if record.key == key => Ok(Some((ptr, record))),
            Ok(None) if is_provable => {
                let verify = |&ptr| pool.read_fetched(ptr, true).map(drop);
                path[..depth].iter().try_for_each(verify).map(|()| None)
            }
            _ => Self::get_verified(pool, root, key),
        }
    }

    /// Like [`Tree::get`], but follows no pointer before it has verified the node that holds it.
    pub fn get_verified<'a>(
        pool: &'a Pool,
        root: Ptr,
        key: &[u8],
    ) -> Result<Option<(Ptr, Record<'a>)>> {
        let found = Self::descend(pool, root, key, Trust::Verified, |_, _| {})?;
        found.map(|ptr| Ok((ptr, Record::read(pool, ptr)?))).transpose()
    }

    /// Tells `pass` of each node on the way.
    #[inline(always)]
    fn descend(
        pool: &Pool,
        root: Ptr,
        key: &[u8],
        trust: Trust,
        mut pass: impl FnMut(Ptr, Found),
    ) -> Result<Option<Ptr>> {
        let (mut ptr, mut parent_level) = (root, None);
        if root.is_null() {
            return Ok(None);
        }
        loop {
            let node = Node::read_under(pool, ptr, parent_level, trust)?;
            let found = node.search(pool, key, trust)?;
            pass(ptr, found);
            if node.is_leaf() {
                return Ok(found.is_match.then(|| node.record(found.position)));
            }
            (ptr, parent_level) = (node.child(found.child()), Some(node.level));
        }
    }

    /// Visits the records in `range`, in order, until `visit` breaks.
    pub fn scan(
        pool: &Pool,
        root: Ptr,
        range: KeyRange,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<()> {
        let bounds = (range.start(direction), range.start(direction.reversed()));
        let mut cursor = Cursor::between(pool, root, bounds, direction)?;
        while let Some((_, record)) = cursor.advance()? {
            if visit(record.key, record.value).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// How many nodes have split, merged and been packed.
    pub fn events(&self) -> [Event; 3] {
        [("split", self.splits), ("merge", self.merges), ("packed leaf", self.packs)]
    }
}
