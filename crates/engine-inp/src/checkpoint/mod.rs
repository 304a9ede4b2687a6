//! Checkpoints: the table in key order, in a row of files called pieces.
//!
//! One is written a block at a time while the table goes on changing, so it is no state that ever
//! existed. Replaying the log from where it began makes it one. That holds for any mix of old and
//! new pieces too, as long as the old log stays. So where space is short, each new piece takes the
//! place of the old ones that it has passed, and a checkpoint needs little room of its own.

mod piece;

use crate::table::Table;
use nvstore_engine_core::journal::{FileId, Journal, Recovery};
use nvstore_engine_core::{Config, Result};
use piece::{Draft, Piece};

/// A table that is large enough is cut into about this many pieces.
const PIECES: u64 = 64;

/// The manifest's payload while it lists old and new pieces. Otherwise that is empty.
const MIXED: &[u8] = &[1];

/// Whether recovery loads two generations of the table at once, and so may need twice the memory.
pub fn is_mixed(recovery: &Recovery) -> bool {
    recovery.payload() == MIXED
}

/// The pieces that the manifest lists, and the checkpoint that is being written.
pub struct Checkpoints {
    listed: Vec<Piece>,
    /// Bytes in all of them, and in the longest.
    pub bytes: u64,
    longest: u64,
    pub next: Option<Next>,
    pub completed: u64,
    block_size: usize,
    least_piece: u64,
}

/// A checkpoint that has been begun.
pub struct Next {
    /// The segment of the log that it began with.
    log_from: FileId,
    /// Bytes of records in the table when it began.
    pub live_at_start: u64,
    /// Bytes of the table written so far, before compression.
    pub gathered: u64,
    /// How many of the listed pieces, from the first, are its own.
    published: usize,
    unlisted: Vec<Piece>,
    draft: Option<Draft>,
}

impl Checkpoints {
    /// Passes the keys and values of every piece to `visit`.
    pub fn load(
        recovery: &Recovery,
        config: &Config,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<Self> {
        let (block_size, least_piece) = (config.log_size / 4, config.log_size as u64);
        let (listed, bytes, longest, next, completed) = Default::default();
        let mut loaded = Self { listed, bytes, longest, next, completed, block_size, least_piece };
        for data in recovery.files() {
            let file = data?.seal();
            loaded.listed.push(Piece { reach: Some(piece::read(&file, &mut visit)?), file });
        }
        loaded.measure();
        Ok(loaded)
    }

    /// Bytes of a table with `live` bytes that go in one piece.
    #[inline]
    pub fn piece_size(&self, live: u64) -> u64 {
        (live / PIECES).max(self.least_piece)
    }

    /// The most that the files grow while the pieces are replaced one by one: by what only the log
    /// held, and by an old and a new piece that overlap.
    #[inline]
    pub fn room_to_replace(&self, live: u64, log: u64) -> u64 {
        log + self.longest + self.piece_size(live).max(self.longest)
    }

    pub fn begin(&mut self, log_from: FileId, live_at_start: u64) {
        let (gathered, published, unlisted, draft) = Default::default();
        self.next = Some(Next { log_from, live_at_start, gathered, published, unlisted, draft });
    }

    /// Writes one block of the checkpoint that has been begun. `has_room` says that
    /// [`Checkpoints::room_to_replace`] is held.
    pub fn step(&mut self, table: &Table, journal: &mut Journal, has_room: bool) -> Result<()> {
        let piece_size = self.piece_size(table.pool.usage().table);
        let Some(next) = &mut self.next else { return Ok(()) };
        let draft = match &mut next.draft {
            Some(draft) => draft,
            none => {
                let last = next.unlisted.last().or(self.listed[..next.published].last());
                none.insert(Draft::begin(journal, last.and_then(|piece| piece.reach.clone()))?)
            }
        };
        let before = draft.gathered;
        let is_complete = draft.step(table, journal, self.block_size, piece_size)?;
        next.gathered += draft.gathered - before;
        let is_last = draft.last_key.is_none();
        next.unlisted.extend(next.draft.take_if(|_| is_complete).map(Draft::finish));
        // Only where space is short, since a mix costs recovery memory.
        if is_last || is_complete && journal.is_short_of_space() {
            self.publish(journal, is_last || has_room)?;
        }
        Ok(())
    }

    /// Lists the new pieces in place of the old ones that they have passed. The last cuts the log.
    /// What is listed stays if the checkpoint is abandoned, so only some callers allow it to grow.
    fn publish(&mut self, journal: &mut Journal, may_grow: bool) -> Result<()> {
        let Some(next) = &mut self.next else { return Ok(()) };
        let reach = next.unlisted.last().and_then(|piece| piece.reach.clone());
        let is_ahead = |old: &Piece| reach.is_some() && (old.reach.is_none() || old.reach > reach);
        let (own, old) = self.listed.split_at(next.published);
        let pieces = own.iter().chain(&next.unlisted).chain(old.iter().filter(|old| is_ahead(old)));
        if !may_grow && pieces.clone().map(|piece| piece.file.len).sum::<u64>() > self.bytes {
            return Ok(());
        }
        let files = pieces.map(|piece| &piece.file);
        match reach {
            Some(_) => journal.publish(files, MIXED, None)?,
            None => journal.publish(files, &[], Some(next.log_from))?,
        }

        let old = self.listed.split_off(next.published);
        self.listed.append(&mut next.unlisted);
        next.published = self.listed.len();
        self.listed.extend(old.into_iter().filter(is_ahead));
        if reach.is_none() {
            (self.next, self.completed) = (None, self.completed + 1);
        }
        self.measure();
        Ok(())
    }

    /// Removes what is not listed of the next checkpoint.
    pub fn abandon(&mut self, journal: &mut Journal) {
        let Some(Next { unlisted, draft, .. }) = self.next.take() else { return };
        let files = unlisted.into_iter().map(|piece| piece.file.id);
        files.chain(draft.map(|draft| draft.data.id)).for_each(|id| journal.discard(id));
    }

    pub fn check(&self) -> Result<()> {
        self.listed.iter().try_for_each(|piece| piece::read(&piece.file, |_, _| Ok(())).map(drop))
    }

    /// Bytes in all files, listed or not.
    pub fn footprint(&self) -> u64 {
        let unlisted = self.next.iter().flat_map(|next| {
            let draft = next.draft.iter().map(|draft| draft.data.file.len());
            next.unlisted.iter().map(|piece| piece.file.len).chain(draft)
        });
        self.bytes + unlisted.sum::<u64>()
    }

    fn measure(&mut self) {
        let lens = || self.listed.iter().map(|piece| piece.file.len);
        (self.bytes, self.longest) = (lens().sum(), lens().max().unwrap_or(0));
    }
}
