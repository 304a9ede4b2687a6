//! One file of a checkpoint: a run of records in key order, in compressed blocks.

use crate::table::Table;
use nvstore_engine_core::journal::{DataFile, Journal, Magic, PREAMBLE, SealedFile};
use nvstore_engine_core::{Direction, Error, KeyRange, MAX_VALUE, Result};
use nvstore_nvm_alloc::parse;
use std::ops::{Bound, ControlFlow};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

const MAGIC: Magic = *b"nvs-ckpt";

/// In version 1 a checkpoint is always one piece.
const VERSION: u64 = 2;

/// Written bytes are synced at least this often, so that the last sync is no longer than others.
const SYNC_EVERY: u64 = 8 << 20;

/// Followed by `stored_len` bytes of LZ4. The checksum covers everything after itself.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct BlockHeader {
    checksum: U64,
    stored_len: U32,
    plain_len: U32,
}

/// Followed by the key and the value.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct EntryHeader {
    key_len: U16,
    value_len: U32,
}

const HEADER: usize = size_of::<BlockHeader>();
const CHECKSUM: usize = size_of::<U64>();

const _: () = assert!(HEADER == 16 && size_of::<EntryHeader>() == 6);

/// A piece that is durable.
pub struct Piece {
    pub file: SealedFile,
    /// No key in it is greater. `None` stands after all keys.
    pub reach: Option<Vec<u8>>,
}

/// A piece that is being written.
pub struct Draft {
    pub data: DataFile,
    /// Bytes of the table in it, before compression.
    pub gathered: u64,
    /// It goes on after this key. `None` before its first block is the table's start, and after a
    /// block its end.
    pub last_key: Option<Vec<u8>>,
    synced: u64,
    plain: Vec<u8>,
    stored: Vec<u8>,
}

impl Draft {
    pub fn begin(journal: &mut Journal, after: Option<Vec<u8>>) -> Result<Self> {
        let (data, (plain, stored)) = (journal.create_file()?, Default::default());
        Ok(Self { data, gathered: 0, last_key: after, synced: 0, plain, stored })
    }

    /// Writes the next `block_size` bytes or so of the table. Returns whether the piece is complete
    /// and durable, because it has `piece_size` bytes or the table has no more.
    pub fn step(
        &mut self,
        table: &Table,
        journal: &mut Journal,
        block_size: usize,
        piece_size: u64,
    ) -> Result<bool> {
        self.gather(table, block_size)?;
        self.gathered += self.plain.len() as u64;
        let is_last = self.last_key.is_none() || self.gathered >= piece_size;
        let DataFile { file, stamp, .. } = &mut self.data;
        if file.is_empty() {
            journal.spending_spare(|| file.write(0, &stamp.preamble_of(MAGIC, VERSION)))?;
        }
        let offset = file.len();
        self.stored.resize(HEADER + lz4_flex::block::get_maximum_output_size(self.plain.len()), 0);
        let stored_len = lz4_flex::block::compress_into(&self.plain, &mut self.stored[HEADER..])
            .expect("the buffer has the greatest size that compression can need");
        let block = &mut self.stored[..HEADER + stored_len];
        let (stored_len, plain_len) =
            ((stored_len as u32).into(), (self.plain.len() as u32).into());
        let mut header = BlockHeader { checksum: U64::ZERO, stored_len, plain_len };
        block[..HEADER].copy_from_slice(header.as_bytes());
        header.checksum = stamp.checksum(&block[CHECKSUM..], offset).into();
        block[..HEADER].copy_from_slice(header.as_bytes());
        journal.spending_spare(|| file.write(offset, block))?;
        if is_last || file.len() - self.synced >= SYNC_EVERY {
            // Orders the piece before the manifest that drops what it stands for.
            file.sync()?;
            self.synced = file.len();
        }
        Ok(is_last)
    }

    pub fn finish(self) -> Piece {
        Piece { file: self.data.seal(), reach: self.last_key }
    }

    fn gather(&mut self, table: &Table, block_size: usize) -> Result<()> {
        self.plain.clear();
        let after = self.last_key.take();
        let low = after.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        table.scan(KeyRange { low, ..KeyRange::ALL }, Direction::Forward, &mut |key, value| {
            let (key_len, value_len) = ((key.len() as u16).into(), (value.len() as u32).into());
            for part in [EntryHeader { key_len, value_len }.as_bytes(), key, value] {
                self.plain.extend_from_slice(part);
            }
            if self.plain.len() < block_size {
                return ControlFlow::Continue(());
            }
            self.last_key = Some(key.to_vec());
            ControlFlow::Break(())
        })
    }
}

/// Verifies a piece, passes each key and value to `visit`, and returns the last key.
pub fn read(
    file: &SealedFile,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<Vec<u8>> {
    let (mut preamble, stamp) = ([0; PREAMBLE], file.stamp);
    file.read(0, &mut preamble)?;
    stamp.verify_preamble_of(&preamble, MAGIC, VERSION, &file.name)?;
    let (mut offset, (mut stored, mut plain, mut last_key)) =
        (PREAMBLE as u64, <(Vec<_>, Vec<_>, Vec<_>)>::default());
    while offset < file.len {
        let damaged = || Error::corrupt(format!("{} is damaged at byte {offset}", file.name));
        let mut header = BlockHeader::new_zeroed();
        file.read(offset, header.as_mut_bytes())?;
        let size = HEADER + header.stored_len.get() as usize;
        if size as u64 > (file.len - offset).min(2 * MAX_VALUE as u64) {
            return Err(damaged());
        }
        stored.resize(size, 0);
        file.read(offset, &mut stored)?;
        if header.checksum != stamp.checksum(&stored[CHECKSUM..], offset) {
            return Err(damaged());
        }
        plain.resize((header.plain_len.get() as usize).min(2 * MAX_VALUE), 0);
        let len = lz4_flex::block::decompress_into(&stored[HEADER..], &mut plain);
        let mut entries = &plain[..len.map_err(|_| damaged())?];
        while !entries.is_empty() {
            let (entry, rest) = parse::<EntryHeader>(entries)?;
            let (key, rest) = rest.split_at_checked(entry.key_len.into()).ok_or_else(damaged)?;
            let value_len = entry.value_len.get() as usize;
            let (value, rest) = rest.split_at_checked(value_len).ok_or_else(damaged)?;
            visit(key, value)?;
            entries = rest;
            if entries.is_empty() {
                key.clone_into(&mut last_key);
            }
        }
        offset += size as u64;
    }
    Ok(last_key)
}
