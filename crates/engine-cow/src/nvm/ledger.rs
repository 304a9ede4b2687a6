//! The persistent list of blocks that are allocated and not in the tree.
//!
//! It is what keeps a crash from leaking the blocks that snapshots held. Entries are added to the
//! newest sheet and struck out anywhere, and a sheet goes with its last entry, so striking out
//! never needs space.

use nvstore_engine_core::{Error, Result};
use nvstore_nvm_alloc::{Pool, Ptr, Purpose, RootId, parse, parse_mut};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const NEWEST: RootId = RootId(1);
const LINES: usize = 60;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Sheet {
    newer: Ptr,
    older: Ptr,
    /// Null where there is no entry.
    blocks: [Ptr; LINES],
}

const _: () = assert!(size_of::<Sheet>() == 496);

/// Where a block is listed.
#[derive(Clone, Copy)]
pub struct Entry {
    sheet: Ptr,
    line: u8,
}

/// The newest sheet, or null.
#[inline]
pub fn newest(pool: &Pool) -> Ptr {
    Ptr::from_bits(pool.root(NEWEST))
}

/// Lists a block, on any sheet but `closed`.
pub fn add(pool: &mut Pool, block: Ptr, closed: Ptr) -> Result<Entry> {
    let older = newest(pool);
    if !older.is_null() && older != closed {
        let blocks = &mut edit(pool, older)?.blocks;
        if let Some(line) = blocks.iter().position(|listed| listed.is_null()) {
            blocks[line] = block;
            return Ok(Entry { sheet: older, line: line as u8 });
        }
    }
    let (sheet, payload) = pool.allocate(Purpose::Other, size_of::<Sheet>())?;
    let (fresh, _) = parse_mut::<Sheet>(payload)?;
    (fresh.older, fresh.blocks[0]) = (older, block);
    if !older.is_null() {
        edit(pool, older)?.newer = sheet;
    }
    pool.set_root(NEWEST, sheet.to_bits());
    Ok(Entry { sheet, line: 0 })
}

/// Frees a listed block.
pub fn free(pool: &mut Pool, Entry { sheet, line }: Entry) -> Result<()> {
    let blocks = &mut edit(pool, sheet)?.blocks;
    let block = std::mem::take(&mut blocks[usize::from(line)]);
    let is_blank = blocks.iter().all(|listed| listed.is_null());
    pool.free(block);
    if is_blank { free_sheet(pool, sheet).map(drop) } else { Ok(()) }
}

/// Frees a sheet and all that it lists, and returns the one before it.
pub fn free_sheet(pool: &mut Pool, sheet: Ptr) -> Result<Ptr> {
    let Sheet { newer, older, blocks } = read(pool, sheet)?;
    match newer.is_null() {
        true => pool.set_root(NEWEST, older.to_bits()),
        false => edit(pool, newer)?.older = older,
    }
    if !older.is_null() {
        edit(pool, older)?.newer = newer;
    }
    listed(blocks).chain([sheet]).for_each(|block| pool.free(block));
    Ok(older)
}

/// Verifies the list and its blocks, and adds both to `owned`.
pub fn check(pool: &Pool, owned: &mut Vec<Ptr>) -> Result<()> {
    let (mut newer, mut next) = (Ptr::NULL, newest(pool));
    while !next.is_null() {
        let sheet = read(pool, next)?;
        if sheet.newer != newer {
            return Err(Error::corrupt("the list of blocks held for snapshots is broken"));
        }
        listed(sheet.blocks).try_for_each(|block| pool.read(block).map(drop))?;
        owned.extend(listed(sheet.blocks).chain([next]));
        (newer, next) = (next, sheet.older);
    }
    Ok(())
}

fn listed(blocks: [Ptr; LINES]) -> impl Iterator<Item = Ptr> {
    blocks.into_iter().filter(|block| !block.is_null())
}

fn read(pool: &Pool, sheet: Ptr) -> Result<Sheet> {
    Ok(*parse(pool.read(sheet)?)?.0)
}

fn edit(pool: &mut Pool, sheet: Ptr) -> Result<&mut Sheet> {
    Ok(parse_mut(pool.edit(sheet)?)?.0)
}
