//! The three trees in their pool: reading through them, and changing one entry of one.

use super::filter::{Cell, CellIndex};
use super::roots::{Level, Roots};
use crate::bloom::KeyHash;
use crate::delta::{self, Delta};
use crate::merge::{Merge, TreeSource};
use nvstore_engine_core::{Direction, KeyRange, Record, RecordKind, Result, Tree, Visitor};
use nvstore_nvm_alloc::{Pool, Ptr};

pub struct Tables {
    pub pool: Pool,
    pub tree: Tree,
    /// As the open transaction has them. The pool gets them when it commits.
    pub roots: Roots,
}

/// One of a key's records, verified.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub level: Level,
    pub ptr: Ptr,
    pub record: Record<'a>,
}

/// The search for one key's records.
pub struct Lookup<'a> {
    tables: &'a Tables,
    key: &'a [u8],
    hash: KeyHash,
    /// The filter cell read last. Both MemTables usually want the same one.
    cell: Option<(CellIndex, Option<&'a Cell>)>,
}

impl<'a> Lookup<'a> {
    /// The key's newest record in `levels`.
    #[inline]
    pub fn newest(&mut self, levels: &[Level]) -> Result<Option<Version<'a>>> {
        let Tables { pool, roots, .. } = self.tables;
        for &level in levels {
            if self.may_be_in(level)?
                && let Some((ptr, record)) = Tree::get(pool, roots.tree(level), self.key)?
            {
                return Ok(Some(Version { level, ptr, record }));
            }
        }
        Ok(None)
    }

    #[inline]
    pub fn may_be_in(&mut self, level: Level) -> Result<bool> {
        let Tables { pool, roots, .. } = self.tables;
        let is_empty = roots.tree(level).is_null();
        if is_empty || level == Level::Base {
            return Ok(!is_empty);
        }
        let index = CellIndex::of(self.hash, roots.gauge(level));
        let cell = match self.cell {
            Some((last, cell)) if last == index => cell,
            _ => self.cell.insert((index, roots.filters.cell(pool, index)?)).1,
        };
        Ok(cell.is_some_and(|cell| roots.filters.admit(cell, level, self.hash)))
    }

    /// Replaces `value` with what the key's records in `levels` amount to, if that is a value.
    pub fn value(&mut self, levels: &[Level], value: &mut Vec<u8>) -> Result<bool> {
        let Some(Version { level, record, .. }) = self.newest(levels)? else { return Ok(false) };
        match record.kind {
            RecordKind::Tombstone => return Ok(false),
            RecordKind::Value => record.value.clone_into(value),
            RecordKind::Delta => {
                if !self.value(level.older(), value)? {
                    return Err(delta::baseless());
                }
                Delta::parse(record.value)?.apply(value)?;
            }
        }
        Ok(true)
    }
}

impl Version<'_> {
    /// The length of the value that it stands for, unless it is a tombstone.
    #[inline]
    pub fn value_len(&self) -> Result<Option<usize>> {
        delta::value_len(self.record.kind, self.record.value)
    }
}

impl AsMut<Pool> for Tables {
    fn as_mut(&mut self) -> &mut Pool {
        &mut self.pool
    }
}

impl Tables {
    pub fn new(pool: Pool, tree: Tree) -> Self {
        Self { roots: Roots::load(&pool), pool, tree }
    }

    #[inline]
    pub fn lookup<'a>(&'a self, key: &'a [u8]) -> Lookup<'a> {
        Lookup { tables: self, key, hash: KeyHash::of(key), cell: None }
    }

    pub fn scan(&self, range: KeyRange, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let mut sources = Vec::with_capacity(Level::ALL.len());
        for root in self.roots.trees {
            sources.push(TreeSource::new(&self.pool, root, range.start(direction), direction)?);
        }
        Merge::new(sources, direction)?.scan(range, visit)
    }

    /// Points a key of one tree to `new`, or removes it. The caller owns what it pointed to.
    /// Removing a key takes no space.
    #[inline]
    pub fn repoint(&mut self, level: Level, key: &[u8], new: Option<Ptr>) -> Result<Option<Ptr>> {
        let Self { pool, tree, roots } = self;
        let root = &mut roots.trees[level as usize];
        let mut set = |pool: &mut Pool| tree.set(pool, root, key, new);
        let old = match roots.gauges.get_mut(level as usize) {
            None => set(pool)?,
            Some(gauge) => {
                let record = new.map(|ptr| Record::read(pool, ptr)).transpose()?;
                let added = record.map_or(Ok(0), |record| gauge.weigh(record))?;
                let is_delete = record.is_some_and(|record| record.kind == RecordKind::Tombstone);
                let old = if is_delete { Pool::with_reserve(pool, set)? } else { set(pool)? };
                let removed = old.map_or(Ok(0), |ptr| gauge.weigh(Record::read(pool, ptr)?))?;
                gauge.weight.set((gauge.weight.get() + added).saturating_sub(removed));
                old
            }
        };
        let records = roots.records.get() + u64::from(new.is_some());
        roots.records.set(records.saturating_sub(old.is_some().into()));
        Ok(old)
    }

    /// Like [`Tables::repoint`], and frees the old record.
    #[inline]
    pub fn replace(&mut self, level: Level, key: &[u8], new: Option<Ptr>) -> Result<()> {
        self.repoint(level, key, new)?.into_iter().for_each(|old| self.pool.free(old));
        Ok(())
    }

    /// Does the moving that the pool asks for. Everything has been synced.
    #[inline]
    pub fn shrink(&mut self) -> Result<()> {
        let outcome = Pool::shrink(self, Self::relocate);
        self.roots = Roots::load(&self.pool);
        outcome
    }

    fn relocate(&mut self, blocks: &[Ptr]) -> Result<()> {
        let (mut roots, mut elsewhere) = (Roots::load(&self.pool), Vec::new());
        'blocks: for &block in blocks {
            for root in roots.trees.iter_mut().rev() {
                if self.tree.relocate(&mut self.pool, root, block, |_| {})? {
                    continue 'blocks;
                }
            }
            elsewhere.push(block);
        }
        if !elsewhere.is_empty() {
            roots.filters.relocate(&mut self.pool, &elsewhere)?;
        }
        roots.store(&mut self.pool);
        Ok(())
    }

    #[inline]
    pub fn commit(&mut self) {
        self.roots.store(&mut self.pool);
        self.pool.commit();
    }

    pub fn rollback(&mut self) {
        self.pool.rollback();
        self.roots = Roots::load(&self.pool);
    }

    #[inline]
    pub fn sync(&mut self) -> Result<()> {
        self.commit();
        self.pool.sync().inspect_err(|_| self.roots = Roots::load(&self.pool))
    }
}
