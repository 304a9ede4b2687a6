//! A node's circular log of sync points, and the head that says what its files hold.
//!
//! A record is one sync point. It validates itself, so appending takes one fence. The head is
//! written to two places in turn, so that a torn one leaves the last.

use crate::{Epoch, Position};
use nvstore_emulator::{Error, LINE, Region, Result, SECTOR, Storage};
use nvstore_engine_core::checksum;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const NAME: &str = "log";
const UNFINISHED: &str = "log.new";

const MAGIC: [u8; 8] = *b"nvs-mlog";
const VERSION: u32 = 1;
const RING: u64 = 8 * SECTOR as u64;

/// What a node's files hold, before the records after the head are applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// Nothing, or part of a copy.
    Nothing,
    At(Position),
    /// They will be at this position once the staged copy has been applied.
    Staged(Position),
    /// What a primary has written and flushed: whole, but perhaps no sync point.
    Leading,
    /// What a primary has written and not flushed. A power cut may have left anything.
    Unflushed,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct StoredPosition {
    term: U32,
    revision: U32,
    run: U64,
    number: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Head {
    checksum: U64,
    magic: [u8; 8],
    version: U32,
    holding: U32,
    position: StoredPosition,
    member: U64,
    /// Counts heads, and salts the records after this one: no earlier record ever validates.
    lap: U64,
    /// Where the next record is, unless it had to wrap.
    start: U64,
}

/// Followed by the body, and padded to whole lines.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Record {
    /// Of the rest and the body, mixed with the member, the lap and the count of records in it.
    checksum: U64,
    len: U64,
    position: StoredPosition,
}

const CHECKSUM: usize = size_of::<U64>();
const _: () = assert!(size_of::<Head>() == 72 && size_of::<Record>() == 40);

/// A place in the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    offset: u64,
    /// Records between the head and here.
    count: u64,
    /// And their bytes, with any that a wrap has skipped.
    used: u64,
}

pub struct Log {
    region: Region,
    /// Random for each log that was ever made.
    pub member: u64,
    lap: u64,
    pub end: Cursor,
    framed: Vec<u8>,
}

impl Log {
    /// Opens or creates the log. Its `end` is its head, from which the caller reads on.
    pub fn open(storage: &Storage, size: u64) -> Result<(Self, Holding)> {
        let at = |region, member, lap, offset| Self {
            region,
            member,
            lap,
            end: Cursor { offset, count: 0, used: 0 },
            framed: Vec::new(),
        };
        if !storage.exists(NAME)? {
            let mut log = at(storage.create_region(UNFINISHED)?, storage.entropy(), 0, RING);
            log.region.resize(RING + size.next_multiple_of(RING))?;
            log.restart(Holding::Nothing)?;
            storage.rename(UNFINISHED, NAME)?;
        }
        // Orders the log's name before any acknowledgement, whoever renamed it.
        storage.sync_names()?;
        let region = storage.open_region(NAME)?;
        let head = |slot: u64| {
            let bytes = region.read(slot * SECTOR as u64, size_of::<Head>()).ok()?;
            let is_whole = |head: &Head| {
                head.magic == MAGIC && head.checksum == checksum(&bytes[CHECKSUM..], slot)
            };
            Head::read_from_bytes(bytes).ok().filter(is_whole)
        };
        let head = (0..2).filter_map(head).max_by_key(|head| head.lap.get());
        let head =
            head.ok_or_else(|| Error::corrupt("the head of the node's log fails its checksum"))?;
        let holding = match (head.version.get(), head.holding.get()) {
            (VERSION, 0) => Holding::Nothing,
            (VERSION, 1) => Holding::At(head.position.into()),
            (VERSION, 2) => Holding::Staged(head.position.into()),
            (VERSION, 3) => Holding::Leading,
            (VERSION, 4) => Holding::Unflushed,
            (version, _) => {
                return Err(Error::Unsupported(format!("a node's log in format {version}")));
            }
        };
        Ok((at(region, head.member.get(), head.lap.get(), head.start.get()), holding))
    }

    /// Bytes that a checkpoint would free.
    pub fn used(&self) -> u64 {
        self.end.used
    }

    pub fn size(&self) -> u64 {
        self.region.len().saturating_sub(RING)
    }

    pub fn has_room_for(&self, len: usize) -> bool {
        self.place(self.end, len).1.used <= self.size()
    }

