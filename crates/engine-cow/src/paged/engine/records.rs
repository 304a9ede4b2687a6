//! Writes records, piece by piece. They are added from the first and removed from the last, so no
//! piece is ever in the tree without those before it.

use super::Cow;
use crate::paged::free::Purpose;
use crate::paged::pieces::Cut;
use crate::paged::read::missing_piece;
use crate::paged::write::Found;
use nvstore_engine_core::{Result, check_patch, check_sizes};
use std::ops::RangeInclusive;

impl Cow {
    pub(super) fn store(&mut self, purpose: Purpose, key: &[u8], value: &[u8]) -> Result<()> {
        check_sizes(key, value)?;
        let cut = Cut::plan(self.pager.file.size, key.len(), value.len());
        let old = self.seek(key, 0)?;
        for (piece, bytes) in cut.pieces() {
            let found = if piece.index == 0 { old } else { self.seek_midway(key, piece.index)? };
            let cell = Some((key, piece, &value[bytes]));
            self.change(purpose, |tree, pager| tree.replace(pager, found.is_some(), cell))?;
        }
        self.pager.counts.cut_records += u64::from(cut.last > 0);
        self.remove_pieces(purpose, key, cut.last + 1..=old.map_or(0, |old| old.last))
    }

    pub(super) fn overwrite(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result<bool> {
        let Some(first) = self.seek(key, 0)? else { return Ok(false) };
        let piece_len = if first.last > 0 { self.seek_piece(key, 1)? } else { 0 };
        let cut = Cut { first_len: first.len, piece_len, last: first.last };
        check_patch(cut.value_len(), offset, bytes.len())?;
        for (piece, held) in cut.pieces() {
            let (start, end) = (held.start.max(offset), held.end.min(offset + bytes.len()));
            if start >= end {
                continue;
            } else if cut.last > 0 && self.seek_piece(key, piece.index)? != held.len() {
                return Err(missing_piece());
            }
            let part = &bytes[start - offset..end - offset];
            self.change(Purpose::Store, |tree, pager| tree.patch(pager, start - held.start, part))?;
        }
        Ok(true)
    }

    pub(super) fn remove(&mut self, key: &[u8]) -> Result<bool> {
        match self.seek(key, 0)?.map(|first| first.last) {
            None => return Ok(false),
            Some(0) => self.remove_here(Purpose::Delete)?,
            Some(last) => self.remove_pieces(Purpose::Delete, key, 0..=last)?,
        }
        Ok(true)
    }

    #[inline]
    fn remove_pieces(
        &mut self,
        purpose: Purpose,
        key: &[u8],
        pieces: RangeInclusive<u8>,
    ) -> Result<()> {
        pieces.rev().try_for_each(|piece| {
            self.seek_piece(key, piece).and_then(|_| self.remove_here(purpose))
        })
    }

    fn remove_here(&mut self, purpose: Purpose) -> Result<()> {
        self.change(purpose, |tree, pager| tree.replace(pager, true, None))
    }

    /// Moves to a piece that has to exist, and returns its length.
    fn seek_piece(&mut self, key: &[u8], piece: u8) -> Result<usize> {
        let len = self.seek_midway(key, piece)?.map(|found| found.len);
        len.ok_or_else(missing_piece).inspect_err(|_| self.abort())
    }

    /// A failure here may leave half a record, which must not be committed.
    fn seek_midway(&mut self, key: &[u8], piece: u8) -> Result<Option<Found>> {
        self.seek(key, piece).inspect_err(|_| self.abort())
    }
}