    /// Where a record goes that follows `at`, and where that one ends.
    fn place(&self, at: Cursor, len: usize) -> (u64, Cursor) {
        let (size, left) = (padded(len) as u64, self.region.len().saturating_sub(at.offset));
        let (offset, skipped) = if size <= left { (at.offset, 0) } else { (RING, left) };
        (
            offset,
            Cursor { offset: offset + size, count: at.count + 1, used: at.used + skipped + size },
        )
    }

    fn salt(&self, at: Cursor) -> u64 {
        self.member ^ self.lap.rotate_left(32) ^ at.count
    }

    /// The record is durable after [`Log::fence`]. The caller has made room.
    pub fn append(&mut self, position: Position, body: &[u8]) -> Result<()> {
        let (offset, end) = self.place(self.end, body.len());
        let record = Record {
            checksum: U64::ZERO,
            len: (body.len() as u64).into(),
            position: position.into(),
        };
        self.framed.clear();
        self.framed.extend_from_slice(record.as_bytes());
        self.framed.extend_from_slice(body);
        let sum = U64::new(checksum(&self.framed[CHECKSUM..], self.salt(self.end)));
        self.framed[..CHECKSUM].copy_from_slice(sum.as_bytes());
        self.framed.resize(padded(body.len()), 0);
        self.region.write_nt(offset, &self.framed).map(|()| self.end = end)
    }

    pub fn fence(&mut self) -> Result<()> {
        // Orders the records before their acknowledgement, and before their changes to the files.
        self.region.fence()
    }

    /// The record after `at`, if it is whole, and where it ends.
    pub fn read(&self, at: Cursor) -> Option<(Position, &[u8], Cursor)> {
        [at.offset, RING].into_iter().find_map(|offset| {
            let record =
                Record::ref_from_bytes(self.region.read(offset, size_of::<Record>()).ok()?).ok()?;
            let len =
                Some(record.len.get() as usize).filter(|&len| len <= nvstore_net::MAX_FRAME)?;
            let bytes = self.region.read(offset, size_of::<Record>() + len).ok()?;
            (record.checksum == checksum(&bytes[CHECKSUM..], self.salt(at))).then(|| {
                (record.position.into(), &bytes[size_of::<Record>()..], self.place(at, len).1)
            })
        })
    }

    /// Makes the head and the records from `at` on durable, which a process crash may have left
    /// only visible.
    pub fn persist_again(&mut self, mut at: Cursor) -> Result<()> {
        self.rewrite(0..RING)?;
        while let Some((_, body, end)) = self.read(at) {
            self.rewrite(end.offset - padded(body.len()) as u64..end.offset)?;
            at = end;
        }
        // Orders them before the changes to the files that they stand for.
        self.region.fence()
    }

    fn rewrite(&mut self, range: std::ops::Range<u64>) -> Result<()> {
        let bytes = self.region.read(range.start, (range.end - range.start) as usize)?.to_vec();
        self.region.write_nt(range.start, &bytes)
    }

    /// Drops every record. The files durably hold what `holding` says.
    pub fn restart(&mut self, holding: Holding) -> Result<()> {
        let (code, position) = match holding {
            Holding::Nothing => (0, Position::default()),
            Holding::At(position) => (1, position),
            Holding::Staged(position) => (2, position),
            Holding::Leading => (3, Position::default()),
            Holding::Unflushed => (4, Position::default()),
        };
        let (lap, slot) = (self.lap + 1, (self.lap + 1) % 2);
        let mut head = Head {
            checksum: U64::ZERO,
            magic: MAGIC,
            version: VERSION.into(),
            holding: U32::new(code),
            position: position.into(),
            member: self.member.into(),
            lap: lap.into(),
            start: self.end.offset.into(),
        };
        head.checksum = checksum(&head.as_bytes()[CHECKSUM..], slot).into();
        self.region.write_nt(slot * SECTOR as u64, head.as_bytes())?;
        // Orders the head before the reuse of the ring, and before any change that it announces.
        self.region.fence()?;
        (self.lap, self.end) = (lap, Cursor { count: 0, used: 0, ..self.end });
        Ok(())
    }
}

fn padded(len: usize) -> usize {
    (size_of::<Record>() + len).next_multiple_of(LINE)
}

impl From<Position> for StoredPosition {
    fn from(Position { epoch, run, number }: Position) -> Self {
        Self {
            term: epoch.term.into(),
            revision: epoch.revision.into(),
            run: run.into(),
            number: number.into(),
        }
    }
}

impl From<StoredPosition> for Position {
    fn from(StoredPosition { term, revision, run, number }: StoredPosition) -> Self {
        let epoch = Epoch { term: term.get(), revision: revision.get() };
        Self { epoch, run: run.get(), number: number.get() }
    }
}
